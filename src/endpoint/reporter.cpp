#include "endpoint/reporter.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>

#include "base/random.hpp"

namespace verbcast::detail {
namespace {

constexpr std::size_t max_askers = 8;

std::uint64_t next_endpoint_number() noexcept {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

}  // namespace

Reporter::Reporter(Poller& chores)
    : number_(next_endpoint_number()), listener_("open a Unix socket", [] {
        return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
      }) {
  // Random, so that nobody can take the name first.
  const std::string name =
      fmt::format("verbcast/stat/1/{}/{:016x}", geteuid(), random_value<std::uint64_t>());
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  name.copy(&address.sun_path[1], name.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  if (bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size) < 0 ||
      listen(listener_.get(), max_askers) < 0) {
    throw errno_error("listen for verbcast stat");
  }
  // By edge: with no descriptor to spare, an asker that cannot be accepted must not make us spin.
  poller_.watch(listener_.get(), EPOLLIN | EPOLLET);
  chores.watch(fd());
}

void Reporter::progress() {
  std::array<epoll_event, max_askers + 1> events{};
  poller_.ready(events);
  try {
    for (std::size_t count = 0; count < 2 * max_askers; ++count) accept_one();
    poller_.rewatch(listener_.get(), EPOLLIN | EPOLLET);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody else is waiting
  }
  write();
}

void Reporter::accept_one() {
  Fd socket("accept a connection", [this] {
    return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  });
  ucred asker{};
  socklen_t size = sizeof asker;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &asker, &size) < 0 ||
      (asker.uid != geteuid() && asker.uid != 0)) {
    return;
  }
  if (askers_.size() == max_askers) askers_.pop_front();
  askers_.push_back({std::move(socket)});
  asked_ = true;
}

void Reporter::answer(const JsonObject& report) {
  const std::string line = report.text() + '\n';
  for (Asker& asker : askers_) {
    if (asker.unsent.empty()) asker.unsent = line;
  }
  asked_ = false;
  write();
}

void Reporter::write() {
  askers_.remove_if([this](Asker& asker) {
    if (asker.unsent.empty()) return false;
    const ssize_t sent =
        send(asker.socket.get(), asker.unsent.data(), asker.unsent.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return true;
    asker.unsent.erase(0, static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
    if (asker.unsent.empty()) return true;
    try {
      poller_.watch(asker.socket.get(), EPOLLOUT | EPOLLONESHOT);
      return false;
    } catch (const Error&) {
      return true;
    }
  });
}

}  // namespace verbcast::detail
