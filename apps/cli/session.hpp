// An endpoint with its groups, as every command that joins needs one.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "commands.hpp"
#include "console.hpp"

namespace cli {

class Session {
 public:
  /// Starts to join every group of `arguments`.
  Session(const Arguments& arguments, verbcast::Role role);

  [[nodiscard]] verbcast::Endpoint& endpoint() noexcept { return endpoint_; }
  [[nodiscard]] verbcast::Membership& first() noexcept { return members_.front(); }
  [[nodiscard]] Output& output() noexcept { return output_; }

  /// Reports each join as it completes. Gives the command's exit status if it was stopped first.
  std::optional<Exit> await_joins();
  /// Reports the events that are waiting. Throws if a join failed, or the last group is lost.
  void report_events(std::chrono::milliseconds patience = {});
  /// Flushes the output, and sleeps until the endpoint has work, `input` is readable, a stop, or
  /// the timeout. Returns whether `input` is readable.
  bool sleep(int input = -1, std::optional<std::chrono::milliseconds> timeout = {});
  /// Waits until all that was sent has left. False if that was cut short by a stop.
  bool drain();

 private:
  void report_joined(const verbcast::Membership& member);
  void report_trouble(const verbcast::Event& event);

  const Arguments& arguments_;
  Output output_;
  verbcast::Endpoint endpoint_;
  std::vector<verbcast::Membership> members_;
  std::size_t joined_ = 0;
  std::size_t lost_ = 0;
};

/// Says on standard error what was dropped that the user would want to know of.
void warn_of_drops(const verbcast::Counters& counters);

/// The exit status of a command that was stopped before it had done what was asked.
Exit cut_short() noexcept;

}  // namespace cli
