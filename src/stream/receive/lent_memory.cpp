#include "stream/receive/lent_memory.hpp"

namespace verbcast::detail {

bool LentMemory::add(std::uint64_t first, std::span<std::byte> memory, std::size_t message_size) {
  const std::uint64_t last = first + ((memory.size() - 1) / message_size);
  const auto later = loans_.lower_bound(first);
  if (later != loans_.end() && later->second.first <= last) return false;
  loans_.emplace(last, Loan{first, message_size, memory});
  return true;
}

std::byte* LentMemory::place_of(std::uint64_t message, std::size_t size) noexcept {
  const auto found = loans_.lower_bound(message);
  if (found == loans_.end() || found->second.first > message) return nullptr;
  Loan& loan = found->second;
  const std::span<std::byte> rest = loan.memory.subspan((message - loan.first) * loan.message_size);
  if (size > std::min(loan.message_size, rest.size())) return nullptr;
  last_used_ = &loan;
  return rest.data();
}

void LentMemory::note_packet(Sequence packet) noexcept {
  last_used_->first_packet = std::min(last_used_->first_packet, packet);
  last_used_->last_packet = std::max(last_used_->last_packet, packet);
}

void LentMemory::end_before(std::uint64_t message, ReceiveWindow& window, Sequence read) {
  while (!loans_.empty() && loans_.begin()->first < message) {
    const Loan& loan = loans_.begin()->second;
    window.vacate(loan.memory, loan.first_packet, loan.last_packet, read);
    loans_.erase(loans_.begin());
  }
}

}  // namespace verbcast::detail
