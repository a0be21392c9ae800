// The local command that starts `verbcast agent` on a host: ssh, srun or the user's own.
#pragma once

#include <string>
#include <vector>

#include "children.hpp"
#include "host_list.hpp"

namespace cli::launch {

/// Empty outside a job.
HostList slurm_job_nodes();

class RemoteShell {
 public:
  /// `rsh` has the words of --rsh, or none.
  explicit RemoteShell(std::vector<std::string> rsh);

  /// It holds no path but that of this program. All else goes to the agent's standard input.
  [[nodiscard]] Invocation invocation(const std::string& host) const;
  /// For an agent on this host.
  [[nodiscard]] Invocation local() const;

 private:
  [[nodiscard]] Invocation srun(const std::string& node) const;

  std::vector<std::string> rsh_;
  std::string job_;  // The Slurm job's id, or empty.
  HostList job_nodes_;
  std::string shell_text_;
};

}  // namespace cli::launch
