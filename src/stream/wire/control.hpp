// The control packets: a sender's heartbeat, a receiver's report, and a team's notice. Each is a
// PacketHeader, its fields, and a checksum. docs/wire-formats.md has the layouts.
#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "stream/wire/packet.hpp"
#include "stream/wire/positions.hpp"
#include "stream/wire/relay.hpp"

namespace verbcast::detail {

/// No control packet is larger, so that one reaches a member before the packet size is agreed.
inline constexpr std::size_t max_control_size = 512;
/// For names and reasons. With the other fields of a report, it fits min_packet_size.
inline constexpr std::size_t max_text_size = 128;
/// While packets come, a receiver reports at least this often, unless the sender asks for more
/// spacing. On a fast link, the sender's stride of packets comes first.
inline constexpr Duration report_period = std::chrono::milliseconds(2);
/// A stream's sender is never silent for longer. The shortest deadline allows three of these.
inline constexpr Duration keepalive = std::chrono::milliseconds(100);

/// A parent in the feedback tree, or the sender, gives up on a child that owes it a report for so
/// long. A scheduler may keep a healthy one from its core for the first term.
constexpr Duration parent_patience(Duration spacing) noexcept {
  return std::chrono::milliseconds(8) + (3 * spacing);
}

/// For a field of 32 bits. It stops at a minute, so that several can be added.
constexpr std::uint32_t whole_microseconds(Duration time) noexcept {
  return static_cast<std::uint32_t>(
      std::chrono::duration_cast<std::chrono::microseconds>(
          std::clamp<Duration>(time, Duration::zero(), std::chrono::minutes(1)))
          .count());
}

/// The receiver to which another reports, in place of the sender.
struct Parent {
  Position position = 0;
  Peer address{};  ///< A team has its own table of these.

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.position, self.address.gid.bytes, self.address.qpn, self.address.lid);
  }
};

/// What a sender tells one receiver, in a heartbeat.
struct Verdict {
  enum class Kind : std::uint8_t {
    welcome = 1,
    refused = 2,
    slow = 3,
    dismissed = 4,  ///< The receiver no longer counts, for good.
    lapsed = 5,     ///< The receiver no longer counts, but may say hello again.
    adopted = 6,    ///< The receiver is to report to a parent in the feedback tree.
    heard = 7,      ///< The sender has the receiver's answers up to `answered`.
  };

  Kind kind = Kind::welcome;
  ReceiverId receiver{};
  Sequence first_packet = 0;        ///< Of a welcome: where the receiver starts.
  std::uint64_t first_message = 0;  ///< Of a welcome: the message that begins there.
  std::uint32_t window = 0;         ///< Of a welcome: the bytes that suit this receiver's path.
  Position position = 0;            ///< Of a welcome.
  bool has_parent = false;          ///< Of a welcome or an adoption, as is the next.
  Parent parent{};
  std::string reason{};  ///< Of a refusal or an eviction; up to max_text_size.
  std::uint32_t answered = 0;

  static void fields(auto& wire, auto& self) {
    wire(self.kind, self.receiver, self.reason, self.has_parent);
    if (self.has_parent) wire(self.parent);
    if (self.kind == Kind::welcome)
      wire(self.position, self.first_packet, self.first_message, self.window);
    if (self.kind == Kind::heard) wire(self.answered);
  }
};

struct Heartbeat {
  static constexpr std::uint8_t poll = 1;        ///< Report now.
  static constexpr std::uint8_t finished = 2;    ///< `sent` and `messages` are final.
  static constexpr std::uint8_t closed = 4;      ///< The sender is gone.
  static constexpr std::uint8_t runs_ahead = 8;  ///< The sender may drop what a receiver lacks.
  static constexpr std::uint8_t fixed = 16;      ///< A team's stream, which nobody can join.
  /// The sender is held up, so the answer to this poll need not keep the spacing.
  static constexpr std::uint8_t prompt = 32;
  /// Ask for all that is missing, although its block is not complete.
  static constexpr std::uint8_t pause = 64;

