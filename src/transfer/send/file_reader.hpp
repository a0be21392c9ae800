#pragma once

#include "transfer/send/source.hpp"

namespace verbcast::transfer {

/// Reads the files of a source, one at a time. A file that changes meanwhile is withdrawn, since a
/// copy of it would be torn.
class FileReader {
 public:
  FileReader(Source& source, std::uint64_t seed, Pulse& pulse)
      : source_(source), seed_(seed), pulse_(pulse) {}

  /// Each of these is false or empty if the file has been withdrawn.
  bool open(Index file);
  /// As read_piece(). `room` may be empty, and the piece is then valid until the next call.
  std::optional<Piece> read(ChunkRange chunks, std::span<std::byte> room);
  /// Makes sure that all which has ever been read of the file is of one version.
  bool vouch();

 private:
  std::optional<Piece> read_unchecked(ChunkRange chunks, std::span<std::byte> room);
  /// Notes whether the file could be changed without a trace in its times.
  void look_for_writers();

  Source& source_;
  std::uint64_t seed_;
  Pulse& pulse_;
  Index index_ = 0;
  Descriptor file_;  // Empty for a lone file, which the source keeps open.
  int fd_ = -1;
  ChunkSet read_;
  std::vector<std::byte> scratch_ = std::vector<std::byte>(chunk_size);
  std::vector<std::byte> second_scratch_ = std::vector<std::byte>(chunk_size);
};

}  // namespace verbcast::transfer
