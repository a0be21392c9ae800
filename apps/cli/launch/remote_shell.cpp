#include "remote_shell.hpp"

#include <unistd.h>

#include <filesystem>

#include <fmt/core.h>

#include "base/environment.hpp"

namespace cli::launch {
namespace {

namespace environment = verbcast::detail::environment;

/// As one word for sh, csh and fish alike. They differ on three characters between single quotes,
/// so those stand outside.
std::string quoted_for_shell(std::string_view text) {
  std::string word = "'";
  for (const char each : text) {
    const bool is_special = each == '\'' || each == '\\' || each == '!';
    word += is_special ? fmt::format("'\\{}'", each) : std::string(1, each);
  }
  return word + "'";
}

// The login shell may be any, so it only starts sh.
std::string agent_shell_text() {
  constexpr std::string_view script =
      R"(test -x "$0" && exec "$0" agent; command -v verbcast >/dev/null && exec verbcast agent; )"
      R"(echo "verbcast is not installed there, neither at $0 nor on PATH" >&2; exit 127)";
  return fmt::format("exec /bin/sh -c {} {}", quoted_for_shell(script),
                     quoted_for_shell(std::filesystem::read_symlink("/proc/self/exe").native()));
}

std::vector<std::string> own_environment() {
  std::vector<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) variables.emplace_back(*each);
  return variables;
}

}  // namespace

HostList slurm_job_nodes() {
  HostList nodes;
  const std::string_view list = environment::text("SLURM_JOB_NODELIST");
  nodes.add(list.empty() ? environment::text("SLURM_NODELIST") : list);
  return nodes;
}

RemoteShell::RemoteShell(std::vector<std::string> rsh)
    : rsh_(std::move(rsh)),
      job_(environment::text("SLURM_JOB_ID")),
      shell_text_(agent_shell_text()) {
  if (rsh_.empty() && !job_.empty()) job_nodes_ = slurm_job_nodes();
}

Invocation RemoteShell::invocation(const std::string& host) const {
  if (job_nodes_.contains(host) || (!job_.empty() && rsh_ == std::vector<std::string>{"srun"}))
    return srun(host);
  // Nobody could answer the prompts of many logins at once.
  std::vector<std::string> words =
      rsh_.empty() ? std::vector<std::string>{"ssh", "-oBatchMode=yes", "-T"} : rsh_;
  words.insert(words.end(), {host, shell_text_});
  return {words, own_environment()};
}

Invocation RemoteShell::local() const {
  return {{"/bin/sh", "-c", shell_text_}, own_environment()};
}

// Each node gets a step of its own, since one step for all would fail with any of its nodes.
Invocation RemoteShell::srun(const std::string& node) const {
  // srun takes these for options, and they describe the job's or another step's tasks.
  std::vector<std::string> variables = own_environment();
  std::erase_if(variables, [](const std::string& each) {
    return (each.starts_with("SLURM_") && !each.starts_with("SLURM_CONF")) ||
           each.starts_with("SRUN_");
  });
  // With --overlap, the step neither waits for the CPUs and memory of others nor keeps them out.
  return {{"srun", "--jobid=" + job_, "--nodelist=" + node, "--nodes=1", "--ntasks=1", "--overlap",
           "--whole", "--cpu-bind=none", "--mpi=none", "--job-name=verbcast", "--quiet", "/bin/sh",
           "-c", shell_text_},
          variables};
}

}  // namespace cli::launch
