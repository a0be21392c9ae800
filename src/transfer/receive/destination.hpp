// What a receiver's path names, and writing to it from start to end.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <verbcast/datagram.hpp>

#include "base/descriptor.hpp"
#include "transfer/errors.hpp"
#include "transfer/wire/messages.hpp"

namespace verbcast::transfer {

/// A file is written to a temporary one beside it, and only commit() touches the real one. An open
/// descriptor, a device or a named pipe is written directly. Every failure throws FileError, as
/// early as it can be foreseen, and a stop while nothing reads has the status queue_full.
class Destination {
 public:
  /// "-" is standard output.
  Destination(const std::string& path, const FileReceiverOptions& options);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination() { discard(); }

  [[nodiscard]] bool is_standard_output() const noexcept { return standard_output_; }
  [[nodiscard]] bool is_direct() const noexcept { return target_.empty(); }
  /// Unless is_direct(): the file or folder, after every symbolic link.
  [[nodiscard]] const std::filesystem::path& target() const noexcept { return target_; }
  [[nodiscard]] const std::string& given() const noexcept { return given_; }
  /// Fails if a source of that kind cannot go here.
  void require_to_take(Offer::Kind kind) const;
  /// Removes the temporary file.
  void discard() noexcept;

  /// Before the first write. Fails if there is no room for the file.
  void begin(std::optional<std::uint64_t> size);
  void write(Bytes bytes);
  /// Returns once all is on the disk, under its name. Gives a warning for each attribute of a
  /// replaced file that could not be kept.
  std::vector<std::string> commit();

 private:
  void open_descriptor(int number, const std::filesystem::path& path);
  void open_temporary(mode_t mode);
  void require_room(std::uint64_t size) const;
  [[nodiscard]] std::string temporary_name() const;
  [[nodiscard]] bool is_stopped() const;
  [[noreturn]] void fail(int error) const;
  [[noreturn]] void refuse(const std::string& reason) const;

  const FileReceiverOptions& options_;
  std::string given_;
  std::string name_;
  std::filesystem::path target_;  // Empty if it is written directly.
  std::string temporary_;         // Empty while the file has no name.
  detail::Descriptor file_;
  mode_t existing_ = 0;  // The type and mode of the target, if there is one.
  bool standard_output_ = false;
  bool on_disk_ = false;  // A regular file or a block device.
  std::uint64_t written_ = 0;
  std::uint64_t flushed_ = 0;
};

}  // namespace verbcast::transfer
