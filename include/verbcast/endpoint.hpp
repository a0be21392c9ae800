// One queue pair or socket on one interface: it joins groups, and receives from all of them.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include <verbcast/export.h>
#include <verbcast/buffers.hpp>
#include <verbcast/datagram.hpp>
#include <verbcast/event.hpp>
#include <verbcast/interface.hpp>
#include <verbcast/membership.hpp>
#include <verbcast/options.hpp>

namespace verbcast {

namespace detail {
class Core;
}

/// A timeout that never comes.
inline constexpr std::chrono::nanoseconds forever = std::chrono::nanoseconds::max();

/// One thread at a time may use an endpoint with its memberships and regions. Only a call with a
/// timeout waits for the network, and a signal does not shorten the wait.
///
/// It outlasts its network. When the link, the address or the device goes, each membership gets a
/// `lost` event, sends say not_joined, and new joins fail with network_down. When they are back,
/// each gets `joined` again, and every handle is as good as before.
///
/// In a forked child an inherited endpoint is closed, without harm to the parent's: set-up calls
/// throw Error (closed), sends say `closed` and nothing is received. New endpoints work there.
class VERBCAST_API Endpoint {
 public:
  /// The most datagrams that one receive call gives.
  static constexpr std::size_t max_batch = 256;

  /// Throws Error.
  explicit Endpoint(const EndpointOptions& options = {});
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  /// Leaves every group, once the local device has sent what it holds; that takes a second at most.
  ~Endpoint();

  /// As it was when the endpoint was opened.
  [[nodiscard]] const Interface& interface() const noexcept;
  [[nodiscard]] FabricKind fabric() const noexcept;
  /// Empty until given or adopted.
  [[nodiscard]] std::optional<QKey> qkey() const noexcept;
  [[nodiscard]] Counters counters() const noexcept;

  /// Starts a join and returns at once; a `joined` or a `failed` event follows. Throws Error for
  /// what is wrong from the start, such as another Q_Key.
  ///
  /// Joins are counted: the endpoint gets one copy of a datagram while any of its joins to the
  /// group is full, and its own datagrams if any full join has loopback on.
  [[nodiscard]] Membership join(const Group& group, const JoinOptions& options = {});

  /// For poll() or a level-triggered epoll: readable while next_event() or receive() has work. The
  /// endpoint owns it. A program that only spins should not ask for it, since from then on an empty
  /// receive re-arms the device's interrupt. Throws Error.
  [[nodiscard]] int fd();

  /// The oldest unread event, waiting up to `timeout` for one. The last 65,536 are kept.
  std::optional<Event> next_event(std::chrono::nanoseconds timeout = {});

  /// Up to `limit` datagrams, sleeping up to `timeout` for the first. They are valid until the next
  /// receive call, or until the endpoint goes.
  std::span<const Datagram> receive_batch(std::chrono::nanoseconds timeout = {},
                                          std::size_t limit = max_batch) noexcept;
  /// Calls `handler` for each datagram of one batch, and returns their number. The handler may
  /// send, join and leave, but not receive.
  template <std::invocable<const Datagram&> Handler>
  std::size_t receive(Handler&& handler, std::chrono::nanoseconds timeout = {}) {
    const std::span<const Datagram> batch = receive_batch(timeout);
    for (const Datagram& datagram : batch) handler(datagram);
    return batch.size();
  }
  /// Keeps the payload of a datagram of the current batch. It stays in place while the endpoint can
  /// spare the buffer (128 of them), and is copied beyond that, so receiving never starves.
  [[nodiscard]] Retained retain(const Datagram& datagram);

  /// Sends to one peer that has this endpoint's Q_Key, as Membership::send() does to a group. A
  /// `verbs` endpoint cannot reach a `udp` one: that is `unsupported`.
  SendResult reply(const Peer& peer, std::span<const Message> batch) noexcept;
  SendResult reply(const Peer& peer, const Message& message) noexcept {
    return reply(peer, {&message, 1});
  }
  SendResult reply(const Peer& peer, Bytes payload) noexcept {
    return reply(peer, Message{.payload = payload});
  }

  /// An empty Loan if all `send_depth` buffers are out. The first call registers them with the
  /// device, and may throw Error.
  [[nodiscard]] Loan loan();
  /// `memory` must outlive the Region. Throws Error, naming the limit if locked memory is short.
  [[nodiscard]] Region register_memory(Bytes memory);

  /// After queue_full: blocks until there is room, or returns false at the timeout.
  bool wait_writable(std::chrono::nanoseconds timeout) noexcept;
  /// Blocks until all that was sent has left this host, or returns false at the timeout.
  bool flush(std::chrono::nanoseconds timeout) noexcept;

 private:
  friend detail::Access;
  explicit Endpoint(std::shared_ptr<detail::Core> core) noexcept;
  std::shared_ptr<detail::Core> core_;
};

}  // namespace verbcast
