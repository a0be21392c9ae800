// Sends batches of frames from one socket, with as few system calls as the kernel allows.
#pragma once

#include <span>

#include "base/clock.hpp"
#include "base/socket_address.hpp"
#include "fabric/fabric.hpp"
#include "fabric/udp/frame.hpp"
#include "fabric/udp/icrc.hpp"
#include "runtime/fd.hpp"
#include "runtime/slot_pool.hpp"

namespace verbcast::detail {

/// The most that one frame can carry on a link of that MTU, after `prefix` bytes of our own.
PayloadLimits udp_limits(std::uint32_t mtu, bool ipv4, std::size_t prefix = 0) noexcept;

class UdpSender {
 public:
  struct Route {
    Flow flow;
    SocketAddress address;
    Qpn destination{};
    Bytes prefix{};  ///< Goes before each payload.
  };

  /// Its frames name `qpn` as their source, or else the QPN of its own socket's port, which is
  /// then the configuration's unicast port.
  UdpSender(const FabricConfig& config, const IpAddress& source, Counters& counters,
            std::optional<Qpn> qpn = {});

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  [[nodiscard]] const Peer& self() const noexcept { return self_; }
  [[nodiscard]] const SocketAddress& bound() const noexcept { return bound_; }
  [[nodiscard]] Route route_to(const IpAddress& address, std::uint16_t port,
                               Qpn qpn) const noexcept;

  SendResult send(const Route& route, QKey qkey, std::span<const Message> batch) noexcept;
  /// False from a send that met a full queue until there is room.
  bool has_room() noexcept;
  [[nodiscard]] std::size_t queued() const noexcept;
  /// As Fabric::is_closed().
  bool was_refused_by(const Peer& peer) noexcept;

 private:
  /// Frames in the staging buffer that one call can send: all of one size, but for the last.
  struct Run {
    std::size_t frames = 0;
    std::size_t frame_size = 0;
    std::size_t bytes = 0;
  };

  struct Refusal {
    Peer peer{};
    Time when{};
  };

  Run stage(const Route& route, QKey qkey, std::span<const Message> batch) noexcept;
  void seal(const Route& route, const Run& run) noexcept;
  int transmit(const Route& route, const Run& run) noexcept;
  void fit_device_queue(const Run& dropped) noexcept;
  void relax_fit() noexcept;
  /// False if there were none.
  bool take_errors() noexcept;

  Fd socket_;
  SocketAddress bound_;
  Peer self_;
  unsigned interface_;
  std::size_t max_segments_;
  std::size_t max_run_bytes_;
  std::size_t full_send_buffer_;
  Time fitted_until_ = never;
  Pages staging_;
  Counters& counters_;
  std::uint32_t psn_ = 0;
  bool blocked_ = false;
  std::array<Refusal, 16> refusals_{};
};

}  // namespace verbcast::detail
