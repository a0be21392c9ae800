#pragma once

#include <optional>
#include <string>

#include "stream/rounds.hpp"
#include "stream/wire/control.hpp"

namespace verbcast::detail {

/// Puts one receiver's answers together again. AnswerQueue is the other end.
class AnswerInbox {
 public:
  /// Takes the packet if it has the next bytes.
  void add(const Answer& packet) {
    const std::uint32_t known = heard_ - packet.offset;
    if (known >= packet.bytes.size() || bytes_.size() > max_answer_size + sizeof(std::uint32_t))
      return;
    const Bytes fresh = Bytes(packet.bytes).subspan(known);
    bytes_ += as_text(fresh);
    heard_ += static_cast<std::uint32_t>(fresh.size());
  }

  /// The oldest answer, once it is whole.
  std::optional<std::string> pop() {
    Bytes rest = as_bytes(bytes_);
    std::uint32_t length = 0;
    if (!decode_from(rest, length) || length > rest.size()) return std::nullopt;
    std::string answer(as_text(rest.first(length)));
    bytes_ = std::string(as_text(rest.subspan(length)));
    return answer;
  }

  [[nodiscard]] std::uint32_t heard() const noexcept { return heard_; }

 private:
  std::string bytes_;
  std::uint32_t heard_ = 0;
};

}  // namespace verbcast::detail
