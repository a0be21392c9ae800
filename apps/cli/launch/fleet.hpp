// The launcher: an agent on each of many hosts, each behind a remote shell of its own.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "channel.hpp"
#include "launch_options.hpp"
#include "network.hpp"
#include "remote_shell.hpp"

namespace cli::launch {

/// Hosts are known by their index in the list. Nothing happens between calls of poll().
class Fleet {
 public:
  struct Event {
    enum class Kind : std::uint8_t {
      answered,  ///< The agent has greeted, and takes messages.
      message,
      lost,  ///< For `reason`. It is the last of its host, and does not come after dismiss().
    };

    Kind kind = Kind::answered;
    std::size_t host = 0;
    Json message{};
    std::string reason{};
  };

  /// As a host's name, it stands for an agent on this host that no remote shell starts.
  static constexpr const char* here = "(here)";

  Fleet(const std::vector<std::string>& hosts, const LaunchOptions& options);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  /// Dismisses all, and waits for their processes to end.
  ~Fleet();

  /// Starts logins, moves messages and gives up on silent logins. Sleeps up to `patience`, or
  /// until a stop, if there is nothing to do.
  std::vector<Event> poll(std::chrono::milliseconds patience);

  /// Does nothing unless the host has answered and is still there.
  void send(std::size_t host, const Json& message);
  /// Ends the agent's input, upon which it exits. If it does not, its remote shell is stopped.
  void dismiss(std::size_t host);

  /// Hosts that have neither answered nor been lost.
  [[nodiscard]] std::size_t unanswered() const noexcept;
  /// Whether it is time to go on without the unanswered hosts, since answers have stopped coming.
  [[nodiscard]] bool has_quorum() const noexcept;
  /// Of each host that has answered and is still there.
  [[nodiscard]] std::vector<Networks> networks() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Login {
    enum class State : std::uint8_t { queued, connecting, answered, dismissed, ended };

    std::string host{};
    State state = State::queued;
    std::string program{};  // "ssh"
    Child child{};
    std::optional<Channel> channel{};
    std::string unsent{};
    std::string complaints{};  // The end of its standard error.
    Networks networks{};
    Clock::time_point due{};  // When it is given up, or once dismissed, stopped.
    bool holds_slot = false;
  };

  [[nodiscard]] std::size_t count(Login::State state) const noexcept;
  void start_logins();
  void start_login(std::size_t host);
  void exchange(std::chrono::milliseconds patience);
  bool read_output(std::size_t host);
  void take_message(std::size_t host, Json message);
  void reap_logins();
  void check_times();
  void lose(std::size_t host, std::string reason);

  static bool read_complaints(Login& login);
  static void write_input(Login& login);
  static std::string last_words(const Login& login);
  static std::string cause_of_end(const Login& login, int status);

  RemoteShell shell_;
  Children children_;
  std::size_t parallel_;
  std::chrono::milliseconds login_time_;
  std::vector<Login> logins_;
  std::map<pid_t, std::size_t> running_;  // The host of each child.
  std::size_t next_to_start_ = 0;
  std::vector<Event> events_;
  Clock::time_point last_progress_{};  // When a login last began or answered.
  Clock::time_point next_heartbeat_{};
};

}  // namespace cli::launch
