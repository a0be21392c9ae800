// Reading and writing files by the chunk. Each failure leaves its cause in errno.
#pragma once

#include <optional>

#include "transfer/wire/manifest.hpp"

namespace verbcast::transfer {

/// Returns how much of `room` is filled, which is all unless the file ends first.
std::optional<std::size_t> read_at(int fd, std::span<std::byte> room,
                                   std::uint64_t offset) noexcept;
bool write_at(int fd, Bytes bytes, std::uint64_t offset) noexcept;

/// The first stretch within `range` that is no hole. Where holes cannot be found, all is data.
std::optional<ByteRange> first_data_in(int fd, ByteRange range) noexcept;

/// Reads the first of `chunks` into `room`, which must hold it. Of a sparse file, the result may
/// instead be a run of holes. The file begins at `start` in `fd`. Empty, with errno 0, if it ends
/// too soon.
std::optional<Piece> read_piece(int fd, const Entry& file, ChunkRange chunks,
                                std::span<std::byte> room, std::uint64_t seed,
                                std::uint64_t start = 0);

}  // namespace verbcast::transfer
