// `verbcast agent`: what a launcher starts on each host. It greets, takes one order from its
// standard input, and carries that out. It ends when that input does.
#pragma once

#include <chrono>
#include <optional>

#include "channel.hpp"

namespace cli::launch {

/// The agent's end of the channel.
class Launcher {
 public:
  /// Sends the greeting.
  Launcher();

  void send(const Json& message);
  /// The next message, waiting up to `patience` for it.
  std::optional<Json> receive(std::chrono::milliseconds patience = {});
  /// The same until is_gone() or is_silent(), and then throws CutShort.
  Json await();

  /// Whether receive() has met the end of the input, or a signal has come.
  [[nodiscard]] bool is_gone() const noexcept;
  /// Whether its heartbeats have stopped. A connection that is cut off may not end for hours.
  [[nodiscard]] bool is_silent() const noexcept;

 private:
  Channel channel_;
  bool ended_ = false;
  std::chrono::steady_clock::time_point last_heard_ = std::chrono::steady_clock::now();
};

/// How often a launcher sends an empty line to each agent.
inline constexpr std::chrono::seconds heartbeat_period{5};

}  // namespace cli::launch
