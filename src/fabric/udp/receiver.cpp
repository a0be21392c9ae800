#include "fabric/udp/receiver.hpp"

#include <netinet/udp.h>

#include <algorithm>

#include "base/mgid.hpp"
#include "fabric/udp/frame.hpp"
#include "fabric/udp/icrc.hpp"
#include "fabric/udp/sockets.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t max_burst_size = 65536;
constexpr std::uint32_t jumbo_mtu = 9216;
constexpr unsigned turns_per_socket = 16;
// While one socket has all the traffic, a program that spins looks at the others only this often.
constexpr std::uint64_t long_streak = 8;
constexpr Duration spin_interval = std::chrono::microseconds(50);

/// What the kernel says beside a burst.
struct Ancillary {
  IpAddress destination;
  std::optional<unsigned> interface;  // IPv6 only: its memberships ignore the interface.
  std::size_t frame_size = 0;
};

Ancillary read_ancillary(msghdr& header) noexcept {
  Ancillary result;
  for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) {
    if (each->cmsg_level == IPPROTO_IP && each->cmsg_type == IP_ORIGDSTADDR) {
      result.destination =
          IpAddress::from_ipv4(ntohl(load<sockaddr_in>(CMSG_DATA(each)).sin_addr.s_addr));
    } else if (each->cmsg_level == IPPROTO_IPV6 && each->cmsg_type == IPV6_PKTINFO) {
      const auto info = load<in6_pktinfo>(CMSG_DATA(each));
      result.destination = std::bit_cast<IpAddress>(info.ipi6_addr);
      result.interface = info.ipi6_ifindex;
    } else if (each->cmsg_level == SOL_UDP && each->cmsg_type == UDP_GRO) {
      result.frame_size = load<unsigned>(CMSG_DATA(each));
    }
  }
  return result;
}

}  // namespace

UdpReceiver::UdpReceiver(const FabricConfig& config, Counters& counters)
    : interface_(config.interface.index),
      group_port_(config.udp_port),
      counters_(counters),
      charge_(std::min(config.interface.mtu, jumbo_mtu)),
      weighs_(config.own_protocol),
      pool_(std::make_shared<SlotPool>(max_burst_size, bursts_per_call + config.retainable,
                                       config.retainable)) {
  for (std::size_t i = 0; i < bursts_per_call; ++i) reset_buffer(i);
}

void UdpReceiver::add(int fd, Qpn qpn) {
  poller_.watch(fd);
  sockets_.emplace(fd, qpn);
}

void UdpReceiver::remove(int fd) noexcept {
  overflow_of_closed_ += overflow_of(fd);
  poller_.forget(fd);
  sockets_.erase(fd);
  if (fd == busy_socket_) busy_socket_ = -1;
}

std::uint64_t UdpReceiver::overflow() const noexcept {
  std::uint64_t total = overflow_of_closed_;
  for (const auto& [fd, qpn] : sockets_) total += overflow_of(fd);
  return total;
}

std::size_t UdpReceiver::capacity() const noexcept {
  if (sockets_.empty()) return 0;
  return std::max<std::size_t>(receive_buffer_of(sockets_.begin()->first) / charge_.bytes(), 1);
}

std::size_t UdpReceiver::receive(std::span<Packet> packets, QKey qkey) noexcept {
  if (!holds_frames() && !refill()) return 0;
  std::size_t count = 0;
  while (count < packets.size() && holds_frames()) {
    if (unread_.empty()) {
      open_burst(next_++);
      continue;
    }
    const Bytes frame = unread_.first(std::min(burst_.frame_size, unread_.size()));
    unread_ = unread_.subspan(frame.size());
    if (accept(frame, qkey, packets[count])) ++count;
  }
  return count;
}

bool UdpReceiver::arm() noexcept {
  polled_at_ = {};
  return !holds_frames();
}

// The socket that had something last is tried first. A level-triggered epoll names its ready
// sockets in turn, so none can starve the others.
bool UdpReceiver::refill() noexcept {
  // After silence, a second datagram is unlikely, and asking for one would delay the first.
  // Long bursts are read two by two, or they would push each other out of the cache.
  const std::size_t wanted =
      filled_ == 0 ? 1
                   : std::clamp<std::size_t>(2 * max_burst_size / (headers_[0].msg_len + 1), 1,
                                             bursts_per_call);
  for (std::size_t i = 0; i < filled_; ++i) {
    pool_->give_back(buffers_[i].slot);
    reset_buffer(i);
  }
  const bool was_empty = filled_ == 0;
  filled_ = next_ = 0;
  const bool has_turn = busy_socket_ >= 0 && reads_since_poll_ < turns_per_socket;
  if (has_turn && (was_empty && is_time_to_weigh() ? read_and_weigh() : read(wanted))) return true;

  const Time now = Clock::now();
  if (has_turn && streak_ >= long_streak && now - polled_at_ < spin_interval) return false;
  polled_at_ = now;
  reads_since_poll_ = 0;
  epoll_event event{};
  if (poller_.ready({&event, 1}).empty()) return false;
  if (event.data.fd != busy_socket_) streak_ = 0;
  busy_socket_ = event.data.fd;
  addressee_ = sockets_.find(busy_socket_)->second;
  if ((event.events & EPOLLERR) != 0) clear_errors(busy_socket_);
  return read(wanted);
}

