// A RoCE device sends only to UDP port 4791, and so has no unicast to a `udp` endpoint. A `udp`
// sender therefore listens on a group of its own, to which such receivers send their reports.
#pragma once

#include <map>
#include <optional>

#include <verbcast/endpoint.hpp>

namespace verbcast::detail {

class ReplyGroups {
 public:
  /// `group` is the stream's. At most `max_joined` of the peers' groups are joined at a time.
  ReplyGroups(Endpoint& endpoint, const Membership& group, std::size_t max_joined) noexcept
      : endpoint_(endpoint), group_(group), max_joined_(max_joined) {}

  /// Starts to claim a group of our own, if this endpoint needs one. Throws Error.
  void listen();
  /// That group; zero until it is joined.
  IpAddress own();

  /// A peer's group, joined send-only on first use. Null if it cannot be used now.
  Membership* join(const IpAddress& address);
  void set_on_service_thread(bool on) noexcept { on_service_thread_ = on; }
  /// Whether join() has left something to the program's thread, which calls join_deferred().
  [[nodiscard]] bool has_deferred() const noexcept { return deferred_.has_value(); }
  void join_deferred();

  /// After an outage: tries again the joins that it made fail.
  void resume();

 private:
  Endpoint& endpoint_;
  const Membership& group_;
  std::size_t max_joined_;
  Membership own_;
  std::optional<IpAddress> own_address_;
  std::map<IpAddress, Membership> joined_;
  std::optional<IpAddress> deferred_;
  bool on_service_thread_ = false;
};

}  // namespace verbcast::detail
