// Requests and their replies: the window, the timers and the retries. No I/O and no clock.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "base/clock.hpp"
#include "sa/mad.hpp"

namespace verbcast::detail::sa {

class Exchange {
 public:
  /// Gets null if no reply came. It may make further requests.
  using Handler = std::function<void(const Reply*)>;

  Exchange(Duration timeout, std::size_t window, std::uint64_t seed);

  /// A request that has the SA assign an MGID is sent once, since each copy would make a group.
  void ask(const Request& request, Handler handler);
  void handle(Bytes mad);
  /// Gives up on the requests whose time is over.
  void expire(Time now);
  /// What to send now.
  std::vector<Mad> transmit(Time now);

  [[nodiscard]] Time deadline() const noexcept;
  [[nodiscard]] bool idle() const noexcept { return flying_.empty() && queued_.empty(); }
  [[nodiscard]] Duration timeout() const noexcept { return timeout_; }
  /// How many waits have ended without a reply.
  [[nodiscard]] std::uint64_t silences() const noexcept { return silences_; }

 private:
  struct Pending {
    Request request;
    Handler handler;
    unsigned attempts = 0;
    Time retry = Time::min();
    Time end = never;
    std::uint64_t replies_before = 0;
  };

  Duration timeout_;
  std::size_t window_;
  std::minstd_rand random_;
  std::uint32_t next_number_;
  std::deque<Pending> queued_;
  std::map<std::uint32_t, Pending> flying_;  // By the transaction id of the first attempt.
  std::uint64_t replies_ = 0;
  std::uint64_t silences_ = 0;
};

/// Why a request failed, given a reply with a status, or none.
Error failure(const Reply* reply, std::string_view action);

}  // namespace verbcast::detail::sa
