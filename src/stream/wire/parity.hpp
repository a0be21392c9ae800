// A systematic Reed-Solomon erasure code over one block, with a Cauchy matrix (Blömer et al., "An
// XOR-based erasure-resilient coding scheme", 1995): any m parities restore any m lost symbols.
// ISA-L does the arithmetic in GF(2^8).
#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "stream/wire/packet.hpp"

namespace verbcast::detail {

inline constexpr std::size_t parity_rows = 256 - block_size;

struct Parity {
  std::uint8_t row = 0;
  std::pmr::vector<std::byte> bytes{};
};

/// Symbols shorter than the longest of their block count as padded with zeros.
using BlockSymbols = std::span<const SymbolPieces, block_size>;

/// It keeps its tables and buffers from one call to the next.
class ParityCoder {
 public:
  /// Fills `outputs` with rows from `first_row` on. Each has room for the longest symbol, whose
  /// size is returned.
  std::size_t encode(BlockSymbols block, std::size_t first_row,
                     std::span<std::byte* const> outputs);

  /// Returns the symbols that are `missing`, in order, padded, and valid until the next call. It
  /// takes one parity for each, all of one size and different rows. The result is empty if the
  /// parities cannot be this block's.
  std::span<const Bytes> decode(BlockSymbols block, const BlockSet& missing,
                                std::span<const Parity> parities);

 private:
  /// outputs += matrix_ × sources.
  void multiply(std::span<const SymbolPieces> sources, std::span<std::byte* const> outputs);

  std::vector<std::uint8_t> matrix_;
  std::vector<std::uint8_t> tables_;
  std::vector<std::uint8_t> matrix_of_missing_;
  std::vector<std::byte> buffers_;  // The syndromes, and then the restored symbols.
  std::vector<Bytes> restored_;
};

}  // namespace verbcast::detail
