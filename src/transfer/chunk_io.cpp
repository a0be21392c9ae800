#include "transfer/chunk_io.hpp"

#include <unistd.h>

#include <cerrno>

namespace verbcast::transfer {

std::optional<std::size_t> read_at(int fd, std::span<std::byte> room,
                                   std::uint64_t offset) noexcept {
  std::size_t size = 0;
  for (ssize_t got = -1; got != 0 && size < room.size();) {
    got = pread(fd, &room[size], room.size() - size, static_cast<off_t>(offset + size));
    if (got < 0 && errno != EINTR) return std::nullopt;
    size += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
  }
  return size;
}

bool write_at(int fd, Bytes bytes, std::uint64_t offset) noexcept {
  for (std::size_t size = 0; size < bytes.size();) {
    const ssize_t put =
        pwrite(fd, &bytes[size], bytes.size() - size, static_cast<off_t>(offset + size));
    if (put < 0 && errno != EINTR) return false;
    size += static_cast<std::size_t>(std::max<ssize_t>(put, 0));
  }
  return true;
}

namespace {

std::uint64_t next_data(int fd, ByteRange range) noexcept {
  const off_t found = lseek(fd, static_cast<off_t>(range.first), SEEK_DATA);
  if (found < 0) return errno == ENXIO ? range.end : range.first;
  return std::min(static_cast<std::uint64_t>(found), range.end);
}

}  // namespace

std::optional<ByteRange> first_data_in(int fd, ByteRange range) noexcept {
  const std::uint64_t first = range.first < range.end ? next_data(fd, range) : range.end;
  if (first == range.end) return std::nullopt;
  const off_t hole = lseek(fd, static_cast<off_t>(first), SEEK_HOLE);
  const bool is_found = hole > static_cast<off_t>(first);
  return ByteRange{first,
                   is_found ? std::min(static_cast<std::uint64_t>(hole), range.end) : range.end};
}

std::optional<Piece> read_piece(int fd, const Entry& file, ChunkRange chunks,
                                std::span<std::byte> room, std::uint64_t seed,
                                std::uint64_t start) {
  if (file.is_sparse()) {
    const ByteRange all = file.bytes_of(chunks);
    const std::uint64_t data = next_data(fd, {start + all.first, start + all.end}) - start;
    const std::uint64_t end = data == all.end ? chunks.end : file.first_chunk + (data / chunk_size);
    if (end > chunks.first) return Piece::of_holes({chunks.first, end});
  }
  const ByteRange place = file.bytes_of({chunks.first, chunks.first + 1});
  room = room.first(place.size());
  const auto size = read_at(fd, room, start + place.first);
  if (size == room.size()) return Piece::of(chunks.first, room, file.is_sparse(), seed);
  if (size) errno = 0;
  return std::nullopt;
}

}  // namespace verbcast::transfer
