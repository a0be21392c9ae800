// Where get writes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <verbcast/datagram.hpp>

namespace cli {

/// A file is written to a temporary one beside it, and only commit() touches the real one. Standard
/// output, a device or a named pipe is written directly. Every failure throws, and a stop while
/// nothing reads throws CutShort.
class Destination {
 public:
  explicit Destination(const std::string& path);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  static bool is_standard_output(const std::string& path) noexcept;

  /// Fails now if the disk has no room for `size` bytes.
  void expect(std::uint64_t size);
  void write(verbcast::Bytes bytes);
  void commit();

 private:
  void open_temporary();
  [[nodiscard]] std::string path_of_descriptor() const;
  [[nodiscard]] std::string temporary_name() const;
  [[noreturn]] void fail(int error) const;

  std::string name_;
  std::filesystem::path target_;  // Empty if it is written directly.
  std::string temporary_;         // Empty while the file has no name.
  int fd_ = -1;
  std::uint64_t written_ = 0;
  std::uint64_t flushed_ = 0;
};

}  // namespace cli
