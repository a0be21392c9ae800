// Reliable, ordered messages from one sender to many receivers.
//
// A sender and a receiver each open an endpoint of their own, and follow its rules: one thread at a
// time, no call waits for the network unless it takes a timeout, and a forked child finds them
// closed. With automatic progress, the service thread repairs and acknowledges while the program
// is away. With manual progress, make any call as soon as fd() is readable. One that was moved from
// may only be assigned to or destroyed.
//
// While the network is gone, membership() is `joining`. If it is back before the deadline of either
// end, the stream goes on with nothing missing.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <verbcast/export.h>
#include <verbcast/datagram.hpp>
#include <verbcast/endpoint.hpp>
#include <verbcast/group.hpp>
#include <verbcast/key.hpp>
#include <verbcast/options.hpp>

namespace verbcast {

namespace detail {
class SenderDriver;
class ReceiverDriver;
struct Rounds;
}  // namespace detail

/// Both are random, so a restarted program is never mistaken for the old one.
enum class StreamId : std::uint64_t {};
enum class ReceiverId : std::uint64_t {};

/// What a sender does about a receiver that holds it up.
enum class SlowReceiver : std::uint8_t {
  evict = 0,      ///< Goes on while its window has room, and evicts the receiver at the deadline.
  wait = 1,       ///< Waits for as long as it takes. Both ends are told at the deadline.
  run_ahead = 2,  ///< Never waits. The receiver sees a gap, however long it was stopped.
};

struct SenderOptions {
  EndpointOptions endpoint{};
  /// Sends say queue_full until so many receivers have joined. They all get the first message. One
  /// that no longer answers when the last comes is evicted, and may join again.
  std::size_t min_receivers = 0;
  /// Any more than this at a time are refused; up to 65,536.
  std::size_t max_receivers = 4096;
  SlowReceiver slow_receiver = SlowReceiver::evict;
  /// How long a receiver may be silent, or make no progress while it has something to take.
  std::chrono::milliseconds deadline{10'000};
  /// The bytes kept for repair; up to 1 GiB. It is rounded up to at least 256 packets.
  /// 0: from 4 to 64 MiB, by the link's rate and the longest round trip.
  std::size_t window = 0;
  /// Up to 4 GiB less one byte.
  std::size_t max_message = std::size_t{1} << 30;
  /// A cap in bits a second on all that is sent, repairs included. 0: the slowest link decides.
  std::uint64_t max_rate = 0;
  /// For a program that checks its messages from end to end, and can recover from damage. Large
  /// ones then have only the network's checksums, which spares each end a pass over them.
  bool program_checks_data = false;
  /// Encrypts and authenticates every packet; all members need the same key. Empty: the key in the
  /// file $VERBCAST_KEY_FILE if that is set, and else no encryption.
  std::optional<Key> key{};
};

struct ReceiverOptions {
  EndpointOptions endpoint{};
  /// What senders call this receiver; up to 128 bytes. Empty: the host's name.
  std::string name{};
  /// Each stream takes a window of its own. Senders beyond this many do not notice this receiver.
  std::size_t max_streams = 16;
  /// How long a sender may be silent before it counts as dead.
  std::chrono::milliseconds deadline{10'000};
  /// As for the sender. 0: what each sender suggests.
  std::size_t window = 0;
  /// A larger message is a gap with the status too_large.
  std::size_t max_message = std::size_t{1} << 30;
  /// False: after `ended`, the sender waits for StreamReceiver::confirm() or leave().
  bool confirm_at_end = true;
  /// A stream that is under way is joined at the oldest message that its sender still holds: up to
  /// a third of its window back, and after the last that it did not copy into that window.
  /// A sender on `verbs` offers that only to receivers on `verbs`.
  bool from_oldest = false;
  /// How long receive() may leave a fast stream's packets unread, so as to wake less often; up to
  /// 10 ms. It suits bulk data, and never lets the receive queue overflow.
  std::chrono::microseconds read_delay{};
  /// As for the sender.
  std::optional<Key> key{};
};

/// Later versions may add kinds. Ignore those that you do not know.
struct SenderEvent {
  enum class Kind : std::uint8_t {
    joined = 1,     ///< A receiver has joined.
    confirmed = 2,  ///< It has taken the stream to its end.
    left = 3,       ///< It has left before that, or has another wire version, for `reason`.
    stalled = 4,    ///< It has held the sender up for the deadline, and is still waited for.
    evicted = 5,    ///< It is no longer a receiver, for `reason`, unless it joins again.
    overrun = 6,    ///< The sender ran ahead of it. At most one a second for each receiver.
    writable = 7,   ///< A send had said queue_full, and now there is room.
    finished = 8,   ///< After finish(): every receiver has confirmed, left or been evicted.
    failed = 9,     ///< The group is lost for good, for `reason`. The sender is closed.
    relayed = 10,   ///< It gets the stream by unicast from other members, for `reason`.
    reached = 11,   ///< Multicast reaches it again.
  };

