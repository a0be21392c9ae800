// A UD queue pair. Its states are in queue_pair.cpp, and each of its queues has a file of its own.
//
// A send leaves within ibv_post_send(). A datagram gets to its buffer within ibv_poll_cq() while
// the program keeps polling, and on the engine's thread when it does not.
#pragma once

#include <condition_variable>
#include <deque>

#include "completion.hpp"
#include "memory.hpp"
#include "wire.hpp"

namespace standin {

class QueuePair final : public ibv_qp, public ForkStamp, public Served, public CompletionSource {
 public:
  /// Writes back the capacities that it gave. Its number is that of a port at `source`, which by
  /// default is the device's first address.
  static QueuePair& create(ibv_qp_init_attr_ex& wanted, std::optional<IpAddress> source = {},
                           std::uint8_t traffic_class = 0);
  /// For create() alone.
  explicit QueuePair(const ibv_qp_init_attr_ex& wanted);
  /// Leaves its groups, waits until its events are acknowledged, and frees it.
  void destroy();

  void modify(const ibv_qp_attr& change, unsigned mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial);
  void attach(const IpAddress& group);
  void detach(const IpAddress& group);
  void require_detached();

  // If these throw, `next` is the request at fault, and those before it are posted.
  void post_send(ibv_send_wr*& next);
  void post_receive(ibv_recv_wr*& next);

  Unacknowledged async_events;

 private:
  using Lock = std::unique_lock<std::mutex>;
  static constexpr std::size_t batch_size = 128;

  struct Posted {
    std::uint64_t id = 0;
    std::size_t entries = 0;
  };
  /// A send that was posted in the SQD state.
  struct Held {
    ibv_send_wr request;
    std::vector<ibv_sge> entries;
    std::vector<std::byte> inline_data;
  };

  void enter(ibv_qp_state next);
  void fail_request(CompletionQueue& queue, std::uint64_t id, ibv_wc_status status,
                    ibv_wc_opcode opcode);

  void send_chain(Lock& lock, ibv_send_wr*& next);
  [[nodiscard]] bool well_formed(const ibv_send_wr& request) const noexcept;
  bool send_run(ibv_send_wr*& next, bool drop_if_full);
  std::size_t gather(const ibv_send_wr& first);
  std::optional<std::size_t> transmit(const AddressHandle& address, const ibv_send_wr& first,
                                      std::size_t count);
  void complete_sends(ibv_send_wr*& next, std::size_t count);
  void fail_send(ibv_send_wr*& next, ibv_wc_status status);
  void hold(const ibv_send_wr& request);
  void release_held(Lock& lock);

  Again serve() override;
  void poll(std::size_t wanted) override;
  void expect() override;
  void watch() noexcept;
  [[nodiscard]] bool can_receive() const noexcept;
  bool deliver(std::size_t limit);
  void catch_up();
  void place(std::span<const verbcast::Datagram> batch, const IpAddress& own_address);
  void flush_receives();

  std::shared_ptr<QueuePair> self_;  // The program's reference. The engine may hold another.
  Use<Domain> domain_;
  Use<CompletionQueue> sends_done_;
  Use<CompletionQueue> receives_done_;
  const ibv_qp_cap capacity_;
  const bool signal_all_;
  const bool block_own_;

  // Keeps sends in order while one waits for room, without mutex_. Taken before it.
  std::mutex send_order_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::unique_ptr<Wire> wire_;  // Null only while it is created or destroyed.
  // ibv_qp::state is the program's to read, so only its own calls write there.
  ibv_qp_state state_ = IBV_QPS_RESET;
  std::uint32_t first_psn_ = 0;
  std::array<ibv_wc, batch_size> completions_{};

  std::array<verbcast::Message, batch_size> messages_{};
  std::vector<verbcast::Bytes> pieces_;
  std::deque<Held> held_;

  std::vector<Posted> posted_;  // A ring, whose size is a power of two.
  std::vector<ibv_sge> posted_entries_;
  std::size_t oldest_posted_ = 0;
  std::size_t posted_count_ = 0;
  bool polled_ = false;  // Since the engine last looked.
  bool watched_ = true;  // The next datagram wakes the engine.
};

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& plain, ibv_pd* domain) noexcept;

}  // namespace standin
