#include "engine.hpp"

#include <sys/epoll.h>

#include <array>
#include <chrono>
#include <csignal>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <thread>

#include "boundary.hpp"

namespace standin {

class Engine {
 public:
  void add(int fd, std::weak_ptr<Served> client) {
    const std::scoped_lock lock(mutex_);
    if (!started_) start();
    clients_[fd] = std::move(client);
    if (!control(EPOLL_CTL_ADD, fd)) fail(errno);
  }

  void renew(int fd) noexcept { control(EPOLL_CTL_MOD, fd); }

  void remove(int fd) noexcept {
    const std::scoped_lock lock(mutex_);
    control(EPOLL_CTL_DEL, fd);
    clients_.erase(fd);
  }

 private:
  using Clients = std::set<std::weak_ptr<Served>, std::owner_less<>>;
  static constexpr std::chrono::milliseconds soon{1};

  bool control(int operation, int fd) noexcept {
    epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.fd = fd}};
    return epoll_ctl(poller_.get(), operation, fd, &event) == 0;
  }

  // A thread starts with its maker's mask, and the program's signals are not for this one.
  void start() {
    struct AllBlocked {
      sigset_t before{};
      AllBlocked() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
      }
      ~AllBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    } const signals;
    std::thread([this] { run(); }).detach();
    started_ = true;
  }

  [[noreturn]] void run() {
    pthread_setname_np(pthread_self(), "verbcast-rdma");
    std::array<epoll_event, 16> ready{};
    auto next_round = std::chrono::steady_clock::now();
    while (true) {
      const int timeout = postponed_.empty() ? -1 : static_cast<int>(soon.count());
      const int count = std::max(epoll_wait(poller_.get(), ready.data(), ready.size(), timeout), 0);
      if (const auto now = std::chrono::steady_clock::now(); now >= next_round) {
        next_round = now + soon;
        for (const auto& client : std::exchange(postponed_, {})) visit(client);
      }
      for (const epoll_event& event : std::span(ready.begin(), ready.begin() + count))
        visit(client_of(event.data.fd));
    }
  }

  std::weak_ptr<Served> client_of(int fd) {
    const std::scoped_lock lock(mutex_);
    const auto found = clients_.find(fd);
    return found == clients_.end() ? std::weak_ptr<Served>() : found->second;
  }

  void visit(const std::weak_ptr<Served>& client) {
    const std::shared_ptr<Served> alive = client.lock();
    if (!alive) return;
    auto again = Served::Again::soon;  // So that a failure is tried again.
    zero_or_errno([&] { again = alive->serve(); });
    if (again == Served::Again::soon) postponed_.insert(client);
  }

  Descriptor poller_ = opened(epoll_create1(EPOLL_CLOEXEC));
  std::mutex mutex_;
  std::map<int, std::weak_ptr<Served>> clients_;
  bool started_ = false;
  Clients postponed_;  // Used only by the engine's thread.
};

Watch::Watch(int fd, std::weak_ptr<Served> client) : engine_(per_process<Engine>()), fd_(fd) {
  engine_.add(fd, std::move(client));
}

Watch::~Watch() { engine_.remove(fd_); }

void Watch::renew() const noexcept { engine_.renew(fd_); }

}  // namespace standin
