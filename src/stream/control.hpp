// A stream's control packets: the sender's heartbeat and the receivers' reports.
#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "stream/packet.hpp"

namespace verbcast::detail {

/// No control packet is larger, so that it reaches a member before its packet size is known.
inline constexpr std::size_t max_control_size = 512;
inline constexpr std::size_t max_text_size = 128;
/// While packets come, a receiver reports this often, unless the sender asks for more spacing.
inline constexpr Duration report_period = std::chrono::milliseconds(2);
/// A sender is never silent for longer.
inline constexpr Duration keepalive = std::chrono::milliseconds(100);

/// What a sender tells one receiver.
struct Verdict {
  enum class Kind : std::uint8_t {
    welcome = 1,
    refused = 2,
    slow = 3,
    dismissed = 4,  ///< The receiver no longer counts, for good.
    lapsed = 5,     ///< The receiver no longer counts, but may say hello again.
  };

  Kind kind = Kind::welcome;
  ReceiverId receiver{};
  Sequence first_packet = 0;  ///< These two are for a welcome.
  std::uint64_t first_message = 0;
  std::string reason{};  ///< For a refusal or an eviction; up to max_text_size.

  [[nodiscard]] std::size_t wire_size() const noexcept { return 26 + reason.size(); }

  friend bool operator==(const Verdict&, const Verdict&) = default;
};

struct Heartbeat {
  static constexpr std::size_t fixed_size = PacketHeader::size + 57;
  static constexpr std::uint8_t poll = 1;        ///< Report now, and ask for all that is missing.
  static constexpr std::uint8_t finished = 2;    ///< `sent` and `messages` are final.
  static constexpr std::uint8_t closed = 4;      ///< The sender is gone.
  static constexpr std::uint8_t runs_ahead = 8;  ///< It may drop what a receiver still lacks.
  static constexpr std::uint8_t fixed = 16;      ///< A team's stream, which nobody can join.

  StreamId stream{};
  std::uint32_t serial = 0;
  std::uint8_t flags = 0;
  Sequence oldest = 0;           ///< Nothing before it can be repaired.
  Sequence sent = 0;             ///< The next to be sent.
  std::uint64_t messages = 0;    ///< How many begin before `sent`.
  std::uint32_t spacing_us = 0;  ///< The least time between one receiver's reports.
  IpAddress reply_group{};       ///< For receivers that cannot reach the sender by unicast.
  std::vector<Verdict> verdicts{};

  friend bool operator==(const Heartbeat&, const Heartbeat&) = default;
};

/// What one block lacks.
struct Need {
  static constexpr std::size_t wire_size = 21;

  std::uint32_t block = 0;  ///< Its first sequence number.
  std::uint8_t parities =
      0;  ///< How many more would mend it; 0 if only the packets themselves will.
  BlockSet missing{};

  friend bool operator==(const Need&, const Need&) = default;
};

struct Report {
  enum class State : std::uint8_t { hello = 1, following = 2, confirmed = 3, leaving = 4 };
  static constexpr std::size_t fixed_size = PacketHeader::size + 54;

  StreamId stream{};
  ReceiverId receiver{};
  State state = State::hello;
  std::uint32_t serial = 0;   ///< Of the last packet that came,
  std::uint32_t held_us = 0;  ///< and how long ago that was.
  std::uint32_t heard = 0;    ///< How many have come in all.
  Sequence acknowledged = 0;  ///< It needs nothing before this.
  Sequence consumed = 0;      ///< Its program has taken all before this.
  std::uint32_t slots = 0;    ///< It has room for so many from the start of that block.
  std::uint16_t packet_size = 0;
  std::uint8_t overruns = 0;  ///< How often it has had to give packets up.
  std::vector<Need> needs{};
  std::string text{};  ///< Its name in a hello, and its reason when leaving.

  friend bool operator==(const Report&, const Report&) = default;
};

/// These replace the contents of `packet`.
void write(const Heartbeat& heartbeat, std::vector<std::byte>& packet);
void write(const Report& report, std::vector<std::byte>& packet);
/// False unless the packet is intact. Bytes that a later version adds at the end are passed over.
bool read(Bytes packet, Heartbeat& heartbeat);
bool read(Bytes packet, Report& report);

/// If `packet` is an intact control packet of another wire version: what to tell the user.
std::optional<std::string> version_mismatch(Bytes packet, const Peer& source);

}  // namespace verbcast::detail
