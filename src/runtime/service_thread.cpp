#include "runtime/service_thread.hpp"

#include <pthread.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <thread>

#include <verbcast/options.hpp>

#include "base/environment.hpp"
#include "runtime/poller.hpp"
#include "runtime/signals.hpp"

namespace verbcast::detail {

class ServiceThread {
 public:
  ServiceThread() {
    poller_.watch(stop_.fd());
    try {
      const SignalsBlocked for_the_thread;
      thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& failure) {
      throw errno_error("start the service thread (manual progress needs none)",
                        failure.code().value());
    }
    pthread_setname_np(thread_.native_handle(), "verbcast");
  }
  ServiceThread(const ServiceThread&) = delete;
  ServiceThread& operator=(const ServiceThread&) = delete;

  ~ServiceThread() {
    stop_.set(true);
    thread_.join();
  }

  /// Throws Error.
  void pin(unsigned cpu) {
    cpu_set_t only{};
    CPU_SET(cpu, &only);
    if (pthread_setaffinity_np(thread_.native_handle(), sizeof only, &only) == 0) return;
    throw make_error(Status::invalid_argument,
                     "cannot pin the service thread to CPU {}: it does not exist, is offline, or "
                     "is outside this process's cpuset",
                     cpu);
  }

  void add(Service& service) {
    const std::scoped_lock lock(mutex_);
    for (const int fd : service.fds_) {
      poller_.watch(fd, once);
      services_[fd] = {&service};
    }
  }

  void listen(int fd, bool wanted) noexcept {
    const std::scoped_lock lock(mutex_);
    if (const auto found = services_.find(fd); found != services_.end())
      found->second.wanted = wanted;
    poller_.rewatch(fd, wanted ? once : EPOLLONESHOT);
  }

  /// Returns whether any service is left.
  bool remove(const Service& service) noexcept {
    std::unique_lock lock(mutex_);
    for (const int fd : service.fds_) poller_.forget(fd);
    served_.wait(lock, [&] { return serving_ != &service; });
    for (const int fd : service.fds_) services_.erase(fd);
    return !services_.empty();
  }

 private:
  // One shot, so that a service that cannot work now does not make us spin.
  static constexpr std::uint32_t once = EPOLLIN | EPOLLONESHOT;

  struct Watch {
    Service* service = nullptr;
    bool wanted = true;
  };

  // The descriptor may be closed by now.
  void watch_again(int fd) noexcept {
    const auto found = services_.find(fd);
    if (found != services_.end() && found->second.wanted) poller_.rewatch(fd, once);
  }

  void run() {
    std::array<epoll_event, 16> events{};
    std::pmr::unsynchronized_pool_resource nodes;  // So that a retry allocates nothing.
    std::pmr::multimap<Time, int> postponed(&nodes);
    while (true) {
      const auto ready =
          poller_.ready(events, postponed.empty() ? -1 : ms_until(postponed.begin()->first));
      const auto no_fork = hold_off_fork_to_serve();
      std::unique_lock lock(mutex_);
      const Time now = Clock::now();
      while (!postponed.empty() && postponed.begin()->first <= now) {
        watch_again(postponed.begin()->second);
        postponed.erase(postponed.begin());
      }
      for (const epoll_event& event : ready) {
        const int fd = event.data.fd;
        if (fd == stop_.fd()) return;
        const auto watch = services_.find(fd);
        if (watch == services_.end()) continue;
        const Service& service = *watch->second.service;
        if (serve(service, lock)) {
          watch_again(fd);
        } else {
          postponed.emplace(now + service.retry_, fd);
        }
      }
    }
  }

  static int ms_until(Time time) noexcept {
    const Duration left = std::max(time - Clock::now(), Duration::zero());
    return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
  }

  // Without the lock: a stream's service takes its endpoint's, under which a join adds a service.
  bool serve(const Service& service, std::unique_lock<std::mutex>& lock) {
    serving_ = &service;
    lock.unlock();
    const bool worked = service.serve_();
    lock.lock();
    serving_ = nullptr;
    served_.notify_all();
    return worked;
  }

  std::mutex mutex_;
  std::condition_variable served_;
  const Service* serving_ = nullptr;
  Poller poller_;
  Flag stop_;
  std::map<int, Watch> services_;
  std::thread thread_;
};

namespace {

struct Running {
  std::mutex mutex;
  std::unique_ptr<ServiceThread> thread;
  std::optional<unsigned> cpu;
};

std::unique_ptr<ServiceThread> start_thread(std::optional<unsigned> cpu) {
  if (!cpu) cpu = environment::number("VERBCAST_SERVICE_CPU", 0, CPU_SETSIZE - 1);
  auto thread = std::make_unique<ServiceThread>();
  if (cpu) thread->pin(*cpu);
  return thread;
}

}  // namespace

Service::Service(std::vector<int> fds, std::function<bool()> serve, Duration retry)
    : fds_(std::move(fds)), serve_(std::move(serve)), retry_(retry) {
  std::erase(fds_, -1);
  auto& running = per_process<Running>();
  const std::scoped_lock lock(running.mutex);
  if (!running.thread) running.thread = start_thread(running.cpu);
  thread_ = running.thread.get();
  try {
    running.thread->add(*this);
  } catch (...) {
    if (!running.thread->remove(*this)) running.thread.reset();
    throw;
  }
}

void Service::listen(int fd, bool wanted) noexcept { thread_->listen(fd, wanted); }

Service::~Service() {
  auto& running = per_process<Running>();
  const std::scoped_lock lock(running.mutex);
  if (!running.thread->remove(*this)) running.thread.reset();
}

}  // namespace verbcast::detail

void verbcast::pin_service_thread(unsigned cpu) {
  detail::require_within<std::size_t>("the CPU", cpu, 0, CPU_SETSIZE - 1);
  auto& running = detail::per_process<detail::Running>();
  const std::scoped_lock lock(running.mutex);
  if (running.thread) {
    running.thread->pin(cpu);
  } else {
    detail::start_thread(cpu);  // Only to find out now whether it can be done.
  }
  running.cpu = cpu;
}
