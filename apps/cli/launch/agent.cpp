#include "agent.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include <nlohmann/json.hpp>

#include "../commands.hpp"
#include "../copy/receiving.hpp"
#include "../doctor/host_examination.hpp"
#include "../stop.hpp"
#include "network.hpp"

namespace cli::launch {
namespace {

/// False if nobody reads any more.
bool write_to_launcher(std::string_view line) { return write_all(STDOUT_FILENO, line) == 0; }

Exit run_agent(const CommonArguments& /*arguments*/) {
  // These must come back as errors, so that the sender hears of them.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  Launcher launcher;
  launcher.await();  // The reply to the greeting.
  const Json order = launcher.await();
  try {
    if (order.at("task") == "copy") {
      copy::receive_copy(order, launcher);
    } else {
      doctor::examine_for_launcher(order, launcher);
    }
    return Exit::done;
  } catch (const std::exception& error) {
    launcher.send({{"failed", error.what()}});
    return Exit::failed;
  }
}

}  // namespace

Launcher::Launcher() {
  ended_ = !write_to_launcher(channel_.greeting({{"networks", to_message(own_networks())}}));
}

void Launcher::send(const Json& message) {
  ended_ |= !write_to_launcher(channel_.line_of(message));
}

std::optional<Json> Launcher::receive(std::chrono::milliseconds patience) {
  if (auto message = channel_.next()) return message;
  pollfd input{STDIN_FILENO, POLLIN, 0};
  if (is_gone() || poll(&input, 1, static_cast<int>(patience.count())) <= 0) return std::nullopt;
  std::array<char, 65536> block{};
  const ssize_t got = read(STDIN_FILENO, block.data(), block.size());
  if (got <= 0) {
    ended_ = got == 0 || (errno != EINTR && errno != EAGAIN);
    return std::nullopt;
  }
  last_heard_ = std::chrono::steady_clock::now();
  channel_.feed({block.data(), static_cast<std::size_t>(got)});
  return channel_.next();
}

Json Launcher::await() {
  for (;;) {
    if (auto message = receive(std::chrono::milliseconds(200))) return *std::move(message);
    if (is_gone() || is_silent()) throw CutShort("stopped while waiting for the launcher");
  }
}

bool Launcher::is_gone() const noexcept { return ended_ || stop::requested(); }

bool Launcher::is_silent() const noexcept {
  return std::chrono::steady_clock::now() - last_heard_ > 6 * heartbeat_period;
}

}  // namespace cli::launch

void cli::declare_agent(CommandSet& commands) {
  commands.add("agent", "What copy and doctor start on each host", launch::run_agent)
      .first.hidden();
}
