// Many threads on the same objects.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <semaphore>
#include <thread>

#include "rig.hpp"

namespace probe {
namespace {

/// Four threads send on one queue pair, while two take from one receive queue: one spins, and one
/// sleeps. They never have more under way than there are buffers, so nothing may be lost.
class Crowd {
 public:
  static constexpr unsigned senders = 4;
  static constexpr unsigned each_sends = 500;
  static constexpr unsigned total = senders * each_sends;

  Crowd() {
    listener_.join(usual_group);
    listener_.offer(Station::slots);
    make_non_blocking(listener_.notices->fd);
  }

  void send(unsigned sender) {
    for (unsigned i = 0; i < each_sends; ++i) {
      wait_for([this] { return take_credit(); });
      unsigned number = (sender * each_sends) + i;
      ibv_sge entry{reinterpret_cast<std::uintptr_t>(&number), sizeof number, 0};
      ibv_send_wr request = request_for(group_, {&entry, 1});
      request.send_flags |= IBV_SEND_INLINE;
      must(speaker_.post(request));
      must(next_completion(speaker_.sends).status == IBV_WC_SUCCESS ? 0 : EIO);
    }
  }

  void receive(bool sleeps) {
    wait_for([&] {
      if (sleeps) must(ibv_req_notify_cq(listener_.receives, 0));
      if (!take_some() && sleeps) sleep();
      return done();
    });
  }

  /// Makes and destroys objects in the same domain and group, for as long as the others work.
  void churn() {
    do {
      Station passing;
      passing.offer(4);
      passing.join(usual_group);
      passing.send(passing.join(other_group), "elsewhere");
      must(state_of(speaker_.pair) == IBV_QPS_RTS ? 0 : EIO);
    } while (!done() && std::chrono::steady_clock::now() < deadline_);
  }

  [[nodiscard]] std::ptrdiff_t arrived_once() const {
    return std::count(seen_.begin(), seen_.end(), 1);
  }

 private:
  [[nodiscard]] bool done() const { return arrived_ >= total; }

  void wait_for(auto condition) const {
    for (; !condition(); std::this_thread::yield())
      must(std::chrono::steady_clock::now() < deadline_ ? 0 : ETIMEDOUT);
  }

  bool take_credit() {
    unsigned have = credits_;
    return have > 0 && credits_.compare_exchange_weak(have, have - 1);
  }

  bool take_some() {
    std::array<ibv_wc, 8> batch{};
    const int count = ibv_poll_cq(listener_.receives, batch.size(), batch.data());
    must(count < 0 ? -count : 0);
    for (const ibv_wc& each : std::span(batch).first(static_cast<std::size_t>(count))) {
      unsigned number = 0;
      listener_.payload_of(each).copy(reinterpret_cast<char*>(&number), sizeof number);
      ++seen_.at(number);
      ibv_sge again = listener_.slot(each.wr_id);
      must(listener_.post(each.wr_id, {&again, 1}));
      ++credits_;
      ++arrived_;
    }
    return count > 0;
  }

  // Briefly, since the other receiver may have taken the last datagram.
  void sleep() const {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (readable(listener_.notices->fd, std::chrono::milliseconds(20)) &&
        ibv_get_cq_event(listener_.notices, &queue, &context) == 0)
      ibv_ack_cq_events(queue, 1);
  }

  Station speaker_;
  Station listener_;
  Target group_ = speaker_.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  std::atomic<unsigned> credits_{Station::slots};
  std::atomic<unsigned> arrived_{0};
  std::array<std::atomic<int>, total> seen_{};
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + 2 * patience;
};

const Scenario threads("threads", [] {
  Crowd crowd;
  std::vector<std::future<void>> all;
  const auto start = [&](auto... call) { all.push_back(std::async(std::launch::async, call...)); };
  for (unsigned sender = 0; sender < Crowd::senders; ++sender) start(&Crowd::send, &crowd, sender);
  for (const bool sleeps : {false, true}) {
    start(&Crowd::receive, &crowd, sleeps);
    start(&Crowd::churn, &crowd);
  }
  for (std::future<void>& each : all) each.get();
  note("arrived exactly once", crowd.arrived_once());
});

const Scenario waiters("waiters", [] {
  Identifier bound;
  must(bound.start_join(usual_group));
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(bound.channel, &event));
  auto leaving = std::async(std::launch::async, [&] { return bound.leave(usual_group); });
  note("a leave waits for the acknowledgement",
       leaving.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  must(rdma_ack_cm_event(event));
  note("and then returns", leaving.get());

  auto reading = std::async(std::launch::async, [&] {
    must(rdma_get_cm_event(bound.channel, &event));
    std::string text = text_of(*event);
    must(rdma_ack_cm_event(event));
    return text;
  });
  must(bound.start_join(other_group));
  note("another thread gets the event", reading.get());
});

// It is how programs end the thread that reads their events.
const Scenario cancelling("cancel", [] {
  const Identifier bound;
  const auto wait = [](void* channel) -> void* {
    rdma_cm_event* event = nullptr;
    rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event);
    return nullptr;
  };
  pthread_t thread{};
  must(pthread_create(&thread, nullptr, wait, bound.channel));
  must(pthread_cancel(thread));
  void* result = nullptr;
  must(pthread_join(thread, &result));
  note("a waiting thread is cancelled", result == PTHREAD_CANCELED);
});

}  // namespace
}  // namespace probe
