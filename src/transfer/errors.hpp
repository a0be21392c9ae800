// How a transfer ends early. It leaves signals to its program, which should ignore SIGPIPE and
// SIGXFSZ, so that those come back as errors and the other end hears of them.
#pragma once

#include <stdexcept>
#include <string>

namespace verbcast::transfer {

/// The file cannot be read or written.
struct FileError : std::runtime_error {
  FileError(const std::string& message, std::string told)
      : runtime_error(message), for_peer(std::move(told)) {}

  std::string for_peer;  ///< Without our paths, which are none of the other end's business.
};

/// How the program asks a transfer to stop.
struct StopSource {
  bool (*requested)() noexcept = nullptr;
  /// Whether an output that nobody reads has had its grace since the request.
  bool (*overdue)() noexcept = nullptr;
  int fd = -1;  ///< Readable once requested().
};

/// A stop came while nothing read the output.
struct OutputBlocked : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace verbcast::transfer
