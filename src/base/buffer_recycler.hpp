#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

namespace verbcast::detail {

/// Buffers for whole messages, which are used again so that a steady stream allocates nothing.
class BufferRecycler {
 public:
  struct Buffer {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t capacity = 0;
    std::size_t size = 0;
  };

  /// Keeps about `bytes_kept`, besides two buffers of the latest size.
  explicit BufferRecycler(std::size_t bytes_kept) noexcept : bytes_kept_(bytes_kept) {}

  void keep_at_least(std::size_t bytes) noexcept { bytes_kept_ = std::max(bytes_kept_, bytes); }

  /// The buffer is free for another message once the last copy of the pointer has gone.
  std::shared_ptr<Buffer> get(std::size_t size) {
    const auto free = std::ranges::find_if(buffers_, [size](const auto& each) {
      return each.use_count() == 1 && each->capacity >= size && each->capacity / 2 <= size;
    });
    if (free != buffers_.end()) {
      (*free)->size = size;
      return *free;
    }
    std::size_t kept = 0;
    for (const auto& each : buffers_) kept += each->capacity;
    while (buffers_.size() >= max_buffers || kept > bytes_kept_ + (2 * size)) {
      kept -= buffers_.front()->capacity;
      buffers_.erase(buffers_.begin());
    }
    return buffers_.emplace_back(allocate(size));
  }

  /// Frees all that are not in use.
  void shrink() noexcept {
    std::erase_if(buffers_, [](const auto& each) { return each.use_count() == 1; });
  }

  /// A buffer that is freed after its use.
  static std::shared_ptr<Buffer> allocate(std::size_t size) {
    return std::make_shared<Buffer>(
        Buffer{std::make_unique_for_overwrite<std::byte[]>(size), size, size});
  }

 private:
  static constexpr std::size_t max_buffers = 512;  // Bounds the search.

  std::size_t bytes_kept_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
};

}  // namespace verbcast::detail
