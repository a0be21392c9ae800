// Where a transfer writes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <verbcast/datagram.hpp>

#include "base/descriptor.hpp"
#include "transfer/errors.hpp"
#include "transfer/messages.hpp"

namespace verbcast::transfer {

/// A file is written to a temporary one beside it, and only commit() touches the real one. An open
/// descriptor, a device or a named pipe is written directly. Every failure throws FileError, as
/// early as it can be foreseen, and a stop while nothing reads throws OutputBlocked.
class Destination {
 public:
  /// "-" is standard output.
  Destination(const std::string& path, const StopSource& stop);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination() { discard(); }

  [[nodiscard]] bool is_standard_output() const noexcept { return standard_output_; }

  /// Before the first write. Fails if there is no room for the file.
  void begin(const Offer& offer);
  void write(Bytes bytes);
  /// Returns once all is on the disk, under its name. Gives a warning for each attribute of a
  /// replaced file that could not be kept.
  std::vector<std::string> commit();

 private:
  void open_descriptor(int number, const std::filesystem::path& path);
  void open_temporary(mode_t mode);
  void discard() noexcept;
  void require_room(std::uint64_t size) const;
  void sync_folder() const;
  [[nodiscard]] std::string temporary_name() const;
  [[noreturn]] void fail(int error) const;
  [[noreturn]] void refuse(const std::string& reason) const;

  std::string name_;
  std::filesystem::path target_;  // Empty if it is written directly.
  std::string temporary_;         // Empty while the file has no name.
  StopSource stop_;
  detail::Descriptor file_;
  bool standard_output_ = false;
  bool on_disk_ = false;  // A regular file or a block device.
  std::uint64_t written_ = 0;
  std::uint64_t flushed_ = 0;
};

}  // namespace verbcast::transfer
