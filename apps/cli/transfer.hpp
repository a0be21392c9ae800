// How put and get lay a file out as the messages of a stream. docs/wire-formats.md has the layout.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include <verbcast/datagram.hpp>

struct XXH3_state_s;

namespace cli::transfer {

/// The most bytes of the file in one message.
inline constexpr std::size_t chunk_size = std::size_t{256} * 1024;

/// The file cannot be read or written.
struct FileError : std::runtime_error {
  FileError(const std::string& message, std::string told)
      : runtime_error(message), for_peer(std::move(told)) {}

  std::string for_peer;  ///< Without our paths, which are none of the other end's business.
};

/// The first message.
struct Header {
  std::optional<std::uint64_t> size;  ///< Unknown for a pipe.
  unsigned mode = 0666;               ///< Permission bits only.

  [[nodiscard]] std::string write() const;
  /// Empty if the stream is not a file.
  static std::optional<Header> read(verbcast::Bytes message);
};

/// The last message, in place of Digest::trailer(), if the sender could not send the file whole.
std::string failure_trailer(std::string_view reason);
/// Empty unless `trailer` is one of those.
std::optional<std::string> read_failure(verbcast::Bytes trailer);

/// Sums the file, which ends with an empty message and then trailer().
class Digest {
 public:
  Digest();
  void add(verbcast::Bytes bytes) noexcept;
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] std::string trailer() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
  std::uint64_t size_ = 0;
};

/// A progress bar on standard error, if that is a terminal; and the time taken.
class Meter {
 public:
  Meter(std::optional<std::uint64_t> total, bool wanted);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() { clear(); }

  void show(std::uint64_t done);
  /// Before anything else is written there.
  void clear();
  [[nodiscard]] double seconds() const noexcept;
  /// "64.0 MiB in 5.81 s (92.4 Mbit/s)"
  [[nodiscard]] std::string summary(std::uint64_t done) const;

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::uint64_t> total_;
  bool visible_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_{};
};

}  // namespace cli::transfer
