#include "launch_options.hpp"

#include "host_file.hpp"
#include "remote_shell.hpp"

namespace cli::launch {

std::vector<std::string> LaunchOptions::hosts() const {
  HostList all = names_hosts() ? HostList() : slurm_job_nodes();
  for (const std::string& list : lists) all.add(list);
  for (const std::string& file : files) read_host_file(file, all);
  if (!all.names().empty()) return all.names();
  throw verbcast::Error(verbcast::Status::invalid_argument,
                        names_hosts() ? "--hosts names no host"
                                      : "this is no Slurm job, so give --hosts or --hostfile");
}

void declare_launch_options(Command& command, LaunchOptions& to) {
  command
      .text("--hosts", "LIST", "Such as 'gpu[01-16],login2' [the nodes of the Slurm job]",
            [&to](const std::string& list) { to.lists.push_back(list); })
      .repeatable()
      .text("--hostfile", "FILE", "A file with a host on each line",
            [&to](const std::string& file) { to.files.push_back(file); })
      .repeatable()
      .text("--rsh", "COMMAND", "Called as COMMAND HOST SHELL-TEXT [ssh, or srun in a Slurm job]",
            [&to](const std::string& text) {
              const std::vector<std::string_view> words = split(text, " \t");
              if (words.empty()) refuse_value("--rsh", "a command, such as 'ssh -p 2222'", text);
              to.rsh.assign(words.begin(), words.end());
            })
      .integer<std::size_t>("--parallel", "How many logins are under way at a time [32]",
                            to.parallel, 1, HostList::max_hosts)
      .deadline("Go on without a host that is silent or stuck for so long [10]", to.deadline);
}

}  // namespace cli::launch
