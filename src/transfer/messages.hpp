// The messages of a transfer's stream: an Offer or a Repeat, any number of Chunks, and an End or an
// Abort. Each begins with its type. docs/wire-formats.md has the layouts.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <verbcast/datagram.hpp>

struct XXH3_state_s;

namespace verbcast::transfer {

enum class MessageType : std::uint8_t { offer = 1, chunk = 2, end = 3, abort = 4, repeat = 5 };

struct Offer {
  static constexpr MessageType type = MessageType::offer;
  static constexpr std::uint64_t unknown_size = UINT64_MAX;
  /// Tells a transfer from any other stream on the group.
  static constexpr std::array<char, 16> our_magic{'v', 'e', 'r', 'b', 'c', 'a', 's', 't',
                                                  ' ', 'f', 'i', 'l', 'e', ' ', '2', '\n'};

  [[nodiscard]] std::optional<std::uint64_t> known_size() const noexcept {
    return size == unknown_size ? std::nullopt : std::optional(size);
  }

  std::array<char, 16> magic = our_magic;
  std::uint64_t size = unknown_size;  ///< A pipe has none.
  std::uint16_t mode = 0666;          ///< Permission bits only.

  static void fields(auto& wire, auto& self) { wire(self.magic, self.size, self.mode); }
};

/// Begins a second stream, for the receivers that got a damaged chunk in the first.
struct Repeat {
  static constexpr MessageType type = MessageType::repeat;

  std::uint64_t first_stream = 0;
  std::uint64_t offset = 0;  ///< Of the chunk that follows.

  static void fields(auto& wire, auto& self) { wire(self.first_stream, self.offset); }
};

/// The reason with which a receiver leaves the first stream, to ask for a Repeat.
std::string damage_reason(std::uint64_t offset);
/// Empty for any other reason.
std::optional<std::uint64_t> parse_damage_reason(std::string_view reason) noexcept;

struct Chunk {
  /// Large enough to share the cost of a read and a write, and small enough to stay in the cache.
  /// It is whole pages, and just fills two offloaded sends of Ethernet frames.
  static constexpr std::size_t max_size = std::size_t{120} * 1024;
  /// What a pipe gives in smaller pieces is copied, or each would hold a whole buffer.
  static constexpr std::size_t least_in_place = max_size / 2;
  static constexpr std::size_t head_size = sizeof(MessageType) + sizeof(std::uint64_t);

  static Chunk of(Bytes bytes, std::uint64_t offset) noexcept;

  std::uint64_t hash = 0;  ///< XXH3-64, seeded with the offset.
  Bytes bytes{};
};

/// The file is whole.
struct End {
  static constexpr MessageType type = MessageType::end;

  std::uint64_t size = 0;
  std::array<std::uint64_t, 2> hash{};  ///< XXH3-128 of the chunks' hashes, the high half first.

  static void fields(auto& wire, auto& self) { wire(self.size, self.hash); }
  friend bool operator==(const End&, const End&) = default;
};

/// The sender cannot send the file whole.
struct Abort {
  static constexpr MessageType type = MessageType::abort;
  static constexpr std::size_t max_reason_size = 200;

  std::string reason;

  static void fields(auto& wire, auto& self) { wire(self.reason); }
};

using TransferMessage = std::variant<Offer, Repeat, Chunk, End, Abort>;
inline constexpr std::size_t max_message_size = Chunk::head_size + Chunk::max_size;

/// Empty if the bytes are no message of a transfer. A Chunk points into them.
std::optional<TransferMessage> parse_message(Bytes message);

std::vector<std::byte> serialise(const Offer& offer);
std::vector<std::byte> serialise(const Repeat& repeat);
std::vector<std::byte> serialise(const End& end);
std::vector<std::byte> serialise(const Abort& abort);

/// A Chunk's message, into which the file is read, or the message received, in place.
class ChunkBuffer {
 public:
  [[nodiscard]] std::span<std::byte> whole() noexcept { return bytes_; }
  [[nodiscard]] std::span<std::byte> room() noexcept {
    return std::span(bytes_).last(Chunk::max_size);
  }
  /// Requires that `chunk` lies at the start of room().
  Bytes message(const Chunk& chunk) noexcept;

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(max_message_size);
};

/// Sums a file as it passes.
class Digest {
 public:
  Digest();
  void add(const Chunk& chunk) noexcept;
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] End end() const noexcept;

 private:
  std::shared_ptr<XXH3_state_s> state_;
  std::uint64_t size_ = 0;
};

}  // namespace verbcast::transfer
