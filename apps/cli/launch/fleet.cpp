#include "fleet.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include <fmt/core.h>

#include "../stop.hpp"
#include "agent.hpp"
#include "base/text.hpp"

namespace cli::launch {
namespace {

using namespace std::chrono_literals;

/// A login gets at least this long, however short the deadline is.
constexpr std::chrono::milliseconds least_login_time = 3s;
/// Once no login has begun or answered for so long, those under way are taken to hang. They make
/// way for the next in the queue, and hold up no transfer.
constexpr auto stall_time = 1s;
/// The same, once at least half of the hosts have answered and none is queued.
constexpr auto straggler_time = 400ms;
/// For an agent to leave its stream and exit, before its remote shell gets SIGTERM.
constexpr auto exit_time = 1s;

/// Reads once, and closes `socket` at its end. Empty if there is nothing now.
std::string read_some(Descriptor& socket) {
  if (!socket) return {};
  std::array<char, 65536> block;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t got = recv(socket.get(), block.data(), block.size(), MSG_DONTWAIT);
  if (got > 0) return {block.data(), static_cast<std::size_t>(got)};
  if (got == 0 || (errno != EAGAIN && errno != EINTR)) socket = Descriptor();
  return {};
}

}  // namespace

Fleet::Fleet(const std::vector<std::string>& hosts, const LaunchOptions& options)
    : shell_(options.rsh),
      children_(hosts.size()),
      parallel_(options.parallel),
      login_time_(std::max(options.deadline, least_login_time)) {
  logins_.reserve(hosts.size());
  for (const std::string& host : hosts) logins_.push_back({.host = host});
}

Fleet::~Fleet() {
  try {
    for (std::size_t host = 0; host < logins_.size(); ++host) dismiss(host);
    for (const auto end = Clock::now() + exit_time; !running_.empty() && Clock::now() < end;)
      poll(5ms);
  } catch (const std::exception& error) {
    say(error.what());  // The watchdog ends them all the same.
  }
}

std::vector<Fleet::Event> Fleet::poll(std::chrono::milliseconds patience) {
  start_logins();
  exchange(events_.empty() ? patience : 0ms);
  reap_logins();
  check_times();
  return std::exchange(events_, {});
}

void Fleet::send(std::size_t host, const Json& message) {
  Login& login = logins_[host];
  if (login.state != Login::State::answered || !login.channel) return;
  login.unsent += login.channel->line_of(message);
  write_input(login);
}

void Fleet::dismiss(std::size_t host) {
  Login& login = logins_[host];
  if (login.state == Login::State::queued) login.state = Login::State::ended;
  if (login.state >= Login::State::dismissed) return;
  shutdown(login.child.socket.get(), SHUT_WR);
  login.due = Clock::now() + (login.state == Login::State::answered ? exit_time : 0s);
  login.state = Login::State::dismissed;
  login.unsent.clear();
}

std::size_t Fleet::count(Login::State state) const noexcept {
  return static_cast<std::size_t>(std::ranges::count(logins_, state, &Login::state));
}

std::size_t Fleet::unanswered() const noexcept {
  return count(Login::State::queued) + count(Login::State::connecting);
}

bool Fleet::has_quorum() const noexcept {
  if (unanswered() == 0) return true;
  const std::size_t answered = count(Login::State::answered);
  if (answered == 0 || count(Login::State::queued) > 0) return false;
  const auto quiet = Clock::now() - last_progress_;
  return quiet >= stall_time || (answered >= unanswered() && quiet >= straggler_time);
}

std::vector<Networks> Fleet::networks() const {
  std::vector<Networks> all;
  for (const Login& login : logins_) {
    if (login.state == Login::State::answered) all.push_back(login.networks);
  }
  return all;
}

void Fleet::start_logins() {
  if (next_to_start_ == logins_.size()) return;
  const bool stalled = Clock::now() - last_progress_ >= stall_time;
  std::size_t busy = 0;
  for (Login& login : logins_) {
    login.holds_slot &= login.state == Login::State::connecting && !stalled;
    busy += login.holds_slot ? 1 : 0;
  }
  for (; next_to_start_ < logins_.size() && busy < parallel_; ++next_to_start_, ++busy) {
    if (logins_[next_to_start_].state == Login::State::queued) start_login(next_to_start_);
  }
}

void Fleet::start_login(std::size_t host) try {
  Login& login = logins_[host];
  const Invocation invocation = login.host == here ? shell_.local() : shell_.invocation(login.host);
  login.program = invocation.words.front();
  login.channel.emplace();
  login.child = children_.start(invocation);
  running_[login.child.pid] = host;
  login.state = Login::State::connecting;
  login.holds_slot = true;
  last_progress_ = Clock::now();
  login.due = last_progress_ + login_time_;
} catch (const std::system_error& error) {
  lose(host, error.what());
}

void Fleet::exchange(std::chrono::milliseconds patience) {
  std::vector<pollfd> watched;
  for (const auto& [pid, host] : running_) {
    const Login& login = logins_[host];
    const short wanted = login.unsent.empty() ? POLLIN : POLLIN | POLLOUT;
    watched.push_back({login.child.socket.get(), wanted, 0});
    watched.push_back({login.child.errors.get(), POLLIN, 0});
    // A child that has closed its output is about to exit, which wakes nobody.
    if (!login.child.socket) patience = std::min(patience, 2ms);
  }
  if (!stop::requested()) watched.push_back({stop::fd(), POLLIN, 0});
  if (::poll(watched.data(), watched.size(), static_cast<int>(patience.count())) <= 0) return;
  auto each = watched.begin();
  for (const auto& [pid, host] : running_) {
    if ((each++)->revents != 0) {
      write_input(logins_[host]);
      read_output(host);
    }
    if ((each++)->revents != 0) read_complaints(logins_[host]);
  }
}

void Fleet::write_input(Login& login) {
  if (login.unsent.empty()) return;
  const ssize_t sent = ::send(login.child.socket.get(), login.unsent.data(), login.unsent.size(),
                              MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    login.unsent.erase(0, static_cast<std::size_t>(sent));
  } else if (errno != EAGAIN && errno != EINTR) {
    login.unsent.clear();  // Its exit will tell why.
  }
}

bool Fleet::read_output(std::size_t host) {
  Login& login = logins_[host];
  const std::string bytes = read_some(login.child.socket);
  if (login.state >= Login::State::dismissed || !login.channel) return !bytes.empty();
  try {
    login.channel->feed(bytes);
    while (login.state < Login::State::dismissed) {
      std::optional<Json> message = login.channel->next();
      if (!message) break;
      take_message(host, *std::move(message));
    }
  } catch (const std::exception& error) {
    lose(host, error.what());
  }
  return !bytes.empty();
}

void Fleet::take_message(std::size_t host, Json message) {
  Login& login = logins_[host];
  if (login.state == Login::State::connecting && login.channel) {
    login.networks = networks_in(message.at("networks"));
    login.state = Login::State::answered;
    login.complaints.clear();  // A banner is no cause of what happens later.
    login.unsent = login.channel->greeting(Json::object());
    last_progress_ = Clock::now();
    events_.push_back({Event::Kind::answered, host});
  } else if (message.contains("failed")) {
    lose(host, message["failed"]);
  } else {
    events_.push_back({Event::Kind::message, host, std::move(message)});
  }
}

bool Fleet::read_complaints(Login& login) {
  constexpr std::size_t kept = 600;
  const std::string bytes = read_some(login.child.errors);
  login.complaints += bytes;
  if (login.complaints.size() > kept) login.complaints.erase(0, login.complaints.size() - kept);
  return !bytes.empty();
}

void Fleet::reap_logins() {
  while (const auto ending = children_.reap()) {
    const std::size_t host = running_.extract(ending->pid).mapped();
    Login& login = logins_[host];
    // Bounded, since a process that the child has left behind may write on.
    constexpr int most_reads = 64;
    for (int reads = 0; reads < most_reads && (read_output(host) || read_complaints(login));)
      ++reads;
    if (login.state < Login::State::dismissed) lose(host, cause_of_end(login, ending->status));
    login = {.host = login.host, .state = Login::State::ended};
  }
}

void Fleet::check_times() {
  const Clock::time_point now = Clock::now();
  const bool beats = now >= next_heartbeat_;
  if (beats) next_heartbeat_ = now + heartbeat_period;
  for (const auto& [pid, host] : running_) {
    Login& login = logins_[host];
    if (login.state == Login::State::answered) {
      if (beats) login.unsent += '\n';
    } else if (login.state == Login::State::connecting && now >= login.due) {
      const std::string words = last_words(login);
      lose(host, fmt::format("{} got no answer in {:g} s{}{}", login.program,
                             std::chrono::duration<double>(login_time_).count(),
                             words.empty() ? "" : ": ", words));
    } else if (now >= login.due) {
      kill(-pid, SIGTERM);
      login.due = Clock::time_point::max();
    }
  }
}

void Fleet::lose(std::size_t host, std::string reason) {
  dismiss(host);
  events_.push_back({.kind = Event::Kind::lost, .host = host, .reason = std::move(reason)});
}

std::string Fleet::last_words(const Login& login) {
  for (std::string_view rest = login.complaints;
       !(rest = verbcast::detail::trimmed(rest)).empty();) {
    const std::string_view line = rest.substr(rest.find_last_of("\r\n") + 1);
    // srun says that last, after the task's own words.
    if (line.find("Exited with exit code") == std::string_view::npos) return std::string(line);
    rest.remove_suffix(line.size());
  }
  return login.channel ? login.channel->noise() : "";
}

std::string Fleet::cause_of_end(const Login& login, int status) {
  std::string words = last_words(login);
  if (words.starts_with("verbcast: not expected here: agent")) {
    return fmt::format("its verbcast is of a version older than this one; install {} there",
                       verbcast::version());
  }
  const bool answered = login.state == Login::State::answered;
  if (!answered && !words.empty()) return words;
  return fmt::format("{} {} before verbcast had {}{}{}", login.program,
                     WIFSIGNALED(status)
                         ? fmt::format("was ended by a signal ({})", strsignal(WTERMSIG(status)))
                         : fmt::format("exited with {}", WEXITSTATUS(status)),
                     answered ? "finished" : "answered", words.empty() ? "" : ": ", words);
}

}  // namespace cli::launch
