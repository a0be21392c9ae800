#include "stream/parity.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>
#include <array>

namespace verbcast::detail {
namespace {

std::uint8_t coefficient(std::size_t row, std::size_t column) noexcept {
  return gf_inv(static_cast<std::uint8_t>((block_size + row) ^ column));
}

std::size_t longest_of(BlockSymbols block) noexcept {
  return std::ranges::max(block, {}, &SymbolPieces::size).size();
}

using Pointers = std::array<std::byte*, parity_rows>;

std::span<std::byte* const> point_at(std::vector<std::vector<std::byte>>& buffers,
                                     Pointers& pointers) noexcept {
  std::ranges::transform(buffers, pointers.begin(), [](auto& each) { return each.data(); });
  return std::span(pointers).first(buffers.size());
}

}  // namespace

// One source at a time, since they differ in length and lie in pieces.
void ParityCoder::multiply(std::span<const SymbolPieces> sources,
                           std::span<std::byte* const> outputs) {
  constexpr std::size_t table_size = 32;
  const auto columns = static_cast<int>(sources.size());
  const auto rows = static_cast<int>(outputs.size());
  tables_.resize(table_size * matrix_.size());
  ec_init_tables(columns, rows, matrix_.data(), tables_.data());

  std::array<unsigned char*, parity_rows> targets{};
  const auto add = [&](int column, Bytes piece, std::size_t offset) {
    if (piece.empty()) return;
    std::ranges::transform(outputs, targets.begin(), [offset](std::byte* each) {
      return reinterpret_cast<unsigned char*>(each + offset);
    });
    ec_encode_data_update(static_cast<int>(piece.size()), columns, rows, column, tables_.data(),
                          reinterpret_cast<unsigned char*>(const_cast<std::byte*>(piece.data())),
                          targets.data());
  };
  for (int column = 0; const SymbolPieces& source : sources) {
    add(column, source.head, 0);
    add(column++, source.body, source.head.size());
  }
}

std::size_t ParityCoder::encode(BlockSymbols block, std::size_t first_row,
                                std::span<std::byte* const> outputs) {
  const std::size_t size = longest_of(block);
  matrix_.clear();
  for (std::size_t row = 0; row < outputs.size(); ++row) {
    std::fill_n(outputs[row], size, std::byte{0});
    for (std::size_t column = 0; column < block_size; ++column)
      matrix_.push_back(coefficient(first_row + row, column));
  }
  multiply(block, outputs);
  return size;
}

std::span<const std::vector<std::byte>> ParityCoder::decode(BlockSymbols block,
                                                            const BlockSet& missing,
                                                            std::span<const Parity> parities) {
  const std::size_t count = parities.size();
  const std::size_t size = parities.front().bytes.size();
  if (longest_of(block) > size) return {};

  // Take the symbols that we have out of each parity. What is left depends on the missing ones.
  std::vector<std::uint8_t> of_missing;
  syndromes_.resize(count);
  matrix_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    syndromes_[i] = parities[i].bytes;
    for (std::size_t column = 0; column < block_size; ++column) {
      matrix_.push_back(coefficient(parities[i].row, column));
      if (missing[column]) of_missing.push_back(matrix_.back());
    }
  }
  Pointers pointers{};
  multiply(block, point_at(syndromes_, pointers));

  matrix_.resize(count * count);
  if (gf_invert_matrix(of_missing.data(), matrix_.data(), static_cast<int>(count)) != 0) return {};
  std::array<SymbolPieces, parity_rows> sources;
  restored_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    sources[i].head = syndromes_[i];
    restored_[i].assign(size, std::byte{0});
  }
  multiply(std::span(sources).first(count), point_at(restored_, pointers));
  return restored_;
}

}  // namespace verbcast::detail
