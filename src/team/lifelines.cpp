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

/// Returns the port. With an `interface`, its packets keep to that.
std::uint16_t open_bound(std::optional<Fd>& socket, SocketAddress address, unsigned interface) {
  socket.emplace("open a TCP socket", [&] {
    return ::socket(address.get()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  });
  const int index = static_cast<int>(interface);
  setsockopt(socket->get(), SOL_SOCKET, SO_BINDTOIFINDEX, &index,
             sizeof index);  // Since Linux 5.7.
  if (const int on = 1; address.port() != 0)
    setsockopt(socket->get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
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
  std::optional<Fd> listener;
  const Contact own{address, open_bound(listener, any_port, 0),
                    open_bound(to_parent_, any_port, interface_)};
  add_listener(std::exchange(listener, std::nullopt));
  open_bound(listener, {address, own.port_for_children, interface_}, interface_);
  add_listener(std::move(listener));
  return own;
} catch (const Error& error) {
  log_line(LogLevel::info, "this rank's death would go unnoticed: {}", error.what());
  listeners_.clear();
  to_parent_.reset();
  return {};
}

// The option is set only now, so that the kernel has chosen a port that nobody else has.
void Lifelines::add_listener(std::optional<Fd> socket) {
  const int on = 1;
  if (!socket || setsockopt(socket->get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) < 0 ||
      listen(socket->get(), SOMAXCONN) < 0)
    throw errno_error("listen for TCP");
  listeners_.push_back(*std::move(socket));
}

void Lifelines::connect(RankInfo self, std::span<const Contact> contacts) {
  if (!to_parent_) return;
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
  if (awaited_children_.empty()) listeners_.clear();
  for (const Fd& each : listeners_) poller_.watch(each.get());
}

void Lifelines::watch(Fd socket, std::size_t rank, bool established) {
  const int fd = socket.get();
  keep_alive(fd);
  poller_.watch(fd);
  lines_.emplace(fd, Line{std::move(socket), rank, established});
}

void Lifelines::accept_child(int listener) try {
  if (listeners_.empty()) return;
  SocketAddress from;
  socklen_t size = from.size();
  Fd socket("accept a lifeline",
            [&] { return accept4(listener, from.get(), &size, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  if (const auto child = awaited_children_.extract({from.address(), from.port()})) {
    say(socket.get(), greeting);
    watch(std::move(socket), child.mapped(), true);
  }
  if (awaited_children_.empty()) listeners_.clear();
} catch (const Error& error) {
  // With no descriptor to spare, the listener would stay readable for ever.
  if (error.status() == Status::no_resources) listeners_.clear();
}

void Lifelines::poll(const OnBreak& on_break) {
  std::array<epoll_event, 64> events{};
  for (const epoll_event& event : poller_.ready(events)) {
    const auto found = lines_.find(event.data.fd);
    if (found == lines_.end()) {
      accept_child(event.data.fd);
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
