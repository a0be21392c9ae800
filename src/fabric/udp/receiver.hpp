// Reads batches of frames from any number of sockets.
#pragma once

#include <sys/socket.h>

#include <array>
#include <map>
#include <memory>
#include <span>

#include "base/socket_address.hpp"
#include "fabric/fabric.hpp"
#include "fabric/udp/frame_charge.hpp"
#include "runtime/poller.hpp"
#include "runtime/slot_pool.hpp"

namespace verbcast::detail {

class UdpReceiver {
 public:
  UdpReceiver(const FabricConfig& config, Counters& counters);

  /// Frames on `fd` must be for the queue pair `qpn`.
  void add(int fd, Qpn qpn);
  void remove(int fd) noexcept;

  std::size_t receive(std::span<Packet> packets, QKey qkey) noexcept;
  /// As Fabric::arm_receive().
  bool arm() noexcept;

  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }
  [[nodiscard]] SlotPool& pool() const noexcept { return *pool_; }
  [[nodiscard]] std::uint64_t overflow() const noexcept;
  /// The full frames that one socket holds, as they have been coming.
  [[nodiscard]] std::size_t capacity() const noexcept;

 private:
  /// How many UDP datagrams one call reads. Each may be many frames, coalesced by the kernel.
  static constexpr std::size_t bursts_per_call = 16;

  struct Buffer {
    SlotPool::Slot slot = 0;
    iovec data{};
    SocketAddress source;
    alignas(cmsghdr) std::array<std::byte, 96> control{};
  };
  /// What the frames of one burst share.
  struct Burst {
    IpAddress source;
    Gid group;
    std::size_t frame_size = 0;
  };

  [[nodiscard]] bool holds_frames() const noexcept { return !unread_.empty() || next_ < filled_; }
  bool refill() noexcept;
  bool read(std::size_t bursts) noexcept;
  bool is_time_to_weigh() noexcept;
  bool read_and_weigh() noexcept;
  void reset_buffer(std::size_t index) noexcept;
  void open_burst(std::size_t index) noexcept;
  bool accept(Bytes bytes, QKey qkey, Packet& packet) noexcept;

  unsigned interface_;
  std::uint16_t group_port_;
  Counters& counters_;
  FrameCharge charge_;
  bool weighs_;  // Only a protocol asks for the capacity.
  std::uint64_t reads_ = 0;
  std::uint64_t weighed_at_ = 0;
  std::shared_ptr<SlotPool> pool_;
  Poller poller_;
  std::map<int, Qpn> sockets_;
  std::uint64_t overflow_of_closed_ = 0;

  int busy_socket_ = -1;
  Qpn addressee_{};
  std::uint64_t streak_ = 0;  // The reads in a row that the same socket has had.
  unsigned reads_since_poll_ = 0;
  Time polled_at_{};

  std::array<Buffer, bursts_per_call> buffers_;
  std::array<mmsghdr, bursts_per_call> headers_{};
  std::size_t filled_ = 0;
  std::size_t next_ = 0;
  Burst burst_;
  Bytes unread_;
};

}  // namespace verbcast::detail
