// The memory of a Python object, through the buffer protocol.
#pragma once

#include <memory>
#include <vector>

#include <verbcast/datagram.hpp>

#include "interpreter.hpp"

namespace verbcast::python {

/// Keeps the object alive, and makes it refuse to be resized or closed. The memory may be used
/// without the GIL, but making and destroying a Buffer take it.
class Buffer {
 public:
  enum class Access : std::uint8_t { read, write };

  /// Throws unless the object's bytes are in one piece, in C order.
  Buffer(py::handle object, const char* name, Access access = Access::read);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::span<std::byte> memory() const noexcept {
    return {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

using SharedBuffer = std::shared_ptr<const Buffer>;

/// The memory of each item of a tuple, which must outlive this.
class BufferBatch {
 public:
  BufferBatch(const py::tuple& objects, const char* name);

  [[nodiscard]] std::span<const Bytes> pieces() const noexcept { return pieces_; }

 private:
  std::vector<Bytes> pieces_;
  std::vector<std::unique_ptr<Buffer>> buffers_;  // Of those that are not bytes objects.
};

/// A memoryview of the first `size` bytes, which keeps the buffer for as long as it needs it.
py::object view_of(SharedBuffer buffer, std::size_t size);

/// A bytes object with a copy.
py::object copy_of(Bytes bytes);

}  // namespace verbcast::python
