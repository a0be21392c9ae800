// What put reads.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>

#include "transfer.hpp"

namespace cli {

/// A file, a device or a pipe. Every failure throws FileError, and so does a file that changes
/// while it is read: a copy of it would be torn.
class Source {
 public:
  explicit Source(const std::string& path);

  [[nodiscard]] int fd() const noexcept { return fd_; }
  [[nodiscard]] const transfer::Header& header() const noexcept { return header_; }
  /// Of all that read() has given.
  [[nodiscard]] const transfer::Digest& digest() const noexcept { return digest_; }

  /// Once fd() is readable. An empty chunk is the end, and none means that it was not readable
  /// after all, or that a stop came.
  std::optional<std::string_view> read();

 private:
  /// Throws if the size or the time of modification is another than at the start.
  void check_status();
  /// Whether the file could be changed without a trace in its times.
  [[nodiscard]] bool may_change_unseen() const;
  /// Throws unless a second reading gives the same bytes. False if a stop came first.
  bool read_again();
  [[noreturn]] void fail(int error) const;

  std::string name_;
  int fd_;
  struct stat opened_{};
  off_t start_ = 0;
  transfer::Header header_;
  transfer::Digest digest_;
  bool in_doubt_ = false;  // Only a second reading can tell whether it has changed.
  std::string buffer_ = std::string(transfer::chunk_size, '\0');
};

}  // namespace cli
