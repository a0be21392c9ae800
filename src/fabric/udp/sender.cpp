#include "fabric/udp/sender.hpp"

#include <linux/sockios.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "fabric/udp/sockets.hpp"

namespace verbcast::detail {
namespace {

constexpr std::uint32_t max_ip_packet = 65535;
constexpr std::uint32_t ipv4_and_udp_headers = 28;
constexpr std::uint32_t ipv6_and_udp_headers = 48;
constexpr std::size_t longest_run = max_ip_packet - ipv6_and_udp_headers;
// A queue that is too short for good then costs one run in this time.
constexpr Duration fit_lifetime = std::chrono::seconds(1);
constexpr std::size_t older_kernels_max_segments = 64;

bool can_segment(int fd) noexcept {
  int size = 0;
  socklen_t length = sizeof size;
  return getsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, &length) == 0;
}

ssize_t send_segments(int fd, SocketAddress to, std::span<std::byte> bytes,
                      std::size_t segment_size) noexcept {
  const auto size = static_cast<std::uint16_t>(segment_size);
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof size)> control{};
  auto* const option = reinterpret_cast<cmsghdr*>(control.data());
  option->cmsg_level = SOL_UDP;
  option->cmsg_type = UDP_SEGMENT;
  option->cmsg_len = CMSG_LEN(sizeof size);
  std::memcpy(CMSG_DATA(option), &size, sizeof size);

  iovec data{bytes.data(), bytes.size()};
  msghdr header{};
  header.msg_name = to.get();
  header.msg_namelen = to.size();
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  return sendmsg(fd, &header, 0);
}

int queued_bytes(int fd) noexcept {
  int queued = 0;
  return ioctl(fd, SIOCOUTQ, &queued) < 0 ? 0 : queued;
}

void set_send_buffer(int fd, std::size_t bytes) noexcept {
  const auto half = static_cast<int>(bytes / 2);  // The kernel doubles it.
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &half, sizeof half);
}

SocketAddress address_of(int fd) {
  SocketAddress address;
  socklen_t size = address.size();
  if (getsockname(fd, address.get(), &size) < 0) throw errno_error("read a socket's port");
  return address;
}

}  // namespace

PayloadLimits udp_limits(std::uint32_t mtu, bool ipv4, std::size_t prefix) noexcept {
  const std::uint32_t packet = std::min(mtu, max_ip_packet) & ~3U;
  const auto overhead = static_cast<std::uint32_t>(
      (ipv4 ? ipv4_and_udp_headers : ipv6_and_udp_headers) + frame::overhead + prefix);
  if (packet < overhead + frame::immediate_size) return {};
  return {packet - overhead, static_cast<std::uint32_t>(packet - overhead - frame::immediate_size)};
}

UdpSender::UdpSender(const FabricConfig& config, const IpAddress& source, Counters& counters,
                     std::optional<Qpn> qpn)
    : socket_(open_own_socket(config, source, qpn ? 0 : config.unicast_port)),
      bound_(address_of(fd())),
      self_{bound_.address().gid, qpn.value_or(qpn_of_port(bound_.port()))},
      interface_(config.interface.index),
      max_segments_(config.udp_offload && can_segment(fd()) ? Icrc::max_segments : 1),
      max_run_bytes_(longest_run),
      full_send_buffer_(send_buffer_of(fd())),
      staging_(max_ip_packet),
      counters_(counters) {}

UdpSender::Route UdpSender::route_to(const IpAddress& address, std::uint16_t port,
                                     Qpn qpn) const noexcept {
  return {.flow = {IpAddress{self_.gid}, address, bound_.port(), port},
          .address = {address, port, interface_},
          .destination = qpn};
}

SendResult UdpSender::send(const Route& route, QKey qkey, std::span<const Message> batch) noexcept {
  if (fitted_until_ != never && Clock::now() >= fitted_until_) [[unlikely]]
    relax_fit();
  std::size_t segments = max_segments_;
  std::size_t sent = 0;
  while (sent < batch.size()) {
    const Run run =
        stage(route, qkey, batch.subspan(sent, std::min(segments, batch.size() - sent)));
    seal(route, run);
    const int error = transmit(route, run);
    if (error == 0 || error == ENOBUFS) {
      // A queue further down dropped the packet, but only after this host's members got it, so it
      // is not sent again.
      if (error == ENOBUFS) {
        counters_.dropped_unsent += run.frames;
        fit_device_queue(run);
      }
      max_segments_ = segments;
      psn_ += static_cast<std::uint32_t>(run.frames);
      sent += run.frames;
    } else if (error == EAGAIN) {
      blocked_ = true;
      return {sent, Status::queue_full};
    } else if ((error == EINVAL || error == EIO) && run.frames > 1) {
      // This kernel takes fewer segments, or this device none. If fewer work, we stay with that.
      segments = run.frames > older_kernels_max_segments ? older_kernels_max_segments : 1;
    } else {
      return {.sent = sent, .status = status_of_errno(error), .system_error = error};
    }
  }
  return {sent};
}

