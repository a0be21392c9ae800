// What a transfer reads.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "transfer/errors.hpp"
#include "transfer/messages.hpp"

namespace verbcast::transfer {

/// A file, a device or a pipe. Every failure throws FileError, and so does a file that changes
/// while it is read: a copy of it would be torn.
class Source {
 public:
  /// Whether any process has the file open for writing, or mapped so. Linux tells that only through
  /// a lease, which comes with a signal, and so the program has to supply it.
  using WriterTest = bool (*)(int fd) noexcept;

  /// "-" is standard input.
  Source(const std::string& path, WriterTest has_writer, const StopSource& stop);

  [[nodiscard]] int fd() const noexcept { return fd_; }
  [[nodiscard]] const Offer& offer() const noexcept { return offer_; }
  /// Of all that read() has given.
  [[nodiscard]] const Digest& digest() const noexcept { return digest_; }

  /// Once fd() is readable: fills the start of `room`. An empty chunk is the end. Nothing means
  /// that it was not readable after all, or that a stop came.
  std::optional<Chunk> read(std::span<std::byte> room);
  /// Requires a known size, and that read() has come to the end. It then gives the same chunks
  /// again.
  void rewind();

 private:
  /// Only the end of the file leaves `room` short, so that each reading has the same chunks.
  Chunk read_file(std::span<std::byte> room, Digest& digest);
  /// Throws if the size or the time of modification is another than at the start.
  void check_status();
  /// Whether the file could be changed without a trace in its times.
  [[nodiscard]] bool may_change_unseen() const;
  /// Throws unless a second reading gives the same bytes. False if a stop came first.
  bool read_again(std::span<std::byte> room);
  [[noreturn]] void fail(int error) const;

  std::string name_;
  WriterTest has_writer_;
  StopSource stop_;
  detail::Descriptor file_;  // Empty for standard input.
  int fd_;
  struct stat opened_{};
  off_t start_ = 0;
  Offer offer_;
  Digest digest_;
  std::optional<End> first_reading_;  // Once it has been rewound.
  bool in_doubt_ = false;             // Only a second reading can tell whether it has changed.
};

}  // namespace verbcast::transfer
