// The command doctor.
#include "../commands.hpp"
#include "../launch/remote_shell.hpp"
#include "../session.hpp"
#include "base/environment.hpp"
#include "examination.hpp"
#include "hosts.hpp"

namespace cli::doctor {
namespace {

struct DoctorArguments : CommonArguments {
  launch::LaunchOptions launch;
  bool only_here = false;
};

Exit examine(const CommonArguments& arguments) {
  Report report(arguments.json);
  const std::optional<Subject> subject = examine_host(arguments.endpoint, report);
  if (subject) run_trial(*subject, !arguments.endpoint.interface.empty(), report);
  report.finish(subject ? &*subject : nullptr);
  return report.has_failure() ? Exit::failed : Exit::done;
}

bool is_for_many_hosts(const DoctorArguments& arguments) {
  if (arguments.launch.names_hosts() || !arguments.launch.rsh.empty()) return true;
  // Under `srun verbcast doctor`, each task examines its own node.
  const bool is_one_of_many =
      verbcast::detail::environment::number("SLURM_STEP_NUM_TASKS", 0, UINT32_MAX) > 1U;
  return !arguments.only_here && !is_one_of_many && !launch::slurm_job_nodes().names().empty();
}

// A signal is no bill of health, so it does not end this command with 0 as it does others.
Exit run_doctor(const DoctorArguments& arguments) try {
  return is_for_many_hosts(arguments) ? examine_hosts(arguments, arguments.launch)
                                      : examine(arguments);
} catch (const CutShort& when) {
  return transfer_cut_short(when.what());
}

}  // namespace
}  // namespace cli::doctor

void cli::declare_doctor(CommandSet& commands) {
  auto [command, to] =
      commands.add("doctor", "Find out why multicast does not work here", doctor::run_doctor);
  launch::declare_launch_options(command, to.launch);
  command.flag("--here", "Only this host, also in a Slurm job", to.only_here)
      .excludes("--hosts")
      .excludes("--hostfile")
      .endpoint_options();
}
