// What the kernel charges a socket's buffer for one full frame. That is up to the driver: frames
// that it has coalesced may cost little more than their bytes, and a lone one a whole page.
#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace verbcast::detail {

class FrameCharge {
 public:
  explicit FrameCharge(std::size_t mtu) noexcept : mtu_(mtu) { samples_.fill(usual()); }

  /// The most of late.
  [[nodiscard]] std::size_t bytes() const noexcept { return std::ranges::max(samples_); }
  [[nodiscard]] bool is_measured() const noexcept { return next_ >= samples_.size(); }
  [[nodiscard]] bool is_full_frame(const mmsghdr& burst) const noexcept {
    return burst.msg_len > mtu_ / 2;
  }

  /// `bursts` were all that the socket held, and it was charged `charged` for them.
  void weigh(std::span<const mmsghdr> bursts, std::size_t charged) noexcept {
    std::size_t frames = 0;
    for (const mmsghdr& each : bursts)
      frames += is_full_frame(each) ? (each.msg_len + mtu_ - 1) / mtu_ : 0;
    const auto small =
        std::ranges::count_if(bursts, [this](auto& each) { return !is_full_frame(each); });
    // Less than their bytes means that some have come since the charge was read.
    if (frames > 8 * static_cast<std::size_t>(small) && charged >= frames * mtu_ * 7 / 8)
      add(std::min(charged / frames, 4 * usual()));
  }
  /// The socket held too many bursts to read at once, so they are unlikely to be coalesced.
  void note_too_many() noexcept { add(std::max(bytes(), usual())); }

 private:
  /// A power of two that also holds the headroom and the skb_shared_info, and then the sk_buff.
  [[nodiscard]] std::size_t usual() const noexcept {
    constexpr std::size_t beside_the_frame = 448;
    constexpr std::size_t sk_buff_size = 256;
    return std::bit_ceil(mtu_ + beside_the_frame) + sk_buff_size;
  }
  void add(std::size_t sample) noexcept { samples_[next_++ % samples_.size()] = sample; }

  std::size_t mtu_;
  std::array<std::size_t, 8> samples_{};
  std::size_t next_ = 0;
};

}  // namespace verbcast::detail