  StreamId stream{};
  std::uint32_t serial = 0;      ///< It travels in the header.
  std::uint8_t flags = 0;        ///< They travel in the header.
  Sequence oldest = 0;           ///< No earlier packet can be repaired.
  Sequence sent = 0;             ///< The next packet to be sent.
  std::uint64_t messages = 0;    ///< How many messages begin before `sent`.
  std::uint32_t spacing_us = 0;  ///< The least time between one receiver's reports.
  IpAddress reply_group{};       ///< For receivers that cannot reach the sender by unicast.
  /// These receivers, and the children of these, are to report straight to the sender.
  std::vector<PositionRange> summoned{};
  std::vector<PositionRange> confirmed{};  ///< Their confirmation has come through the tree.
  std::vector<Verdict> verdicts{};

  static void fields(auto& wire, auto& self) {
    wire(self.stream, self.oldest, self.sent, self.messages, self.spacing_us,
         self.reply_group.gid.bytes, self.summoned, self.confirmed, self.verdicts);
  }
};

/// A negative acknowledgement: what a receiver lacks of one block.
struct Need {
  std::uint32_t block = 0;  ///< The block's first sequence number.
  /// How many more parity packets would restore the block; 0 if only the missing packets will do.
  std::uint8_t parities = 0;
  BlockSet missing{};
  std::uint32_t heard = 0;  ///< The serial of the last packet that had come by then.

  /// How many would mend the block.
  [[nodiscard]] std::size_t packets() const noexcept {
    return parities != 0 ? parities : missing.count();
  }

  static void fields(auto& wire, auto& self) {
    wire(self.block, self.parities, self.missing, self.heard);
  }
};

/// What the sender's program can learn of one receiver. Parents pass it on as they have room.
struct ReceiverNews {
  Position position = 0;
  std::uint32_t behind = 0;   ///< The packets that its program has yet to take.
  std::uint32_t lost = 0;     ///< The packets that have not reached it.
  std::uint32_t repairs = 0;  ///< The packets that it got by retransmission, or from parity.
  std::uint8_t overruns = 0;  ///< How often it has had to give packets up.

  static void fields(auto& wire, auto& self) {
    wire(self.position, self.behind, self.lost, self.repairs, self.overruns);
  }
};

/// A receiver's feedback, merged with that of its children in the tree. Each tells the whole state,
/// so a lost one needs no repair.
struct Report {
  enum class State : std::uint8_t { hello = 1, following = 2, confirmed = 3, leaving = 4 };
  static constexpr std::uint32_t one_loss = 16;  ///< In `loss_score`.

  StreamId stream{};
  ReceiverId receiver{};
  State state = State::hello;

  // These four are of the witness: the one receiver whose path the congestion controller follows.
  std::uint32_t serial = 0;      ///< Of the last packet that came. It travels in the header.
  std::uint32_t held_us = 0;     ///< The time since that packet, to subtract from the round trip.
  std::uint32_t heard = 0;       ///< How many packets have come in all.
  std::uint16_t loss_score = 0;  ///< Its recent losses, of which older ones count less.

  // Each of these is the least favourable among the receivers that the report covers.
  Sequence acknowledged = 0;  ///< The receiver needs no earlier packet.
  Sequence consumed = 0;      ///< The receiver's program has taken all earlier packets.
  std::uint32_t slots = 0;    ///< The window in packets, from the start of the block of `consumed`.
  /// This stream's part of LinkFacts::receive_capacity: so many packets may go unreported.
  std::uint16_t credit = 0;
  std::uint32_t ceiling_mbps = 0;  ///< As in LinkFacts.
  bool checks_icrc = false;        ///< Likewise.
  bool stuck = false;              ///< Their programs have taken nothing lately.
  std::vector<Need> needs{};

  std::uint16_t packet_size = min_packet_size;  ///< The largest that the receiver can take.
  bool from_oldest = false;                     ///< Of a hello: as in ReceiverOptions.
  std::string text{};  ///< The receiver's name in a hello, and its reason when leaving.
  Position position = 0;
  std::vector<ReceiverNews> news{};

  /// The receivers that the report speaks for, besides `position`. If there are none, the rest does
  /// not travel, and Decoder fills it in.
  std::vector<PositionRange> covers{};
  std::uint32_t least_serial = 0;  ///< All of them have listened up to this packet.
  Position witness = 0;
  Position laggard = 0;  ///< Whose `consumed` the report gives.

