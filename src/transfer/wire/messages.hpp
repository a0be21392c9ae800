// What a transfer's sender multicasts, and what its receivers answer. Each message begins with its
// type. docs/wire-formats.md has the layouts.
#pragma once

#include <variant>

#include <verbcast/transfer.hpp>

#include "stream/rounds.hpp"
#include "transfer/wire/manifest.hpp"

namespace verbcast::transfer {

enum class MessageType : std::uint8_t {
  offer = 1,
  pieces = 2,
  manifest = 3,
  finish = 4,
  // Answers.
  pulse = 5,
  needs = 6,
  done = 7,
};

inline constexpr std::size_t max_label_size = 128;
/// Throws Error if the label is too long.
detail::LabelHash hash_label(std::string_view label);

/// The terms of the transfer. It comes again and again, so that any receiver can start from it.
struct Offer {
  static constexpr MessageType type = MessageType::offer;
  enum class Kind : std::uint8_t { pipe = 1, file = 2, folder = 3 };
  /// Tells a transfer from any other stream on the group.
  static constexpr std::array<char, 16> our_magic{'v', 'e', 'r', 'b', 'c', 'a', 's', 't',
                                                  ' ', 'f', 'i', 'l', 'e', ' ', '3', '\n'};

  std::array<char, 16> magic = our_magic;
  Kind kind = Kind::pipe;
  bool checksum = false;
  std::uint32_t question = 0;  ///< If not 0, receivers answer with their Needs, and this number.
  std::uint32_t pulse_ms = 0;  ///< How often each is to send a ReceiverPulse.
  Index entries = 0;
  std::uint64_t size = 0;
  std::uint64_t seed = 0;     ///< Of every Sum.
  FolderIdentity identity{};  ///< Of the source.
  std::string label{};

  static void fields(auto& wire, auto& self) {
    wire(self.magic, self.kind, self.checksum, self.question, self.pulse_ms, self.entries,
         self.size, self.seed, self.identity, self.label);
  }
};

struct ManifestPart {
  static constexpr MessageType type = MessageType::manifest;
  /// It ends with the entry that passes this size.
  static constexpr std::size_t usual_size = std::size_t{32} << 10;

  Index first = 0;
  Bytes entries{};

  static void fields(auto& wire, auto& self) { wire(self.first); }
};

/// As many as fit, each after its head. Only such a message is ever sent in place, and so may come
/// without the stream's checksum.
struct Pieces {
  static constexpr MessageType type = MessageType::pieces;
  /// A smaller one is copied, or it would hold a whole buffer.
  static constexpr std::size_t least_in_place = chunk_size / 2;

  Bytes bytes{};
};
inline constexpr std::size_t max_message_size = sizeof(MessageType) + Piece::head_size + chunk_size;

/// Tells some receivers that nothing more will come for them, and that the source has been checked
/// since they compared their folders with it.
struct Finish {
  static constexpr MessageType type = MessageType::finish;
  static constexpr std::size_t max_items = 255;  ///< In each list, and in the text.

  [[nodiscard]] bool is_flawed(Index index) const noexcept {
    return all_flawed || std::ranges::find(flawed, index) != flawed.end();
  }

  std::vector<ReceiverId> receivers{};
  std::uint64_t size = 0;
  std::string flaw{};           ///< Empty unless some of the source has changed, or is unreadable.
  std::vector<Index> flawed{};  ///< What the manifest says of these no longer holds.
  bool all_flawed = false;      ///< They are too many to list.
  /// The inode of a file that has taken the name of a lone source, or 0.
  std::uint64_t successor = 0;

  static void fields(auto& wire, auto& self) {
    wire(self.receivers, self.size, self.flaw, self.flawed, self.all_flawed, self.successor);
  }
};

/// Shows that a receiver's program is at work.
struct ReceiverPulse {
  static constexpr MessageType type = MessageType::pulse;

  bool syncing = false;  ///< The next may be long in coming.
  /// The bytes that it has lately written in a second of writing; 0 if it had time to spare.
  std::uint64_t write_rate = 0;
  bool missed_manifest = false;  ///< Since the last pulse.

  static void fields(auto& wire, auto& self) {
    wire(self.syncing, self.write_rate, self.missed_manifest);
  }
};

struct Needs {
  static constexpr MessageType type = MessageType::needs;

  std::uint32_t question = 0;
  Index entries = 0;      ///< How much of the manifest it has. Without all, it names no chunks.
  bool in_order = false;  ///< It writes to a pipe or a device, so a gap costs it the round.
  bool damaged = false;   ///< It has got a damaged piece.
  /// Falls with each chunk that it gets or compares. The sets may be cut to fit an answer.
  std::uint64_t work_left = 0;
  ChunkSet data{};
  ChunkSet sums{};  ///< It has something in these places, which may be right.

  static void fields(auto& wire, auto& self) {
    wire(self.question, self.entries, self.in_order, self.damaged, self.work_left);
  }
};

/// Everything is on the receiver's disk.
struct Done {
  static constexpr MessageType type = MessageType::done;

  TransferChanges changes{};

  static void fields(auto& wire, auto& self) {
    wire(self.changes.created, self.changes.updated, self.changes.deleted, self.changes.bytes);
  }
};

using TransferMessage = std::variant<Offer, ManifestPart, Pieces, Finish>;
using TransferAnswer = std::variant<ReceiverPulse, Needs, Done>;

/// Empty if the bytes are no such thing. The result may point into them.
std::optional<TransferMessage> parse_message(Bytes message);
std::optional<TransferAnswer> parse_answer(Bytes answer);

template <typename Content>
std::vector<std::byte> serialise(const Content& content) {
  std::vector<std::byte> message(sizeof(MessageType) + detail::encoded_size(content));
  detail::FieldWriter writer(message);
  writer(Content::type, content);
  return message;
}
std::vector<std::byte> serialise(const Needs& needs);

}  // namespace verbcast::transfer