  Kind kind = Kind::joined;
  ReceiverId receiver{};
  Peer address{};
  std::string name{};    ///< As the receiver sent it: escape it before you show it.
  std::string reason{};  ///< Likewise.
};

/// What a receiver gets, in order within each stream. Later versions may add kinds.
struct Delivery {
  enum class Kind : std::uint8_t {
    message = 1,  ///< Message `number`, once and intact.
    started = 2,  ///< A stream was joined, and goes on from message `number`.
    gap = 3,      ///< Exactly the `count` messages from `number` on will never come.
    slow = 4,     ///< This receiver has held the sender up for the sender's deadline.
    // Each of these is the last of its stream. `number` is the first message not delivered.
    ended = 5,    ///< The sender finished.
    lost = 6,     ///< The sender gave up (closed), or is silent (timed_out).
    evicted = 7,  ///< The sender went on without this receiver.
    refused = 8,  ///< The sender has no place (no_resources), or another version (unsupported).
  };

  Kind kind = Kind::message;
  Status status = Status::ok;
  StreamId stream{};
  std::uint64_t number = 0;  ///< A stream's messages count from 0.
  std::uint64_t count = 0;
  Bytes payload{};  ///< Valid until the next receive call.
  /// Of a message: when its last packet was read from the network. It may then have waited for an
  /// earlier message's repair, or for the program.
  std::chrono::steady_clock::time_point arrived{};
  bool repaired = false;  ///< Some of it came as a retransmission, or was restored from parity.
};

/// The enumerator's name.
VERBCAST_API const char* to_string(SenderEvent::Kind kind) noexcept;
VERBCAST_API const char* to_string(Delivery::Kind kind) noexcept;

/// A sender counts what it sent, and a receiver what it got.
struct StreamCounters {
  std::uint64_t messages = 0;
  std::uint64_t message_bytes = 0;
  std::uint64_t packets = 0;  ///< Of every kind, from the sender.
  std::uint64_t packet_bytes = 0;
  std::uint64_t retransmissions = 0;
  std::uint64_t parities = 0;
  std::uint64_t reports = 0;            ///< From receivers to the sender.
  std::uint64_t dropped_malformed = 0;  ///< Not a stream's packet, or a wrong checksum.
  std::uint64_t dropped_foreign = 0;    ///< Of a stream that is not followed.
  std::uint64_t dropped_unneeded = 0;   ///< Already had, or beyond the window.
  std::uint64_t dropped_wrong_key = 0;  ///< From a member whose key, or lack of one, differs.
  std::uint64_t dropped_tampered = 0;   ///< Encrypted, and altered or forged since.
  std::uint64_t dropped_replayed = 0;   ///< Encrypted, and seen before or too old to tell.
};

/// A receiver, as its sender sees it. Beyond 16 receivers, reports are merged on a tree. The rate
/// is then that of the receiver's branch, and all but the slowest one's figures may be seconds old.
struct ReceiverStatus {
  ReceiverId receiver{};
  Peer address{};
  std::string name{};                ///< As the receiver sent it: escape it before you show it.
  std::uint64_t packets_behind = 0;  ///< Sent, and not yet taken by its program.
  std::uint64_t rate = 0;            ///< What its path is thought to carry, in bits a second.
  std::chrono::nanoseconds round_trip{};
  std::uint64_t lost = 0;     ///< Packets of any kind that have not reached it.
  std::uint64_t repairs = 0;  ///< Packets that it got by retransmission, or restored from parity.
  bool relayed = false;       ///< It gets the stream by unicast from other members.
};

class VERBCAST_API StreamSender {
 public:
  /// Starts a send-only join, and returns at once. Several streams may share a group. Throws Error.
  explicit StreamSender(const Group& group, const SenderOptions& options = {});
  StreamSender(StreamSender&& other) noexcept;
  StreamSender& operator=(StreamSender&& other) noexcept;
  /// Receivers that have not yet confirmed are told that the stream is lost.
  ~StreamSender();

  /// As Membership::wait(). Until then sends say queue_full.
  void wait_joined(std::chrono::nanoseconds timeout);
  /// The join that carries the stream, for its group, MGID and limits.
  [[nodiscard]] const Membership& membership() const noexcept;
  [[nodiscard]] const Endpoint& endpoint() const noexcept;
  [[nodiscard]] StreamId id() const noexcept;
  [[nodiscard]] StreamCounters counters() const;
  /// The slowest first: by packets_behind, and then by rate.
  [[nodiscard]] std::vector<ReceiverStatus> receivers() const;

