#include "stream/wire/parity.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>
#include <array>

#include "base/vector_state.hpp"

namespace verbcast::detail {
namespace {

std::uint8_t coefficient(std::size_t row, std::size_t column) noexcept {
  return gf_inv(static_cast<std::uint8_t>((block_size + row) ^ column));
}

std::size_t longest_of(BlockSymbols block) noexcept {
  return std::ranges::max(block, {}, &SymbolPieces::size).size();
}

}  // namespace

// One source at a time, since they differ in length and lie in pieces.
void ParityCoder::multiply(std::span<const SymbolPieces> sources,
                           std::span<std::byte* const> outputs) {
  constexpr std::size_t table_size = 32;  // What ISA-L expands each coefficient to.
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
  clear_upper_vector_halves();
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

std::span<const Bytes> ParityCoder::decode(BlockSymbols block, const BlockSet& missing,
                                           std::span<const Parity> parities) {
  const std::size_t count = parities.size();
  const std::size_t size = parities.front().bytes.size();
  if (longest_of(block) > size) return {};
  buffers_.resize(std::max(buffers_.size(), 2 * count * size));

  // Subtract the symbols that we have from each parity. What is left, the syndrome, depends only on
  // the missing ones.
  std::array<std::byte*, parity_rows> outputs{};
  std::array<SymbolPieces, parity_rows> syndromes;
  matrix_.clear();
  matrix_of_missing_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    outputs[i] = &buffers_[i * size];
    syndromes[i].head = {outputs[i], append(outputs[i], parities[i].bytes)};
    for (std::size_t column = 0; column < block_size; ++column) {
      matrix_.push_back(coefficient(parities[i].row, column));
      if (missing[column]) matrix_of_missing_.push_back(matrix_.back());
    }
  }
  multiply(block, std::span(outputs).first(count));

  matrix_.resize(count * count);
  if (gf_invert_matrix(matrix_of_missing_.data(), matrix_.data(), static_cast<int>(count)) != 0)
    return {};
  restored_.clear();
  for (std::size_t i = 0; i < count; ++i) {
    outputs[i] = &buffers_[(count + i) * size];
    restored_.emplace_back(outputs[i], std::fill_n(outputs[i], size, std::byte{0}));
  }
  multiply(std::span(syndromes).first(count), std::span(outputs).first(count));
  return restored_;
}

}  // namespace verbcast::detail
