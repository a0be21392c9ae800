#include "completion.hpp"

#include <bit>

#include <fmt/core.h>

namespace standin {

CompletionQueue::CompletionQueue(Context& owner, int entries, void* user_context,
                                 ibv_comp_channel* notified, int vector)
    : ibv_cq{}, session_(owner.session) {
  require(vector == 0);
  context = &owner.context;
  cq_context = user_context;
  channel = notified;
  if (notified != nullptr) channel_.emplace(unwrap<CompletionChannel>(notified));
  resize(entries);
}

CompletionQueue::~CompletionQueue() {
  if (channel_) (*channel_)->events->forget(completion_events);
  session_->events.forget(async_events);
  completion_events.wait_for_none();
  async_events.wait_for_none();
}

// Rounded up as devices do it, since programs come to rely on the slack.
void CompletionQueue::resize(int entries) {
  const std::scoped_lock lock(entries_mutex_);
  require(entries > 0 && entries <= limits::completions && std::cmp_less_equal(count_, entries));
  std::vector<ibv_wc> ring(std::bit_ceil(static_cast<std::size_t>(entries) + 1));
  for (std::size_t i = 0; i < count_; ++i) ring[i] = ring_[(oldest_ + i) & (ring_.size() - 1)];
  ring_ = std::move(ring);
  oldest_ = 0;
  cqe = static_cast<int>(ring_.size() - 1);
}

std::size_t CompletionQueue::poll(std::span<ibv_wc> out) {
  std::size_t taken = take(out);
  if (taken == out.size()) return taken;
  const std::scoped_lock lock(sources_mutex_);
  // In turns, so that a busy queue pair cannot starve the others.
  for (std::size_t asked = 0; asked < sources_.size() && taken < out.size(); ++asked) {
    sources_[turn_++ % sources_.size()]->poll(out.size() - taken);
    taken += take(out.subspan(taken));
  }
  return taken;
}

std::size_t CompletionQueue::take(std::span<ibv_wc> out) {
  const std::scoped_lock lock(entries_mutex_);
  const std::size_t taken = std::min(out.size(), count_);
  const std::size_t before_wrap = std::min(taken, ring_.size() - oldest_);
  std::copy_n(ring_.data() + oldest_, before_wrap, out.data());
  std::copy_n(ring_.data(), taken - before_wrap, out.data() + before_wrap);
  count_ -= taken;
  // An empty ring starts over, where the cache is warm.
  oldest_ = count_ == 0 ? 0 : (oldest_ + taken) & (ring_.size() - 1);
  return taken;
}

void CompletionQueue::arm(bool solicited_only) {
  if (!channel_) return;
  {
    const std::scoped_lock lock(entries_mutex_);
    armed_ = std::max(armed_.load(), solicited_only ? Armed::for_solicited : Armed::for_all);
  }
  const std::scoped_lock lock(sources_mutex_);
  for (CompletionSource* const source : sources_) source->expect();
}

void CompletionQueue::add(std::span<const ibv_wc> completions) {
  if (completions.empty()) return;
  const std::scoped_lock lock(entries_mutex_);
  const std::size_t mask = ring_.size() - 1;
  const std::size_t fitting = std::min(completions.size(), mask - count_);
  const std::size_t end = (oldest_ + count_) & mask;
  const std::size_t before_wrap = std::min(fitting, ring_.size() - end);
  std::copy_n(completions.data(), before_wrap, ring_.data() + end);
  std::copy_n(completions.data() + before_wrap, fitting - before_wrap, ring_.data());
  count_ += fitting;
  if (fitting < completions.size()) report_overrun();

  // An endpoint does not tell whether a datagram was solicited, so every one counts as such.
  const auto solicited = [](const ibv_wc& each) {
    return each.status != IBV_WC_SUCCESS || each.opcode == IBV_WC_RECV;
  };
  if (channel_ && armed() &&
      (armed_ == Armed::for_all || std::ranges::any_of(completions, solicited))) {
    armed_ = Armed::no;
    (*channel_)->events->push({this, &completion_events});
  }
}

void CompletionQueue::report_overrun() {
  if (std::exchange(overrun_, true)) return;
  say(fmt::format("a completion queue of {} entries overran, and completions are lost", cqe));
  session_->events.push({{{.cq = this}, IBV_EVENT_CQ_ERR}, &async_events});
}

void CompletionQueue::add_source(CompletionSource& source) {
  const std::scoped_lock lock(sources_mutex_);
  sources_.push_back(&source);
}

void CompletionQueue::remove_source(CompletionSource& source) {
  const std::scoped_lock lock(sources_mutex_);
  std::erase(sources_, &source);
}

}  // namespace standin
