// The messages of a transfer's stream: an Offer, any number of Chunks, and an End or an Abort. Each
// begins with its type. docs/wire-formats.md has the layouts.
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

enum class MessageType : std::uint8_t { offer = 1, chunk = 2, end = 3, abort = 4 };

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

struct Chunk {
  /// Large enough to share the cost of a read and a write, and small enough to stay in the cache.
  /// It is whole pages, and just fills two offloaded sends of Ethernet frames.
  static constexpr std::size_t max_size = std::size_t{120} * 1024;

  Bytes bytes;
};

/// The file is whole.
struct End {
  static constexpr MessageType type = MessageType::end;

  std::uint64_t size = 0;
  std::array<std::uint64_t, 2> hash{};  ///< XXH3-128, the high half first.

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

using TransferMessage = std::variant<Offer, Chunk, End, Abort>;
inline constexpr std::size_t max_message_size = sizeof(MessageType) + Chunk::max_size;

/// Empty if the bytes are no message of a transfer. A Chunk points into them.
std::optional<TransferMessage> parse_message(Bytes message);

std::vector<std::byte> serialise(const Offer& offer);
std::vector<std::byte> serialise(const End& end);
std::vector<std::byte> serialise(const Abort& abort);

/// A Chunk's message, into which the file is read, or the message received, in place.
class ChunkBuffer {
 public:
  ChunkBuffer() { bytes_.front() = static_cast<std::byte>(MessageType::chunk); }

  [[nodiscard]] std::span<std::byte> whole() noexcept { return bytes_; }
  [[nodiscard]] std::span<std::byte> room() noexcept {
    return std::span(bytes_).last(Chunk::max_size);
  }
  /// With the first `size` bytes of room().
  [[nodiscard]] Bytes message(std::size_t size) const noexcept {
    return Bytes(bytes_).first(sizeof(MessageType) + size);
  }

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(max_message_size);
};

/// Sums a file as it passes.
class Digest {
 public:
  Digest();
  void add(Bytes bytes) noexcept;
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] End end() const noexcept;

 private:
  std::shared_ptr<XXH3_state_s> state_;
  std::uint64_t size_ = 0;
};

}  // namespace verbcast::transfer
