#include "children.hpp"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <system_error>

#include <fmt/core.h>

namespace cli::launch {
namespace {

// The end of its input does not stop an ssh that hangs on a dead host, so a watchdog does. It reads
// "+ PID" for each child and "- PID" once that has gone, and signals the rest when its input ends.
constexpr const char* watchdog_script = R"(
  groups=
  while read -r sign pid; do
    case $sign in
    +) groups="$groups -$pid " ;;
    -) groups="${groups%%" -$pid "*}${groups#*" -$pid "}" ;;
    esac
  done
  test -n "$groups" && kill -s TERM -- $groups
  for try in 1 2 3 4 5 6 7 8 9 10; do
    left=
    for group in $groups; do kill -s 0 -- $group && left="$left $group"; done
    test -n "$left" || exit 0
    groups=$left
    sleep 0.1
  done
  kill -s KILL -- $groups)";

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Our end and the child's.
std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) < 0)
    throw std::system_error(errno, std::generic_category(), "cannot create a socket pair");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Child spawn(const Invocation& invocation) {
  auto [socket, its_socket] = socket_pair();
  auto [errors, its_errors] = socket_pair();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, its_socket.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, its_socket.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, its_errors.get(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all_signals;
  sigfillset(&all_signals);
  posix_spawnattr_setsigdefault(&attributes, &all_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const std::string& program = invocation.words.front();
  const int error = posix_spawnp(&pid, program.c_str(), &actions, &attributes,
                                 pointers_to(invocation.words).data(),
                                 pointers_to(invocation.environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + program);
  return {pid, std::move(socket), std::move(errors)};
}

void make_room_for(std::size_t children) {
  constexpr rlim_t for_all_else = 256;
  const rlim_t needed = children * Child::descriptors + for_all_else;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < needed) {
    throw std::runtime_error(
        fmt::format("{} hosts take {} file descriptors, and the limit is {}; raise `ulimit -Hn`",
                    children, needed, limit.rlim_max));
  }
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur + needed);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Children::Children(std::size_t count) {
  make_room_for(count);
  std::signal(SIGCHLD, SIG_DFL);  // If our parent has left it ignored, waitpid() tells nothing.
  watchdog_ = spawn({{"/bin/sh", "-c", fmt::format("exec 2>/dev/null{}", watchdog_script)},
                     {"PATH=/usr/bin:/bin"}});
}

Children::~Children() {
  watchdog_.socket = Descriptor();
  // The children are reaped too, or the watchdog would take them for alive.
  while (watchdog_.pid != 0) {
    const pid_t ended = wait(nullptr);
    if (ended == watchdog_.pid || (ended < 0 && errno != EINTR)) break;
  }
}

Child Children::start(const Invocation& invocation) {
  Child child = spawn(invocation);
  tell_watchdog('+', child.pid);
  started_.insert(child.pid);
  return child;
}

std::optional<Children::Ending> Children::reap() {
  Ending ending;
  while ((ending.pid = waitpid(-1, &ending.status, WNOHANG)) > 0) {
    if (ending.pid == watchdog_.pid) watchdog_.pid = 0;
    if (started_.erase(ending.pid) == 0) continue;
    tell_watchdog('-', ending.pid);
    return ending;
  }
  return std::nullopt;
}

void Children::tell_watchdog(char sign, pid_t pid) const {
  const std::string line = fmt::format("{} {}\n", sign, pid);
  while (send(watchdog_.socket.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0 &&
         errno == EINTR) {
  }
}

}  // namespace cli::launch
