#include "team/lifelines.hpp"

#include <netinet/tcp.h>

#include <array>

#include "base/socket_address.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

// All that is ever sent.
constexpr char greeting = 'h';
constexpr char goodbye = 'b';

void say(int socket, char word) noexcept { send(socket, &word, 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

/// A host counts as gone after a minute, which outlasts a switch's restart.
void keep_alive(int socket) noexcept {
  constexpr std::array<std::array<int, 3>, 4> options{{{SOL_SOCKET, SO_KEEPALIVE, 1},
                                                       {IPPROTO_TCP, TCP_KEEPIDLE, 10},
                                                       {IPPROTO_TCP, TCP_KEEPINTVL, 2},
                                                       {IPPROTO_TCP, TCP_KEEPCNT, 30}}};
  for (const auto& [level, name, value] : options)
    setsockopt(socket, level, name, &value, sizeof value);
}

/// Returns the port.
std::uint16_t open_bound(std::optional<Fd>& socket, SocketAddress address) {
  socket.emplace("open a TCP socket", [&] {
    return ::socket(address.get()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  socklen_t size = address.size();
  if (bind(socket->get(), address.get(), size) < 0 ||
      getsockname(socket->get(), address.get(), &size) < 0)
    throw errno_error("bind a TCP socket");
  return address.port();
}

}  // namespace

Lifelines::~Lifelines() {
  for (const auto& [fd, line] : lines_) {
    // Unread data would turn the close into a reset, which could cost the goodbye.
    char unread = 0;
    recv(line.socket.get(), &unread, 1, MSG_DONTWAIT);
    say(line.socket.get(), goodbye);
  }
}

Lifelines::Contact Lifelines::open(const Interface& interface) try {
  if (interface.addresses.empty()) return {};
  const auto is_ipv4 = [](const Prefix& each) { return each.address.is_ipv4(); };
  const IpAddress address = std::ranges::max(interface.addresses, {}, is_ipv4).address;
  interface_ = interface.index;
  const SocketAddress any_port(address, 0, interface_);
  const Contact own{address, open_bound(listener_, any_port), open_bound(to_parent_, any_port)};
  if (listener_ && listen(listener_->get(), SOMAXCONN) < 0) throw errno_error("listen for TCP");
  return own;
} catch (const Error& error) {
  log_line(LogLevel::info, "this rank's death would go unnoticed: {}", error.what());
  listener_.reset();
  to_parent_.reset();
  return {};
}

void Lifelines::connect(RankInfo self, std::span<const Contact> contacts) {
  if (!listener_ || !to_parent_) return;
  for (const std::size_t rank : self.neighbours_of(self.rank)) {
    const Contact& contact = contacts[rank];
    if (contact.port_for_children == 0) continue;
    if (rank > self.rank) {
      awaited_children_[{contact.address, contact.port_to_parent}] = rank;
      continue;
    }
    const SocketAddress parent(contact.address, contact.port_for_children, interface_);
    if (::connect(to_parent_->get(), parent.get(), parent.size()) == 0 || errno == EINPROGRESS)
      watch(std::move(*to_parent_), rank, false);
  }
  to_parent_.reset();
  awaited_children_.empty() ? listener_.reset() : poller_.watch(listener_->get());
}

void Lifelines::watch(Fd socket, std::size_t rank, bool established) {
  const int fd = socket.get();
  keep_alive(fd);
  poller_.watch(fd);
  lines_.emplace(fd, Line{std::move(socket), rank, established});
}

void Lifelines::accept_children() try {
  if (!listener_) return;
  SocketAddress from;
  socklen_t size = from.size();
  Fd socket("accept a lifeline", [&] {
    return accept4(listener_->get(), from.get(), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  });
  if (const auto child = awaited_children_.extract({from.address(), from.port()})) {
    say(socket.get(), greeting);
    watch(std::move(socket), child.mapped(), true);
  }
  if (awaited_children_.empty()) listener_.reset();
} catch (const Error& error) {
  // With no descriptor to spare, the listener would stay readable for ever.
  if (error.status() == Status::no_resources) listener_.reset();
}

void Lifelines::poll(const OnBreak& on_break) {
  std::array<epoll_event, 64> events{};
  for (const epoll_event& event : poller_.ready(events)) {
    const auto found = lines_.find(event.data.fd);
    if (found == lines_.end()) {
      accept_children();
      continue;
    }
    Line& line = found->second;
    char word = 0;
    const ssize_t got = recv(line.socket.get(), &word, 1, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (word == greeting) {
      line.established = true;
      continue;
    }
    if (line.established) on_break(line.rank, word == goodbye);
    poller_.forget(line.socket.get());
    lines_.erase(found);
  }
}

}  // namespace verbcast::detail
