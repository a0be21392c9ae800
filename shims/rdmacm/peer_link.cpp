#include "peer_link.hpp"

#include <netinet/tcp.h>
#include <poll.h>

#include <verbcast/datagram.hpp>

#include "base/codec.hpp"
#include "device.hpp"

namespace standin {
namespace {

struct LinkHead {
  static constexpr std::uint32_t our_magic = 0x56434331;  // "VCC1"

  std::uint32_t magic = our_magic;
  LinkFrame::Kind kind{};
  std::uint32_t qpn = 0;
  std::uint32_t value = 0;
  std::uint32_t size = 0;

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.magic, self.kind, self.qpn, self.value, self.size);
  }
};

Descriptor tcp_socket(const SocketAddress& address) {
  if (address.get()->sa_family == AF_IB) refuse("a connection to an AF_IB address");
  return opened(socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set_option(int fd, int level, int option, int value) noexcept {
  setsockopt(fd, level, option, &value, sizeof value);
}

// In the address's own family, as a socket of both gives IPv4 in the form of IPv6.
SocketAddress address_by(int (*ask)(int, sockaddr*, socklen_t*), int fd) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  if (ask(fd, reinterpret_cast<sockaddr*>(&storage), &size) != 0) fail(errno);
  const SocketAddress given(reinterpret_cast<sockaddr*>(&storage));
  SocketAddress address(given.ip(), given.scope());
  address.set_port(given.port());
  return address;
}

}  // namespace

Descriptor listen_on(const SocketAddress& address) {
  Descriptor listener = tcp_socket(address);
  set_option(listener.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.get(), address.get(), address.size()) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0)
    fail(errno);
  return listener;
}

PeerLink::PeerLink(Descriptor connected) : socket_(std::move(connected)) {
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
}

// A failure to connect shows later, as the end.
PeerLink::PeerLink(const SocketAddress& source, const SocketAddress& destination)
    : PeerLink(tcp_socket(destination)) {
  constexpr int attempts = 3;  // About 15 seconds.
  set_option(fd(), IPPROTO_TCP, TCP_SYNCNT, attempts);
  const SocketAddress from(source.ip(), source.scope());
  if (bind(fd(), from.get(), from.size()) != 0) fail(errno);
  std::ignore = connect(fd(), destination.get(), destination.size());
}

SocketAddress PeerLink::own_address() const { return address_by(getsockname, fd()); }
SocketAddress PeerLink::peer_address() const { return address_by(getpeername, fd()); }

bool PeerLink::send(const LinkFrame& frame) {
  const auto head =
      verbcast::detail::encode(LinkHead{LinkHead::our_magic, frame.kind, frame.qpn, frame.value,
                                        static_cast<std::uint32_t>(frame.bytes.size())});
  const std::string whole = std::string(verbcast::as_text(head)) + frame.bytes;
  const std::scoped_lock lock(send_order_);
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t sent = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return false;
    rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    if (pollfd room{fd(), POLLOUT, 0}; !rest.empty()) poll(&room, 1, -1);
  }
  return true;
}

std::optional<LinkFrame> PeerLink::receive() {
  constexpr std::size_t head_size = verbcast::detail::encoded_size(LinkHead{});
  constexpr std::size_t most_at_once = 65536;
  while (!ended_) {
    const auto head = verbcast::detail::decode<LinkHead>(verbcast::as_bytes(unread_));
    ended_ = head && (head->magic != LinkHead::our_magic || head->size > limits::message_bytes);
    const std::size_t wanted = head_size + (head ? head->size : 0);
    if (ended_) break;
    if (head && unread_.size() == wanted)
      return LinkFrame{head->kind, head->qpn, head->value,
                       std::exchange(unread_, {}).substr(head_size)};
    const std::size_t had = unread_.size();
    unread_.resize(std::min(wanted, had + most_at_once));
    const ssize_t got = recv(fd(), &unread_[had], unread_.size() - had, 0);
    const bool is_dry = got < 0 && errno == EAGAIN;
    unread_.resize(had + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    if (is_dry) break;
    ended_ = got <= 0;
  }
  return std::nullopt;
}

}  // namespace standin
