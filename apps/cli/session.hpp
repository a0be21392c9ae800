// An endpoint with its groups, as every command that joins needs one.
#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "commands.hpp"
#include "console.hpp"
#include "stop.hpp"

namespace cli {

class Session {
 public:
  /// Starts to join every group of `arguments`.
  Session(const GroupArguments& arguments, verbcast::Role role);

  [[nodiscard]] verbcast::Endpoint& endpoint() noexcept { return endpoint_; }
  [[nodiscard]] verbcast::Membership& first() noexcept { return members_.front(); }
  [[nodiscard]] Output& output() noexcept { return output_; }

  /// Reports each join as it completes. Gives the command's exit status if it was stopped first.
  std::optional<Exit> await_joins();
  /// Reports the events that are waiting. Throws if a join failed, or the last group is lost.
  void report_events(std::chrono::milliseconds patience = {});
  /// After a send that failed: returns if that is for an outage, which the events tell of.
  void expect_outage(const verbcast::SendResult& result);
  /// Flushes the output, and then sleeps on the endpoint as sleep_on() does.
  bool sleep(int input);
  /// Waits until all that was sent has left. False if that was cut short by a stop.
  bool drain();

 private:
  const CommonArguments& arguments_;
  Output output_;
  verbcast::Endpoint endpoint_;
  std::vector<verbcast::Membership> members_;
  std::set<std::uint64_t> joined_;  // At least once.
};

/// Says on standard error what was dropped that the user would want to know of.
void warn_of_drops(const verbcast::Counters& counters);

void report_joined(const verbcast::Endpoint& endpoint, const verbcast::Membership& member,
                   const CommonArguments& arguments, Output& output);

/// A `lost` or a `conflict` event.
void report_trouble(const verbcast::Event& event, const CommonArguments& arguments, Output& output);

/// Tells of the outages of a stream's group.
class OutageWatch {
 public:
  template <typename Stream>
  void look(const Stream& stream, const CommonArguments& arguments, Output& output) {
    const verbcast::Membership& member = stream.membership();
    const std::string reason = member.reason();
    if (std::exchange(away_, !reason.empty()) == !reason.empty()) return;
    if (away_) {
      report_trouble({.kind = verbcast::EventKind::lost, .group = member.group(), .reason = reason},
                     arguments, output);
    } else {
      report_joined(stream.endpoint(), member, arguments, output);
    }
    output.flush();
  }

  [[nodiscard]] bool is_away() const noexcept { return away_; }

 private:
  bool away_ = false;
};

/// Tells once that a member with another key has been heard, which would otherwise be silence.
class KeyWatch {
 public:
  std::optional<std::string> news(const auto& stream) {
    std::string mismatch = has_told_ ? "" : stream.key_mismatch();
    if (mismatch.empty()) return std::nullopt;
    has_told_ = true;
    return mismatch;
  }

 private:
  bool has_told_ = false;
};

/// Waits for the join of a stream's sender or receiver, and reports it. False if stopped first.
template <typename Stream>
bool await_join(Stream& stream, const CommonArguments& arguments, Output& output) {
  while (stream.membership().state() == verbcast::Membership::State::joining) {
    if (stop::requested()) return false;
    poll(nullptr, 0, 1);  // The service thread completes it.
  }
  stream.wait_joined({});
  report_joined(stream.endpoint(), stream.membership(), arguments, output);
  output.flush();
  return true;
}

/// Sleeps until `fd` or `input` is readable, or a stop. Returns whether `input` is; -1 is none.
bool sleep_on(int fd, int input);

/// Says so, and gives the exit status. A transfer that a signal ends has failed.
Exit transfer_cut_short(const std::string& when, const std::string& diagnosis = "");

/// The exit status of a command that was stopped before it had done what was asked.
Exit cut_short() noexcept;

}  // namespace cli
