// Where get writes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <verbcast/datagram.hpp>

namespace cli {

/// A file is written under a temporary name beside it, and only commit() touches the real one.
/// Standard output, a device or a named pipe is written directly. Every failure throws.
class Destination {
 public:
  explicit Destination(const std::string& path);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  /// Fails now if the disk has no room for `size` bytes.
  void expect(std::uint64_t size);
  void write(verbcast::Bytes bytes);
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::string name_;
  std::filesystem::path target_;
  std::string temporary_;
  int fd_ = -1;
  std::uint64_t written_ = 0;
  std::uint64_t flushed_ = 0;
};

}  // namespace cli
