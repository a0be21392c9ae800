// Child processes that do not outlive this one, even if it is killed.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace cli::launch {

using verbcast::detail::Descriptor;

struct Invocation {
  std::vector<std::string> words;
  std::vector<std::string> environment;
};

/// It leads a session of its own: it cannot prompt at our terminal, Ctrl-C does not reach it, and
/// one signal reaches all that it has started.
struct Child {
  pid_t pid = 0;
  Descriptor socket;  ///< Our end of its standard input and output.
  Descriptor errors;  ///< Our end of its standard error.

  static constexpr std::size_t descriptors = 2;
};

class Children {
 public:
  struct Ending {
    pid_t pid = 0;
    int status = 0;  ///< As waitpid() gives it.
  };

  /// Makes room for the descriptors of `count` children. Throws if their limit is too low.
  explicit Children(std::size_t count);
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  /// Ends those that are left.
  ~Children();

  /// Throws std::system_error.
  Child start(const Invocation& invocation);
  /// One that has ended, if any has. Does not block.
  std::optional<Ending> reap();

 private:
  void tell_watchdog(char sign, pid_t pid) const;

  Child watchdog_;
  std::set<pid_t> started_;  // And not yet reaped.
};

}  // namespace cli::launch
