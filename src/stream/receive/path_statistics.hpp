// What a receiver has heard of one stream, and what it has missed.
#pragma once

#include <cmath>
#include <utility>

#include "stream/wire/control.hpp"

namespace verbcast::detail {

class PathStatistics {
 public:
  void note_packet(std::uint32_t serial) noexcept {
    if (heard_++ == 0) [[unlikely]]
      tallied_serial_ = serial - 1;
    serial_ = serial;
  }
  /// So many more, after note_packet(). `serial` is that of the last.
  void note_packets(std::uint32_t serial, std::uint32_t count) noexcept {
    heard_ += count;
    serial_ = serial;
  }
  void note_repair() noexcept { ++repairs_; }

  /// Brings lost() and loss_score() up to date.
  void tally() noexcept {
    // Long enough to tell 1% of loss from 2%, and to remember one cycle of a TCP flow beside us.
    constexpr double packets_remembered = 4096;
    if (!precedes(tallied_serial_, serial_)) return;
    const std::uint32_t sent = serial_ - std::exchange(tallied_serial_, serial_);
    const std::uint32_t lost =
        sent - std::min(sent, heard_ - std::exchange(tallied_heard_, heard_));
    lost_ += lost;
    if (recent_losses_ > 0) recent_losses_ *= std::exp(-(sent / packets_remembered));
    recent_losses_ += lost;
  }

  [[nodiscard]] std::uint32_t serial() const noexcept { return serial_; }
  [[nodiscard]] std::uint32_t heard() const noexcept { return heard_; }
  [[nodiscard]] std::uint32_t lost() const noexcept { return lost_; }
  [[nodiscard]] std::uint32_t repairs() const noexcept { return repairs_; }
  /// As in Report.
  [[nodiscard]] std::uint16_t loss_score() const noexcept {
    return static_cast<std::uint16_t>(std::min(recent_losses_ * Report::one_loss, 65535.0));
  }

 private:
  std::uint32_t serial_ = static_cast<std::uint32_t>(first_serial - 1);  // Of the last packet.
  std::uint32_t heard_ = 0;
  std::uint32_t lost_ = 0;
  std::uint32_t repairs_ = 0;
  std::uint32_t tallied_serial_ = serial_;
  std::uint32_t tallied_heard_ = 0;
  double recent_losses_ = 0;
};

}  // namespace verbcast::detail