UdpSender::Run UdpSender::stage(const Route& route, QKey qkey,
                                std::span<const Message> batch) noexcept {
  const frame::Addressing addressing{route.destination, self_.qpn, qkey};
  std::byte* const out = staging_.bytes().data();
  Run run;
  for (const Message& message : batch) {
    const std::size_t size =
        frame::size_for(route.prefix.size() + message.size(), message.immediate.has_value());
    if (run.frames == 0) {
      run.frame_size = size;
    } else if (size > run.frame_size || run.bytes + size > max_run_bytes_) {
      break;
    }
    frame::write(out + run.bytes, addressing, psn_ + static_cast<std::uint32_t>(run.frames),
                 route.prefix, message);
    run.bytes += size;
    ++run.frames;
    if (size < run.frame_size) break;
  }
  return run;
}

// A pass of its own: summing each frame as it is written would wait for its stores to retire.
void UdpSender::seal(const Route& route, const Run& run) noexcept {
  std::span<std::byte> rest = staging_.bytes().first(run.bytes);
  Icrc icrc(route.flow, run.frame_size);
  std::size_t segment = 0;
  for (; rest.size() >= run.frame_size; rest = rest.subspan(run.frame_size)) {
    icrc.seal(rest.first(run.frame_size), segment++);
  }
  if (!rest.empty()) Icrc(route.flow, rest.size()).seal(rest, segment);
}

int UdpSender::transmit(const Route& route, const Run& run) noexcept {
  const std::span<std::byte> bytes = staging_.bytes().first(run.bytes);
  // The error may be an old one: an ICMP answer to a reply, whose peer had gone.
  constexpr int attempts = 8;
  int error = 0;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const ssize_t sent = run.frames > 1 ? send_segments(fd(), route.address, bytes, run.frame_size)
                                        : sendto(fd(), bytes.data(), bytes.size(), 0,
                                                 route.address.get(), route.address.size());
    if (sent >= 0) return 0;
    error = errno;
    if (error == EAGAIN || error == ENOBUFS || !take_errors()) break;
  }
  return error;
}

// The device's queue is shorter than our socket's, or than one run. For a while the socket fills
// first, and says so.
void UdpSender::fit_device_queue(const Run& dropped) noexcept {
  constexpr std::size_t least = 2048;
  fitted_until_ = Clock::now() + fit_lifetime;
  const std::size_t waiting = queued();
  max_run_bytes_ =
      std::clamp(waiting < dropped.bytes ? dropped.bytes / 2 : waiting / 8, least, max_run_bytes_);
  // A quarter, since the kernel lets one run overshoot.
  if (waiting >= 8 * least) set_send_buffer(fd(), waiting / 4);
}

// Another program's traffic may have filled the queue, so the limits double until they are gone.
void UdpSender::relax_fit() noexcept {
  max_run_bytes_ = std::min(2 * max_run_bytes_, longest_run);
  const std::size_t buffer = std::min(2 * send_buffer_of(fd()), full_send_buffer_);
  set_send_buffer(fd(), buffer);
  const bool is_gone = max_run_bytes_ == longest_run && send_buffer_of(fd()) >= full_send_buffer_;
  fitted_until_ = is_gone ? never : Clock::now() + fit_lifetime;
}

bool UdpSender::take_errors() noexcept {
  return clear_errors(fd(), [this](const SocketAddress& closed) {
    const Peer peer{closed.address().gid, qpn_of_port(closed.port())};
    const auto known = std::ranges::find(refusals_, peer, &Refusal::peer);
    *(known != refusals_.end()
          ? known
          : std::ranges::min_element(refusals_, {}, &Refusal::when)) = {peer, Clock::now()};
  });
}

bool UdpSender::was_refused_by(const Peer& peer) noexcept {
  take_errors();
  const auto known = std::ranges::find(refusals_, peer, &Refusal::peer);
  // A host sends about one such answer a second.
  return known != refusals_.end() && Clock::now() - known->when < std::chrono::seconds(2);
}

bool UdpSender::has_room() noexcept {
  pollfd writable{fd(), POLLOUT, 0};
  if (blocked_ && poll(&writable, 1, 0) > 0) {
    if ((writable.revents & POLLERR) != 0) take_errors();
    blocked_ = (writable.revents & POLLOUT) == 0;
  }
  return !blocked_;
}

std::size_t UdpSender::queued() const noexcept {
  return static_cast<std::size_t>(queued_bytes(fd()));
}

}  // namespace verbcast::detail
