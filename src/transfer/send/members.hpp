// A transfer's receivers: who is there, what each has answered, and how each has ended.
#pragma once

#include <list>
#include <map>

#include "stream/sender_driver.hpp"
#include "transfer/pulse.hpp"
#include "transfer/wire/messages.hpp"

namespace verbcast::transfer {

struct Member : TransferMember {
  ReceiverId id{};
  Time last_heard{};
  ReceiverPulse pulse{};
  std::optional<Needs> needs{};  ///< Its answer to the latest question, until that is acted on.
  bool in_order = false;
  bool has_compared = false;  ///< It has had the whole manifest.
  bool is_covered = false;    ///< The source has been checked since.
  bool aside = false;         ///< It is too slow for this round.
  unsigned slow_looks = 0;
  std::uint64_t least_work_left = UINT64_MAX;
  unsigned futile_rounds = 0;
};

class Members {
 public:
  Members(StreamSender& stream, const FileSenderOptions& options);

  /// Takes in the stream's events, and fails those who have not answered for the deadline.
  void update(Time now);
  /// As in FileSender.
  void expect(std::size_t receivers);
  /// Forgets what they have answered, and takes only answers to the number that it returns.
  std::uint32_t ask();
  void fail(Member& member, std::string reason);
  /// As in FileSender.
  void give_up(std::string_view name, std::string_view reason);
  /// While it is aside, the stream takes no account of it.
  void set_aside(Member& member, bool aside);
  /// Ends that for all, once nobody else is left.
  void bring_back();

  [[nodiscard]] bool has_started() const noexcept { return started_at_.has_value(); }
  [[nodiscard]] bool is_over() const noexcept;
  /// Whether any has joined after the start or missed the manifest, since the last call.
  bool take_latecomers() noexcept { return std::exchange(has_latecomers_, false); }
  [[nodiscard]] bool has_present() const noexcept { return !present_.empty(); }
  [[nodiscard]] std::size_t confirmed() const noexcept { return confirmed_; }
  /// A copy, so that the caller may fail them.
  [[nodiscard]] std::vector<Member*> present() const;
  [[nodiscard]] std::vector<TransferMember> all() const { return {all_.begin(), all_.end()}; }
  /// How often each is to show that it is at work.
  [[nodiscard]] std::chrono::milliseconds pulse_period() const noexcept;

  void with_protocol(auto action) { detail::Rounds::driver_of(stream_).with_protocol(action); }
  void raise(TransferEvent::Kind kind, const Member* member, std::string text = {}) const;

 private:
  void on_event(const SenderEvent& event, Time now);
  void on_joined(const SenderEvent& event, Time now);
  void on_answer(Member& member, Bytes bytes, Time now);
  void on_needs(Member& member, Needs needs);
  void part(Member& member, TransferMember::State state, std::string reason);
  void start_if_enough(Time now);
  void set_limits();
  [[nodiscard]] std::size_t places() const noexcept {
    return std::max(options_.receivers, expected_.value_or(0));
  }
  void fail_the_idle(Time now);

  StreamSender& stream_;
  const FileSenderOptions& options_;
  std::list<Member> all_;
  std::map<ReceiverId, Member*> present_;
  Time wait_ends_;
  std::size_t enough_;  // To start with.
  std::optional<std::size_t> expected_;
  std::optional<Time> started_at_;
  Time updated_at_{};
  std::uint32_t question_ = 0;
  std::size_t confirmed_ = 0;
  bool has_latecomers_ = false;
};

}  // namespace verbcast::transfer
