// Completion queues and their channels.
//
// Locks are taken in this order: a queue's list of sources, a queue pair, a domain, a queue's
// entries, an event queue.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "context.hpp"

namespace standin {

struct CompletionEvent {
  ibv_cq* queue = nullptr;
  Unacknowledged* account = nullptr;
};

class CompletionChannel : public ibv_comp_channel, public ForkStamp, public Shared {
 public:
  explicit CompletionChannel(Context& owner) : ibv_comp_channel{&owner.context, -1, 0} {
    fd = events->fd();
  }

  const std::shared_ptr<EventQueue<CompletionEvent>> events =
      std::make_shared<EventQueue<CompletionEvent>>();
};

/// A receive queue, as its completion queue sees it.
class CompletionSource {
 public:
  /// The program polls, and has room for `wanted` more completions.
  virtual void poll(std::size_t wanted) = 0;
  /// The program is about to sleep until there is a completion.
  virtual void expect() = 0;

 protected:
  CompletionSource() = default;
  ~CompletionSource() = default;
};

class CompletionQueue : public ibv_cq, public ForkStamp, public Shared {
 public:
  CompletionQueue(Context& owner, int entries, void* user_context, ibv_comp_channel* notified,
                  int vector);
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue& operator=(const CompletionQueue&) = delete;
  /// Waits until its events are acknowledged.
  ~CompletionQueue();

  std::size_t poll(std::span<ibv_wc> out);
  void arm(bool solicited_only);
  void resize(int entries);

  void add(std::span<const ibv_wc> completions);
  void add_error(const ibv_qp& qp, std::uint64_t id, ibv_wc_status status, ibv_wc_opcode opcode) {
    ibv_wc completion{};
    completion.wr_id = id;
    completion.status = status;
    completion.opcode = opcode;
    completion.qp_num = qp.qp_num;
    add({&completion, 1});
  }
  [[nodiscard]] bool armed() const noexcept { return armed_ != Armed::no; }
  void add_source(CompletionSource& source);
  void remove_source(CompletionSource& source);

  Unacknowledged completion_events;
  Unacknowledged async_events;

 private:
  enum class Armed : std::uint8_t { no, for_solicited, for_all };

  std::size_t take(std::span<ibv_wc> out);
  void report_overrun();

  const std::shared_ptr<Session> session_;
  std::optional<Use<CompletionChannel>> channel_;

  std::mutex sources_mutex_;
  std::vector<CompletionSource*> sources_;
  std::size_t turn_ = 0;

  std::mutex entries_mutex_;
  std::vector<ibv_wc> ring_;  // Its size is a power of two.
  std::size_t oldest_ = 0;
  std::size_t count_ = 0;
  bool overrun_ = false;
  std::atomic<Armed> armed_{Armed::no};
};

}  // namespace standin
