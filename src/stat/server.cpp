#include "stat/server.hpp"

#include <sys/socket.h>

#include <atomic>

#include "base/abstract_address.hpp"
#include "base/random.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t max_clients = 8;

std::uint64_t next_endpoint_number() noexcept {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

}  // namespace

StatServer::StatServer(Poller& housekeeping)
    : number_(next_endpoint_number()), listener_("open a Unix socket", [] {
        return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
      }) {
  // The name is random, so that nobody can take it first.
  const AbstractAddress address(
      fmt::format("verbcast/stat/1/{}/{:016x}", geteuid(), random_value<std::uint64_t>()));
  if (bind(listener_.get(), address.get(), address.size()) < 0 ||
      listen(listener_.get(), max_clients) < 0) {
    throw errno_error("listen for verbcast stat");
  }
  // Edge-triggered: with no descriptor to spare, a client that cannot be accepted must not make us
  // spin.
  poller_.watch(listener_.get(), EPOLLIN | EPOLLET);
  housekeeping.watch(fd());
}

void StatServer::progress() {
  std::array<epoll_event, max_clients + 1> events{};
  poller_.ready(events);
  try {
    for (std::size_t count = 0; count < 2 * max_clients; ++count) accept_one();
    poller_.rewatch(listener_.get(), EPOLLIN | EPOLLET);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody else is waiting
  }
  write();
}

void StatServer::accept_one() {
  Fd socket("accept a connection", [this] {
    return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  });
  ucred client{};
  socklen_t size = sizeof client;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &client, &size) < 0 ||
      (client.uid != geteuid() && client.uid != 0)) {
    return;
  }
  if (clients_.size() == max_clients) clients_.pop_front();
  clients_.push_back({std::move(socket)});
  has_request_ = true;
}

void StatServer::answer(const EndpointSnapshot& snapshot) {
  const std::string line = to_json(snapshot, number_) + '\n';
  for (Client& client : clients_) {
    if (client.unsent.empty()) client.unsent = line;
  }
  has_request_ = false;
  write();
}

void StatServer::write() {
  clients_.remove_if([this](Client& client) {
    if (client.unsent.empty()) return false;
    const ssize_t sent =
        send(client.socket.get(), client.unsent.data(), client.unsent.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return true;
    client.unsent.erase(0, static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    if (client.unsent.empty()) return true;
    try {
      poller_.watch(client.socket.get(), EPOLLOUT | EPOLLONESHOT);
      return false;
    } catch (const Error&) {
      return true;
    }
  });
}

}  // namespace verbcast::detail