  /// Copies whole messages, or says queue_full or too_large; `closed` after finish(). A lone
  /// message leaves at once. So does a burst of up to 16. The rest of a longer one shares packets,
  /// which leave within about a millisecond, or at the next call of any other kind.
  SendResult send(std::span<const Bytes> messages);
  SendResult send(Bytes message) { return send({&message, 1}); }
  /// Makes no copy of a message that is larger than a packet. It must stay unchanged until
  /// released() has passed its number, which is counters().messages before the call.
  SendResult send_in_place(Bytes message);
  /// Lets a device read in-place messages from `memory` itself, until the sender goes. Throws
  /// Error.
  void register_memory(Bytes memory);
  /// How many messages need no more repair: all receivers have them, or were left behind.
  [[nodiscard]] std::uint64_t released();
  /// Sends now what is waiting to share a packet.
  void push();
  /// Ends the stream after the messages that it has. A `finished` event follows, but not before
  /// min_receivers have joined.
  void finish();

  /// These block, and return false at the timeout or if the sender is closed: until the refused
  /// message would be taken; until every message is released; until finish() is complete.
  bool wait_writable(std::chrono::nanoseconds timeout);
  bool flush(std::chrono::nanoseconds timeout);
  bool wait_finished(std::chrono::nanoseconds timeout);
  /// After a timeout: what has been heard and what has not, in words, with the likeliest cure. It
  /// has names from the network: escape it before you show it.
  [[nodiscard]] std::string diagnosis() const;
  /// Empty until a member has been heard whose key, or lack of one, differs. Then the last such, in
  /// words, which diagnosis() has too. It does not wait, and is cheap enough to ask in a loop.
  [[nodiscard]] std::string key_mismatch() const;

  /// The oldest unread event, waiting up to `timeout` for one. The last 65,536 are kept.
  std::optional<SenderEvent> next_event(std::chrono::nanoseconds timeout = {});
  /// Goes on without a receiver, whatever the policy.
  void evict(ReceiverId receiver);
  /// Level-triggered: readable while next_event() has work. Throws Error.
  [[nodiscard]] int fd();

 private:
  friend struct detail::Rounds;
  explicit StreamSender(std::unique_ptr<detail::SenderDriver> driver) noexcept;

  std::unique_ptr<detail::SenderDriver> driver_;
};

/// Follows every stream on a group. A stream that is under way is joined at a message boundary.
class VERBCAST_API StreamReceiver {
 public:
  /// Starts the join, and returns at once, but for looking up a name in the group's `via`. Throws
  /// Error.
  explicit StreamReceiver(const Group& group, const ReceiverOptions& options = {});
  StreamReceiver(StreamReceiver&& other) noexcept;
  StreamReceiver& operator=(StreamReceiver&& other) noexcept;
  /// Tells its senders that it leaves, without waiting for their answer.
  ~StreamReceiver();

  /// As for the sender.
  void wait_joined(std::chrono::nanoseconds timeout);
  [[nodiscard]] const Membership& membership() const noexcept;
  [[nodiscard]] const Endpoint& endpoint() const noexcept;
  [[nodiscard]] ReceiverId id() const noexcept;
  [[nodiscard]] StreamCounters counters() const;

  /// What is ready, sleeping up to `timeout` for the first. Valid until the next call of this.
  /// Throws Error once the group is lost for good, or memory has run out.
  std::span<const Delivery> receive(std::chrono::nanoseconds timeout = {});
  /// Has message `number` of a stream received straight into `memory`, if it fits; its payload then
  /// lies there. Call it early, for several messages ahead: one that has begun to arrive costs a
  /// copy. The memory is the receiver's until receive() gives that message, a gap that covers it or
  /// the stream's last delivery, or until leave(). Says `closed` before `started` and after the
  /// end, and invalid_argument if `memory` is empty, or the message is past or has memory already.
  Status receive_into(StreamId stream, std::uint64_t number, std::span<std::byte> memory);
  /// After `refused`, `evicted` or `lost`: why, in words, with what this host's RDMA device has
  /// dropped; empty if nothing is known. It comes from the network: escape it before you show it.
  [[nodiscard]] std::string reason(StreamId stream) const;
  /// Whether that stream comes by unicast from other members now, and not by multicast.
  [[nodiscard]] bool is_relayed(StreamId stream) const;
  /// As for the sender: after a timeout, or a sender that is `lost` for its silence.
  [[nodiscard]] std::string diagnosis() const;
  /// As for the sender.
  [[nodiscard]] std::string key_mismatch() const;
  /// After `ended`, if confirm_at_end is off: tells the sender that all is well.
  void confirm(StreamId stream);
  /// Stops following a stream, and tells its sender why, in up to 128 bytes.
  void leave(StreamId stream, std::string_view reason);
  /// Blocks until senders have heard every confirmation and leave, or returns false at the timeout.
  /// Call it before exiting, since the last word may be lost like any other.
  bool flush(std::chrono::nanoseconds timeout);
  /// Level-triggered: readable while receive() has work, which includes freeing what it last gave.
  /// Throws Error.
  [[nodiscard]] int fd();

 private:
  friend struct detail::Rounds;
  explicit StreamReceiver(std::unique_ptr<detail::ReceiverDriver> driver) noexcept;

  std::unique_ptr<detail::ReceiverDriver> driver_;
};

}  // namespace verbcast
