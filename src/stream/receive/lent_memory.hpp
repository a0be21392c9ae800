// The program's own memory, into which it has asked for certain messages of a stream to be
// received.
#pragma once

#include <map>
#include <memory_resource>

#include "stream/receive/receive_window.hpp"

namespace verbcast::detail {

class LentMemory {
 public:
  explicit LentMemory(std::pmr::memory_resource& pool) : loans_(&pool) {}

  /// Divides `memory` into places of `message_size` for the messages from `first` on. False if one
  /// of those has a place already. Requires that neither is empty.
  bool add(std::uint64_t first, std::span<std::byte> memory, std::size_t message_size);
  [[nodiscard]] bool empty() const noexcept { return loans_.empty(); }
  /// Null unless that message has a place, and fits it.
  [[nodiscard]] std::byte* place_of(std::uint64_t message, std::size_t size) noexcept;
  /// The window is about to store `packet` with its body in the place that place_of() last gave.
  void note_packet(Sequence packet) noexcept;
  /// Ends the loans that have no place for `message` or a later one. `read` is as in
  /// ReceiveWindow::vacate().
  void end_before(std::uint64_t message, ReceiveWindow& window, Sequence read);

 private:
  struct Loan {
    std::uint64_t first = 0;
    std::size_t message_size = 0;
    std::span<std::byte> memory;
    Sequence first_packet = UINT64_MAX;
    Sequence last_packet = 0;
  };

  std::pmr::map<std::uint64_t, Loan> loans_;  // By their last messages.
  Loan* last_used_ = nullptr;
};

}  // namespace verbcast::detail