bool UdpReceiver::read(std::size_t bursts) noexcept {
  const int count =
      recvmmsg(busy_socket_, headers_.data(), static_cast<unsigned>(bursts), 0, nullptr);
  if (count <= 0) return false;
  filled_ = static_cast<std::size_t>(count);
  ++reads_;
  ++streak_;
  ++reads_since_poll_;
  return true;
}

bool UdpReceiver::is_time_to_weigh() noexcept {
  const std::uint64_t reads_per_weighing = charge_.is_measured() ? 32 : 1;
  if (!weighs_ || reads_ < weighed_at_ + reads_per_weighing || !charge_.is_full_frame(headers_[0]))
    return false;
  weighed_at_ = reads_;
  return true;
}

// The kernel gives a socket's memory back in large steps, so only an emptied one shows its charge.
bool UdpReceiver::read_and_weigh() noexcept {
  const std::size_t charged = received_memory_of(busy_socket_);
  if (!read(bursts_per_call)) return false;
  filled_ < bursts_per_call ? charge_.weigh(std::span(headers_).first(filled_), charged)
                            : charge_.note_too_many();
  return true;
}

void UdpReceiver::reset_buffer(std::size_t index) noexcept {
  Buffer& buffer = buffers_[index];
  // The pool has one slot for each buffer besides those that may be on lease.
  buffer.slot = pool_->take().value_or(0);
  buffer.data = {(*pool_)[buffer.slot].data(), max_burst_size};
  msghdr& header = headers_[index].msg_hdr;
  header.msg_name = buffer.source.get();
  header.msg_namelen = sizeof(sockaddr_in6);
  header.msg_iov = &buffer.data;
  header.msg_iovlen = 1;
  header.msg_control = buffer.control.data();
  header.msg_controllen = buffer.control.size();
}

void UdpReceiver::open_burst(std::size_t index) noexcept {
  msghdr& header = headers_[index].msg_hdr;
  const Buffer& buffer = buffers_[index];
  const Bytes bytes = (*pool_)[buffer.slot].first(headers_[index].msg_len);
  const Ancillary ancillary = read_ancillary(header);
  const IpAddress source = buffer.source.address();
  const bool multicast = ancillary.destination.is_multicast();
  const bool coalesced = ancillary.frame_size != 0;

  // The kernel coalesces only what has a UDP checksum, so only a lone frame may have had none.
  const auto icrc_is_wrong = [&] {
    const auto port = multicast ? group_port_ : static_cast<std::uint16_t>(addressee_);
    const Flow flow{source, ancillary.destination, buffer.source.port(), port};
    return !coalesced && !source.is_ipv4() && !Icrc(flow, bytes.size()).verify(bytes);
  };
  if ((header.msg_flags & MSG_TRUNC) != 0) {
    ++counters_.dropped_too_large;
  } else if (multicast != (addressee_ == multicast_qpn) ||
             (multicast && ancillary.interface.value_or(interface_) != interface_)) {
    ++counters_.dropped_foreign;
  } else if (bytes.size() < frame::overhead || icrc_is_wrong()) {
    ++counters_.dropped_malformed;
  } else {
    burst_ = {source, multicast ? ancillary.destination.gid : Gid{},
              coalesced ? ancillary.frame_size : bytes.size()};
    unread_ = bytes;
  }
}

inline bool UdpReceiver::accept(Bytes bytes, QKey qkey, Packet& packet) noexcept {
  const frame::View view(bytes);
  if (const frame::Verdict verdict = view.verdict(); verdict != frame::Verdict::datagram)
      [[unlikely]] {
    ++(verdict == frame::Verdict::malformed ? counters_.dropped_malformed
                                            : counters_.dropped_foreign);
    return false;
  }
  const frame::Addressing addressing = view.addressing();
  if (addressing.destination != addressee_) [[unlikely]] {
    ++counters_.dropped_foreign;
  } else if (!same_partition(addressing.pkey, default_pkey)) [[unlikely]] {
    ++counters_.dropped_wrong_pkey;
  } else if (addressing.qkey != qkey) [[unlikely]] {
    ++counters_.dropped_wrong_qkey;
  } else {
    // Field by field: a temporary would be stored in small pieces and loaded in large ones.
    packet.group = burst_.group;
    packet.source.gid = burst_.source.gid;
    packet.source.qpn = addressing.source;
    packet.source.lid = 0;
    packet.payload = view.payload();
    packet.immediate.reset();
    if (view.has_immediate()) packet.immediate.emplace(view.immediate());
    return true;
  }
  return false;
}

}  // namespace verbcast::detail
