// A queue pair's send queue: chains of work requests become batches of messages. It is used under
// its queue pair's lock.
#pragma once

#include <deque>

#include "completion.hpp"
#include "memory.hpp"
#include "wire.hpp"

namespace standin {

class SendQueue {
 public:
  /// A request that was posted in the SQD state, with copies of what it pointed to.
  struct Held {
    /// The request, as a chain of one.
    ibv_send_wr* chain() noexcept;

    ibv_send_wr request;
    std::vector<ibv_sge> entries;
    std::vector<std::byte> inline_data;
  };
  /// If not even one request found room, `status` is success and `progressed` false. With another
  /// status the first request is at fault, and has not been completed.
  struct Run {
    bool progressed = false;
    ibv_wc_status status = IBV_WC_SUCCESS;
  };

  SendQueue(const ibv_qp& qp, const ibv_qp_cap& capacity, Domain& domain,
            CompletionQueue& completions, bool signal_all)
      : qp_(qp),
        capacity_(capacity),
        domain_(domain),
        completions_(completions),
        signal_all_(signal_all),
        pieces_(batch_size * capacity.max_send_sge) {}

  [[nodiscard]] bool signals_all() const noexcept { return signal_all_; }
  /// Throws unless the request is a well-formed send.
  void check(const ibv_send_wr& request) const;
  /// Sends the requests from `next` on that can leave as one batch, and moves `next` past them.
  Run send_run(Wire& wire, ibv_send_wr*& next, bool drop_if_full);
  /// Completes `next` with an error, and moves past it.
  void fail(ibv_send_wr*& next, ibv_wc_status status);

  void hold(const ibv_send_wr& request);
  std::deque<Held> take_held() { return std::exchange(held_, {}); }
  /// Completes every held request with a flush error.
  void flush();

 private:
  static constexpr std::size_t batch_size = 128;

  [[nodiscard]] bool well_formed(const ibv_send_wr& request) const noexcept;
  std::size_t gather(const ibv_send_wr& first);
  std::optional<std::size_t> transmit(Wire& wire, const AddressHandle& address,
                                      const ibv_send_wr& first, std::size_t count);
  void complete(ibv_send_wr*& next, std::size_t count);

  const ibv_qp& qp_;
  const ibv_qp_cap& capacity_;
  Domain& domain_;
  CompletionQueue& completions_;
  bool signal_all_;
  std::array<verbcast::Message, batch_size> messages_{};
  std::vector<verbcast::Bytes> pieces_;
  std::array<ibv_wc, batch_size> batch_{};
  std::deque<Held> held_;
};

}  // namespace standin
