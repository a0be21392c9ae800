// An RC queue pair that an id has made. It carries only sends, for programs such as perftest that
// agree on their UD queue pairs over one.
#pragma once

#include <deque>

#include "any_pair.hpp"
#include "completion.hpp"
#include "memory.hpp"
#include "peer_link.hpp"

namespace standin {

class ConnectedPair final : public AnyPair {
 public:
  /// Writes back the capacities that it gave.
  static std::shared_ptr<ConnectedPair> create(ibv_qp_init_attr_ex& wanted);
  /// For create() alone.
  explicit ConnectedPair(const ibv_qp_init_attr_ex& wanted);

  void destroy() override;
  void modify(const ibv_qp_attr& change, unsigned mask) override;
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) override;
  void post_send(ibv_send_wr*& next) override;
  void post_receive(ibv_recv_wr*& next) override;

  // These three do nothing once it has been destroyed.
  void start(std::shared_ptr<PeerLink> link);
  /// The message waits for a buffer, as if its sender retried for ever. False if too many wait.
  bool take(LinkFrame message);
  /// Enters the error state.
  void stop();

 private:
  struct Posted {
    std::uint64_t id = 0;
    std::vector<ibv_sge> entries;
  };

  [[nodiscard]] std::optional<std::string> gather(const ibv_send_wr& request);
  [[nodiscard]] ibv_wc_status scatter(std::string_view message, const Posted& buffer);
  /// Under the lock. In the error state it flushes.
  void fill_buffers();

  std::shared_ptr<ConnectedPair> self_;  // The program's reference. Its id holds another.
  Use<Domain> domain_;
  Use<CompletionQueue> sends_done_;
  Use<CompletionQueue> receives_done_;
  const ibv_qp_cap capacity_;
  const bool signals_all_;

  std::mutex mutex_;
  ibv_qp_state state_ = IBV_QPS_INIT;
  std::shared_ptr<PeerLink> link_;
  std::deque<Posted> buffers_;
  std::deque<LinkFrame> messages_;
  std::size_t waiting_bytes_ = 0;
};

}  // namespace standin
