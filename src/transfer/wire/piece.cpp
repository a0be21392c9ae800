#include "transfer/wire/piece.hpp"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // Without it the library keeps to SSE2.
#endif

#include "transfer/wire/manifest.hpp"

namespace verbcast::transfer {
namespace {

constexpr std::size_t checked_size = Piece::head_size - sizeof(std::uint32_t);
static_assert(detail::encoded_size(Piece{}) + sizeof(std::uint32_t) == checked_size);

std::uint32_t check_of(const std::byte* head) noexcept {
  return static_cast<std::uint32_t>(XXH3_64bits(head, checked_size));
}

Sum sum_of(const Piece& piece, std::uint64_t seed) noexcept {
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(piece.bytes.data(), piece.bytes.size(), seed + piece.chunk);
  return {hash.high64, hash.low64};
}

bool is_zero(Bytes page) noexcept {
  static constexpr std::array<std::byte, page_size> zeros{};
  return std::memcmp(page.data(), zeros.data(), page.size()) == 0;
}

}  // namespace

Piece Piece::of(std::uint64_t chunk, std::span<std::byte> bytes, bool sparse, std::uint64_t seed) {
  Piece piece{.chunk = chunk, .extent = all_pages(bytes.size()), .bytes = bytes};
  if (sparse) {
    std::size_t kept = 0;
    for (std::size_t at = 0; at < bytes.size(); at += page_size) {
      const Bytes page = bytes.subspan(at, std::min(page_size, bytes.size() - at));
      if (is_zero(page)) {
        piece.extent &= ~(PageMask{1} << (at / page_size));
        continue;
      }
      std::memmove(&bytes[kept], page.data(), page.size());
      kept += page.size();
    }
    if (kept == 0) return of_holes({chunk, chunk + 1});
    piece.bytes = bytes.first(kept);
  }
  piece.sum = sum_of(piece, seed);
  return piece;
}

Piece Piece::of_holes(ChunkRange chunks) noexcept {
  return {.kind = Kind::holes,
          .chunk = chunks.first,
          .extent = static_cast<std::uint32_t>(std::min<std::uint64_t>(chunks.size(), UINT32_MAX))};
}

bool Piece::is_intact(std::uint64_t seed) const noexcept {
  return kind != Kind::data || sum_of(*this, seed) == sum;
}

bool Piece::fits(std::size_t length) const noexcept {
  std::size_t size = 0;
  for_each_run(extent, length, [&](std::size_t /*offset*/, std::size_t run) { size += run; });
  return kind != Kind::data || size == bytes.size();
}

void Piece::write_head(std::byte* out) const noexcept {
  detail::FieldWriter writer({out, head_size});
  writer(*this, static_cast<std::uint32_t>(bytes.size()));
  writer(check_of(out));
}

std::optional<Piece> Piece::read(Bytes& rest) noexcept {
  Piece piece;
  std::uint32_t size = 0;
  std::uint32_t check = 0;
  detail::FieldReader reader(rest);
  reader(piece, size, check);
  if (!reader.intact() || check != check_of(rest.data()) || size > reader.rest().size() ||
      piece.kind < Kind::data || piece.kind > Kind::holes || piece.chunk > max_total_size ||
      (piece.kind == Kind::holes && piece.extent == 0))
    return std::nullopt;
  piece.bytes = reader.rest().first(size);
  rest = reader.rest().subspan(size);
  return piece;
}

std::uint64_t hash_of(std::string_view text, std::uint64_t seed) noexcept {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

}  // namespace verbcast::transfer
