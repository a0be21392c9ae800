// The command stat.
#include <poll.h>
#include <unistd.h>

#include <fmt/core.h>

#include "../commands.hpp"
#include "../stop.hpp"
#include "format.hpp"

namespace cli {
namespace {

struct StatArguments : CommonArguments {
  std::chrono::nanoseconds interval = std::chrono::seconds(1);
  bool watch = false;
  bool prometheus = false;
};

/// Or until a stop.
void sleep_until(std::chrono::steady_clock::time_point time) {
  using std::chrono::milliseconds;
  for (auto now = std::chrono::steady_clock::now(); now < time && !stop::requested();
       now = std::chrono::steady_clock::now()) {
    pollfd stopped{stop::fd(), POLLIN, 0};
    poll(&stopped, 1,
         static_cast<int>(
             std::min(std::chrono::ceil<milliseconds>(time - now), milliseconds(60'000)).count()));
  }
}

void print_survey(const Survey& survey, const StatArguments& arguments, Output& output) {
  if (arguments.prometheus) {
    print_for_prometheus(survey, output);
  } else if (arguments.json) {
    for (const Json& report : survey.reports) {
      Json line{{"event", "endpoint"}};
      line.update(report);
      output.json(line);
    }
    for (const int pid : survey.silent)
      output.json({{"event", "silent"}, {"pid", pid > 0 ? Json(pid) : Json()}});
  } else {
    if (std::string_view clear = "\x1b[H\x1b[2J"; arguments.watch && isatty(STDOUT_FILENO) == 1)
      write_all(STDOUT_FILENO, clear);
    print_for_people(survey, output);
    output.flush();
    if (survey.reports.empty() && survey.silent.empty())
      say("this user has no endpoint open in this network namespace");
    for (const int pid : survey.silent) {
      say(fmt::format("{} does not answer: it is stopped, or has manual progress and is busy",
                      pid > 0 ? fmt::format("process {}", pid) : "a process"));
    }
  }
  if (arguments.watch && !arguments.json) output.line("");
  output.flush();
}

Exit run_stat(const StatArguments& arguments) {
  Output output;
  Survey earlier = take_survey();
  // Prometheus works out its own rates.
  if (!arguments.watch && (arguments.prometheus || earlier.reports.empty())) {
    print_survey(earlier, arguments, output);
    return Exit::done;
  }
  do {
    sleep_until(earlier.taken + arguments.interval);
    Survey survey = take_survey();
    add_rates(survey, earlier);
    print_survey(survey, arguments, output);
    earlier = std::move(survey);
  } while (arguments.watch && !stop::requested());
  return Exit::done;
}

}  // namespace

void declare_stat(CommandSet& commands) {
  auto [command, to] = commands.add(
      "stat", "Show the endpoints, groups and streams of this user's processes", run_stat);
  command.without_interface()
      .flag("--watch", "Again after each interval, until --timeout or a signal", to.watch)
      .flag("--prometheus", "Print Prometheus's text format", to.prometheus)
      .excludes("--json")
      .interval("The time over which rates are taken [1]", to.interval);
}

}  // namespace cli
