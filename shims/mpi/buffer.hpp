// A program's typed buffer, and the way between it and plain bytes.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "host.hpp"

namespace pmpi {

/// Whether this host has a GPU and this process its runtime. If so, any buffer may be a device's.
bool may_use_a_gpu() noexcept;

struct Buffer {
  void* start = nullptr;
  Count count = 0;
  Handle type = 0;

  /// Whether the arguments are sound. If not, the host MPI should be the one to say so.
  [[nodiscard]] bool is_valid() const noexcept { return count >= 0 && type != host().type_null; }
  /// Of its data, without the gaps.
  [[nodiscard]] std::size_t bytes() const;
  /// Where its data lies, if that is in order, without gaps, and sure to be the host's memory.
  [[nodiscard]] std::optional<std::span<std::byte>> plain() const;

  /// `packed` has bytes() bytes. Unless the buffer is plain, the host MPI makes the copy, as a
  /// message from this process to itself.
  void pack(std::span<std::byte> packed, const Messenger& own) const;
  void unpack(std::span<std::byte> packed, const Messenger& own) const;
};

/// The program's own memory if that will do, or else as much of ours.
class Stage {
 public:
  Stage(std::optional<std::span<std::byte>> in_place, std::size_t size)
      : own_(in_place ? nullptr : std::make_unique_for_overwrite<std::byte[]>(size)),
        bytes_(in_place.value_or(std::span(own_.get(), size))) {}

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool is_a_copy() const noexcept { return own_ != nullptr; }

 private:
  std::unique_ptr<std::byte[]> own_;
  std::span<std::byte> bytes_;
};

}  // namespace pmpi
