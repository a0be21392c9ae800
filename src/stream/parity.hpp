// Reed-Solomon parity over a block, with a Cauchy matrix: any m parities mend any m losses.
#pragma once

#include <span>
#include <vector>

#include "stream/packet.hpp"

namespace verbcast::detail {

inline constexpr std::size_t parity_rows = 256 - block_size;

struct Parity {
  std::uint8_t row = 0;
  std::vector<std::byte> bytes{};
};

/// Symbols shorter than the longest of their block count as padded with zeros.
using BlockSymbols = std::span<const SymbolPieces, block_size>;

/// It keeps its tables from one call to the next.
class ParityCoder {
 public:
  /// Fills `outputs` with rows from `first_row` on. Each has room for the longest symbol, whose
  /// size is returned.
  std::size_t encode(BlockSymbols block, std::size_t first_row,
                     std::span<std::byte* const> outputs);

  /// The symbols that are `missing`, in order, padded, and valid until the next call. It takes one
  /// parity for each, all of one size and different rows. Empty if they cannot be this block's.
  std::span<const std::vector<std::byte>> decode(BlockSymbols block, const BlockSet& missing,
                                                 std::span<const Parity> parities);

 private:
  /// outputs += matrix_ × sources.
  void multiply(std::span<const SymbolPieces> sources, std::span<std::byte* const> outputs);

  std::vector<std::uint8_t> matrix_;
  std::vector<std::uint8_t> tables_;
  std::vector<std::vector<std::byte>> syndromes_;
  std::vector<std::vector<std::byte>> restored_;
};

}  // namespace verbcast::detail