  void speak_only_for_itself() noexcept {
    covers.clear();
    least_serial = serial;
    witness = laggard = position;
  }

  static void fields(auto& wire, auto& self) {
    wire(self.stream, self.receiver, self.state, self.held_us, self.heard, self.loss_score,
         self.acknowledged, self.consumed, self.slots, self.credit, self.ceiling_mbps,
         self.checks_icrc, self.stuck, self.needs, self.packet_size, self.from_oldest, self.text,
         self.position, self.news, self.covers);
    if (!self.covers.empty()) wire(self.least_serial, self.witness, self.laggard);
  }
};

/// Some bytes of what a receiver's program tells the sender's; see stream/rounds.hpp.
struct Answer {
  static constexpr std::size_t max_bytes = 200;  ///< So that it fits min_packet_size.

  StreamId stream{};
  ReceiverId receiver{};
  std::uint32_t offset = 0;
  std::vector<std::byte> bytes{};

  static void fields(auto& wire, auto& self) {
    wire(self.stream, self.receiver, self.offset, self.bytes);
  }
};

/// What a rank of a team waits for, or why it has failed. Streams cannot say either: a rank that
/// awaits a broadcast sends nothing, and the others read its stream only when they expect data.
struct Notice {
  static constexpr std::uint8_t question = 1;  ///< The addressee is to answer with its own notice.
  static constexpr std::uint8_t failed = 2;
  static constexpr std::uint8_t disagreed = 4;  ///< It failed because ranks differ in a collective.
  static constexpr std::uint8_t liveness = 8;   ///< It only asks or says that a rank is alive.
  static constexpr std::uint8_t death = 16;     ///< The addressee has died.
  /// So that a notice fits min_packet_size.
  static constexpr std::size_t max_reason_size = 200;

  StreamId stream{};       ///< Of the rank that sends the notice.
  std::uint8_t flags = 0;  ///< They travel in the header.
  std::uint32_t addressee = 0;
  std::uint64_t collective = 0;  ///< The first that is not complete at this rank.
  std::uint8_t kind = 0;         ///< These two are as in Collective, or 0 if it has not started.
  std::uint64_t argument = 0;
  std::string reason{};

  static void fields(auto& wire, auto& self) {
    wire(self.stream, self.addressee, self.collective, self.kind, self.argument, self.reason);
  }
};

/// Every control packet of every wire version ends in a checksum of all before it, with this seed.
inline constexpr std::uint32_t control_checksum_seed = 0xffffffff;
inline constexpr std::size_t control_checksum_size = 4;

std::size_t control_size(const auto& content) noexcept {
  return PacketHeader::size + encoded_size(content) + control_checksum_size;
}
/// The bytes left for more list items in the control packet `content`, where members take packets
/// of `packet_size`.
std::size_t room_left(const auto& content, std::size_t packet_size) noexcept {
  return std::min(packet_size, max_control_size) - control_size(content);
}

class ControlEncoder {
 public:
  /// Each packet is valid until the next call.
  Bytes encode(const Heartbeat& heartbeat) noexcept;
  Bytes encode(const Report& report) noexcept;
  Bytes encode(const Notice& notice) noexcept;
  Bytes encode(const Reach& reach) noexcept;
  Bytes encode(const Route& route) noexcept;
  Bytes encode(const Answer& answer) noexcept;

 private:
  Bytes seal(PacketHeader header, std::uint8_t flags, std::uint32_t serial,
             const auto& content) noexcept;

  std::array<std::byte, max_control_size> packet_{};
};

/// Write a line to the log at the level `trace`. `source` is null for a packet that is being sent.
void trace(const Heartbeat& heartbeat, const Peer* source) noexcept;
void trace(const Report& report, const Peer* source) noexcept;
void trace(const Notice& notice, const Peer* source) noexcept;
void trace(const Reach& reach, const Peer* source) noexcept;
void trace(const Route& route, const Peer* source) noexcept;
void trace(const Answer& answer, const Peer* source) noexcept;

}  // namespace verbcast::detail
