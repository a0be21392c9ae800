// A UD queue pair: its states and locks, and which thread moves its two queues.
//
// A send leaves within ibv_post_send(). A datagram gets to its buffer within ibv_poll_cq() while
// the program keeps polling, and on the engine's thread when it does not.
#pragma once

#include <condition_variable>

#include "any_pair.hpp"
#include "receive_queue.hpp"
#include "send_queue.hpp"

namespace standin {

class QueuePair final : public AnyPair, public Served, public CompletionSource {
 public:
  /// Writes back the capacities that it gave. Its number is that of a port at `source`, which by
  /// default is the device's first address.
  static QueuePair& create(ibv_qp_init_attr_ex& wanted, std::optional<IpAddress> source = {},
                           std::uint8_t traffic_class = 0);
  /// For create() alone.
  explicit QueuePair(const ibv_qp_init_attr_ex& wanted);
  /// Fails with EINVAL for a connected one.
  static QueuePair& of(ibv_qp* handle) {
    require(given(handle).qp_type == IBV_QPT_UD);
    return unwrap<QueuePair>(handle);
  }

  void destroy() override;
  void modify(const ibv_qp_attr& change, unsigned mask) override;
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) override;
  void post_send(ibv_send_wr*& next) override;
  void post_receive(ibv_recv_wr*& next) override;
  void attach(const IpAddress& group);
  void detach(const IpAddress& group);
  void require_detached();

  Unacknowledged async_events;

 private:
  using Lock = std::unique_lock<std::mutex>;

  void enter(ibv_qp_state next);
  void send_chain(Lock& lock, ibv_send_wr*& next);
  void fail_send(ibv_send_wr*& next, ibv_wc_status status);

  Again serve() override;
  void poll(std::size_t wanted) override;
  void expect() override;
  void watch() noexcept;
  [[nodiscard]] bool can_receive() const noexcept;
  bool deliver(std::size_t limit);
  void catch_up();

  std::shared_ptr<QueuePair> self_;  // The program's reference. The engine may hold another.
  Use<Domain> domain_;
  Use<CompletionQueue> sends_done_;
  Use<CompletionQueue> receives_done_;
  const ibv_qp_cap capacity_;

  // Keeps sends in order while one waits for room, without mutex_. Taken before it.
  std::mutex send_order_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::unique_ptr<Wire> wire_;  // Null only while it is created or destroyed.
  // ibv_qp::state is the program's to read, so only its own calls write there.
  ibv_qp_state state_ = IBV_QPS_RESET;
  std::uint32_t first_psn_ = 0;
  SendQueue sends_;
  ReceiveQueue receives_;
  bool polled_ = false;  // Since the engine last looked.
  bool watched_ = true;  // The next datagram wakes the engine.
};

/// Refuses what no queue pair here has. Returns the capacities to give it.
ibv_qp_cap granted(const ibv_qp_init_attr_ex& wanted);
ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& plain, ibv_pd* domain) noexcept;

}  // namespace standin
