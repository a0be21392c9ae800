// The receiving side of all the streams on a group. No I/O and no clock.
#pragma once

#include <functional>
#include <list>
#include <random>
#include <span>
#include <vector>

#include "stream/follower.hpp"

namespace verbcast::detail {

class ReceiverProtocol {
 public:
  static constexpr std::size_t max_batch = 512;
  using SendReport = std::function<void(const Follower& about, Bytes packet)>;

  ReceiverProtocol(ReceiverId id, const ReceiverOptions& options, std::size_t packet_size);

  void handle(Bytes packet, const Peer& source, Time now);
  /// Valid until the next call.
  std::span<const Delivery> take();
  [[nodiscard]] bool has_work() const noexcept {
    return std::ranges::any_of(followers_, &Follower::has_work);
  }
  /// As StreamReceiver::reason().
  [[nodiscard]] std::string reason(StreamId stream);
  void confirm(StreamId stream) noexcept;
  void leave(StreamId stream, std::string_view reason);

  /// Sends the reports that are due.
  void transmit(const SendReport& send, Time now);
  /// Leaves every stream that it has not confirmed, and says so at once.
  void close(const SendReport& send, Time now);
  [[nodiscard]] Time deadline() const noexcept;
  /// Until then packets are sure to keep coming, and may as well be read together.
  [[nodiscard]] Time restful_until() const noexcept;

  [[nodiscard]] bool flushed() const noexcept {
    return std::ranges::none_of(followers_, &Follower::owes_last_word);
  }
  [[nodiscard]] const StreamCounters& counters() const noexcept { return context_.counters; }

 private:
  Follower* find(StreamId stream) noexcept;
  /// Null if there is no room for another stream.
  Follower* add(StreamId stream, Time now);
  void on_heartbeat(const Peer& source, Time now);
  void on_unreadable(Bytes packet, const Peer& source, Time now);
  void report(Follower& follower, const SendReport& send, Time now, bool at_once);

  ReceiverContext context_;
  std::mt19937_64 random_;
  // Those that are over stay for a while, so that a stream is not joined a second time.
  std::list<Follower> followers_;
  std::vector<Delivery> batch_;
  Heartbeat heartbeat_;
  Report report_;
  std::vector<std::byte> packet_;
};

}  // namespace verbcast::detail
