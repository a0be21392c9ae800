// The options of the commands that run on many hosts.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "../command_line.hpp"

namespace cli::launch {

struct LaunchOptions {
  std::vector<std::string> lists;  ///< Of --hosts.
  std::vector<std::string> files;  ///< Of --hostfile.
  std::vector<std::string> rsh;    ///< Its words. Empty: ssh, or srun in a Slurm job.
  std::size_t parallel = 32;       ///< Logins under way at a time; as pdsh's fanout.
  std::chrono::milliseconds deadline = verbcast::SenderOptions{}.deadline;

  [[nodiscard]] bool names_hosts() const noexcept { return !lists.empty() || !files.empty(); }
  /// Those that are named, or else the Slurm job's. Throws Error (invalid_argument), also for none.
  [[nodiscard]] std::vector<std::string> hosts() const;
};

void declare_launch_options(Command& command, LaunchOptions& to);

}  // namespace cli::launch
