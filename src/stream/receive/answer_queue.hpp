#pragma once

#include <deque>

#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// A receiver's answers, as one byte stream in which each follows its length. They are few and
/// mostly small, so go-back-N is enough.
class AnswerQueue {
 public:
  void push(Bytes message) {
    const auto length = encode(static_cast<std::uint32_t>(message.size()));
    unheard_.insert(unheard_.end(), length.begin(), length.end());
    unheard_.insert(unheard_.end(), message.begin(), message.end());
  }

  /// The sender has all bytes before `offset`.
  void on_heard(std::uint32_t offset) {
    const std::uint32_t count = offset - heard_;
    if (count == 0 || count > unheard_.size()) return;
    unheard_.erase(unheard_.begin(), unheard_.begin() + count);
    heard_ = offset;
    sent_ -= std::min<std::size_t>(sent_, count);
    retry_at_ = never;
    retries_ = 0;
  }

  /// Fills in the offset and the bytes of the next packet, if one is due. `jitter` is from 0 to 1.
  bool poll(Answer& packet, double jitter, Time now) {
    if (now >= retry_at_) {
      sent_ = 0;
      retry_at_ = never;
      retries_ = std::min(retries_ + 1, most_doublings);
    }
    if (sent_ > 0 && retry_at_ == never)
      retry_at_ = now + std::chrono::ceil<Duration>(first_retry * (1U << retries_) * (1 + jitter));
    if (!can_send()) return false;
    const auto first = unheard_.begin() + static_cast<std::ptrdiff_t>(sent_);
    const std::size_t size = std::min(Answer::max_bytes, unheard_.size() - sent_);
    packet.offset = heard_ + static_cast<std::uint32_t>(sent_);
    packet.bytes.assign(first, first + static_cast<std::ptrdiff_t>(size));
    sent_ += size;
    return true;
  }

  [[nodiscard]] Time deadline() const noexcept {
    return can_send() || (sent_ > 0 && retry_at_ == never) ? Time{} : retry_at_;
  }

 private:
  static constexpr std::size_t window = 16 * Answer::max_bytes;
  static constexpr Duration first_retry = std::chrono::milliseconds(10);
  static constexpr unsigned most_doublings = 3;

  [[nodiscard]] bool can_send() const noexcept { return sent_ < std::min(unheard_.size(), window); }

  std::deque<std::byte> unheard_;
  std::uint32_t heard_ = 0;  // The offset of the first of those.
  std::size_t sent_ = 0;     // How many of them are on their way.
  Time retry_at_ = never;
  unsigned retries_ = 0;
};

}  // namespace verbcast::detail
