// The small means by which checks ask the system, and write commands for it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace cli::doctor {

/// Of a file in /proc or /sys. Empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);
/// In the order of their names. Empty if it cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
std::string error_text(int error);

/// As one word for a shell, with no control character in it. An interface's name may hold any byte
/// but a slash, a colon or white space.
std::string shell_word(std::string_view text);

class DatagramSocket {
 public:
  /// Throws std::system_error.
  explicit DatagramSocket(int family);
  DatagramSocket(const DatagramSocket&) = delete;
  DatagramSocket& operator=(const DatagramSocket&) = delete;
  ~DatagramSocket();

  [[nodiscard]] int fd() const noexcept { return fd_; }
  void set(int level, int option, int value) const;

 private:
  int fd_;
};

}  // namespace cli::doctor
