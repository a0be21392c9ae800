// A piece is what travels of a chunk: its bytes, only its sum, or that it is a hole.
#pragma once

#include <array>
#include <bit>
#include <optional>

#include "base/codec.hpp"
#include "transfer/wire/chunk_set.hpp"

namespace verbcast::transfer {

/// Holes are kept to this grain, whatever the page size of either host.
inline constexpr std::size_t page_size = 4096;
/// Large enough to share the cost of a read and a write, and small enough to stay in the cache. It
/// just fills two offloaded sends of encrypted Ethernet frames.
inline constexpr std::size_t chunk_size = 29 * page_size;

constexpr std::uint64_t chunks_in(std::uint64_t bytes) noexcept {
  return (bytes + chunk_size - 1) / chunk_size;
}

/// A bit for each page of a chunk that travels. The other pages are zeros.
using PageMask = std::uint32_t;
constexpr PageMask all_pages(std::size_t bytes) noexcept {
  return (PageMask{1} << ((bytes + page_size - 1) / page_size)) - 1;
}

/// Calls `visit(offset, size)` for each run of `pages`, in a chunk of `length` bytes.
void for_each_run(PageMask pages, std::size_t length, auto visit) {
  for (PageMask rest = pages & all_pages(length); rest != 0;) {
    const auto first = static_cast<std::size_t>(std::countr_zero(rest));
    const auto end = first + static_cast<std::size_t>(std::countr_one(rest >> first));
    visit(first * page_size, std::min(end * page_size, length) - (first * page_size));
    rest = rest >> end << end;
  }
}

/// XXH3-128. Its seed is new for each transfer, so that no content can be made to collide.
using Sum = std::array<std::uint64_t, 2>;

struct Piece {
  enum class Kind : std::uint8_t { data = 1, sum = 2, holes = 3 };
  static constexpr std::size_t head_size = 38;

  /// Describes `bytes`, which are a whole chunk. With `sparse`, it moves the pages that are not
  /// zeros to the front, and leaves the others out.
  static Piece of(std::uint64_t chunk, std::span<std::byte> bytes, bool sparse, std::uint64_t seed);
  static Piece of_holes(ChunkRange chunks) noexcept;

  [[nodiscard]] ChunkRange chunks() const noexcept {
    return {chunk, chunk + (kind == Kind::holes ? extent : 1)};
  }
  [[nodiscard]] bool is_intact(std::uint64_t seed) const noexcept;
  /// Whether it can be that of a chunk of `length` bytes.
  [[nodiscard]] bool fits(std::size_t length) const noexcept;

  /// Writes head_size bytes, which `bytes` are to follow.
  void write_head(std::byte* out) const noexcept;
  /// Takes one from the front of `rest`. Empty if its head is damaged.
  static std::optional<Piece> read(Bytes& rest) noexcept;

  Kind kind = Kind::data;
  /// The sender has checked that the file has not changed since it first read any of it. A
  /// receiver uses no file before it has seen that.
  bool sealed = false;
  std::uint64_t chunk = 0;   ///< Of a pipe: the offset in bytes.
  std::uint32_t extent = 0;  ///< The PageMask; or of holes, how many chunks.
  Sum sum{};
  Bytes bytes{};  ///< Of data: the pages in `extent`, with no gaps.

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.kind, self.sealed, self.chunk, self.extent, self.sum);
  }
};

/// XXH3-64. Labels and the names of partial files are made from it, so it must not change.
std::uint64_t hash_of(std::string_view text, std::uint64_t seed = 0) noexcept;

}  // namespace verbcast::transfer
