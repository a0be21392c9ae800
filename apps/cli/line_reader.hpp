// Standard input as messages, one a line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cli {

/// A line ends at a newline, which is not part of it. All its other bytes are.
class LineReader {
 public:
  explicit LineReader(std::size_t max_line) : max_line_(max_line) {}

  /// Reads once, so it does not block if the input is readable. The lines last until the next call.
  /// It stops before a line that is too long, without waiting for that line's end.
  std::vector<std::string_view> read();

  [[nodiscard]] bool ended() const noexcept { return ended_; }
  /// Whether the input ended at a line that is too long.
  [[nodiscard]] bool refused() const noexcept { return too_long_; }
  /// Throws Error if so.
  void check() const;

 private:
  std::size_t max_line_;
  std::string buffer_;
  std::size_t consumed_ = 0;
  std::uint64_t lines_ = 0;
  bool ended_ = false;
  bool too_long_ = false;
};

}  // namespace cli
