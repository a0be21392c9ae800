// The command doctor.
#include "../commands.hpp"
#include "../session.hpp"
#include "examination.hpp"
#include "system.hpp"
#include "trial.hpp"

namespace cli::doctor {
namespace {

void run_trial(const Subject& subject, bool asked_for, Report& report) {
  std::string obstacle;
  if (report.has_failure()) {
    obstacle = "not tried, because of the failure above";
  } else if (!asked_for && !subject.interface.loopback) {
    obstacle = "nothing leaves this host unless you say -i " + shell_word(subject.interface.name);
  }
  Trial trial(subject);
  const Finding joined = obstacle.empty() ? trial.join() : Finding::skipped(obstacle);
  report.add("join", joined);
  report.add("send",
             joined.verdict == Verdict::ok ? trial.send() : Finding::skipped("nothing is joined"));
}

Exit examine(const CommonArguments& arguments) {
  Report report(arguments.json);
  const std::optional<Subject> subject = examine_host(arguments.endpoint, report);
  if (subject) run_trial(*subject, !arguments.endpoint.interface.empty(), report);
  report.finish(subject ? &*subject : nullptr);
  return report.has_failure() ? Exit::failed : Exit::done;
}

// A signal is no bill of health, so it does not end this command with 0 as it does others.
Exit run_doctor(const CommonArguments& arguments) try {
  return examine(arguments);
} catch (const CutShort& when) {
  return transfer_cut_short(when.what());
}

}  // namespace
}  // namespace cli::doctor

void cli::declare_doctor(CommandSet& commands) {
  commands.add("doctor", "Find out why multicast does not work here", doctor::run_doctor)
      .first.endpoint_options();
}
