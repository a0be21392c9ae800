// The command selftest: the order of its trials, and its report.
#include <sys/utsname.h>

#include <algorithm>

#include <fmt/core.h>

#include "../commands.hpp"
#include "../doctor/examination.hpp"
#include "../session.hpp"
#include "base/sysfs.hpp"
#include "datagram_trials.hpp"
#include "discovery/device_drops.hpp"
#include "jobs.hpp"
#include "server.hpp"

namespace cli::selftest {
namespace {

struct SelftestArguments : CommonArguments {
  bool serves = false;
  std::size_t servers = 0;
  std::optional<verbcast::Group> home;
};

verbcast::Group home_group(const SelftestArguments& arguments,
                           const verbcast::Interface& interface) {
  const bool only_ipv6 = !interface.addresses.empty() &&
                         std::ranges::none_of(interface.addresses, &verbcast::IpAddress::is_ipv4,
                                              &verbcast::Prefix::address);
  // On InfiniBand the second admits ports of every rate.
  const bool infiniband = interface.rdma && interface.rdma->link == verbcast::LinkType::infiniband;
  return arguments.home.value_or(
      verbcast::Group::parse(only_ipv6 || infiniband ? "ff15::efff:2f50" : "239.255.47.80"));
}

std::filesystem::path sysfs_of(const doctor::KernelDevice& device) {
  return std::filesystem::path("/sys/class/infiniband") / device.name;
}

Finding describe_host(const Subject& subject) {
  utsname system{};
  uname(&system);
  std::string text = fmt::format("verbcast {}, Linux {} on {}", verbcast::version(), system.release,
                                 system.machine);
  if (subject.interface.rate_mbps != 0)
    text += fmt::format(", {:g} Gbit/s", subject.interface.rate_mbps / 1000.0);
  for (const char* const file : {"hca_type", "board_id", "fw_ver"}) {
    const std::string value =
        subject.device ? verbcast::detail::first_line(sysfs_of(*subject.device) / file) : "";
    if (!value.empty()) text += fmt::format(", {} {}", file, value);
  }
  return Finding::ok(text);
}

Finding find_servers(const Subject& subject, std::size_t wanted, Conversation& talk) {
  talk.find_servers(wanted);
  const std::string names = talk.missing_from({});
  if (talk.servers.size() >= std::max<std::size_t>(wanted, 1)) return Finding::ok(names);
  return Finding::failed(
      talk.servers.empty() ? "no other host answers on " + talk.home.group().to_string()
                           : fmt::format("of {}, only these answer: {}", wanted, names),
      {std::string(
           "Start `verbcast selftest --serve` on other hosts. If it runs, multicast does not "
           "pass between them: ") +
       (subject.on_infiniband() ? "check that they are full members of one partition."
                                : "check the VLAN, the switch's IGMP snooping and its querier, "
                                  "firewalls, and that all have the same UDP port.")});
}

Finding try_stream(const Subject& subject, Conversation& talk) {
  verbcast::StreamSender sender(
      verbcast::Group::any(), {.endpoint = subject.options, .min_receivers = talk.servers.size()});
  sender.wait_joined(std::chrono::seconds(10) + subject.options.claim_time);
  talk.ask({.kind = Note::Kind::stream, .text = sender.membership().group().to_string()});
  return Finding::ok(send_stream(sender, talk.servers.size()));
}

Finding try_team(const Subject& subject, Conversation& talk) {
  constexpr std::size_t most_servers = 32;  // Their ids must fit one note.
  std::vector<std::uint64_t> ids;
  for (const auto& [id, server] : talk.servers) {
    if (ids.size() < most_servers) ids.push_back(id);
  }
  const Note request = team_request(ids);
  talk.ask(request);
  return Finding::ok(
      run_team({request.number, 0, 1 + ids.size()}, talk.home.group(), subject.options));
}

Finding outcome_of(auto trial) try { return trial(); } catch (const CutShort&) {
  throw;
} catch (const std::runtime_error& error) {
  return Finding::failed(error.what(), {});
}

Finding describe_drops(const std::optional<verbcast::detail::DeviceDrops>& drops) {
  if (!drops) return Finding::skipped("no device is used");
  const verbcast::detail::DropCounts counts = drops->since_start();
  if (counts.empty()) return Finding::ok("the device has counted none");
  return Finding::warning("the device has dropped packets: " + verbcast::detail::to_string(counts),
                          {"For out_of_buffer, raise `ulimit -l` or `receive_depth`. For a port's "
                           "errors, check its cable."});
}

void run_trials(const SelftestArguments& arguments, const Subject& subject,
                doctor::Report& report) {
  constexpr std::array<std::pair<const char*, Finding (*)(const Subject&, Conversation&)>, 8>
      with_servers{{
          {"send_only", try_send_only},
          {"largest", try_largest},
          {"batch", try_batch},
          {"ipv6", try_ipv6},
          {"replies", try_replies},
          {"latency", measure_latency},
          {"stream", try_stream},
          {"team", try_team},
      }};
  std::optional<verbcast::detail::DeviceDrops> drops;
  if (subject.port() != nullptr && subject.device)
    drops.emplace(sysfs_of(*subject.device) / "ports" / subject.device->port, true);

  std::optional<Conversation> talk;
  report.add("join", outcome_of([&] {
               talk.emplace(subject.options, home_group(arguments, subject.interface));
               return Finding::ok("joined " + talk->home.group().to_string());
             }));
  if (!talk) return;
  report.add("loopback", outcome_of([&] { return try_loopback(subject, *talk); }));
  report.add("servers", find_servers(subject, arguments.servers, *talk));
  if (talk->servers.empty()) return;
  bool is_broken = false;
  for (const auto& [name, trial] : with_servers) {
    // A stream or a team would only wait out its time, and then tell less.
    const bool is_job = trial == try_stream || trial == try_team;
    const Finding finding = is_job && is_broken
                                ? Finding::skipped("not tried, because of the failure above")
                                : outcome_of([&, run = trial] { return run(subject, *talk); });
    is_broken = is_broken || finding.verdict == doctor::Verdict::failed;
    report.add(name, finding);
  }
  report.add("claims", outcome_of([&] { return try_claims(subject, talk); }));
  report.add("drops", describe_drops(drops));
}

Exit run_selftest(const SelftestArguments& arguments) try {
  if (arguments.endpoint.interface.empty()) {
    throw verbcast::Error(verbcast::Status::invalid_argument,
                          "selftest loads the network, so name its interface with -i");
  }
  if (arguments.endpoint.unicast_port != 0) {
    throw verbcast::Error(
        verbcast::Status::invalid_argument,
        "selftest opens several endpoints, which cannot share one --unicast-port");
  }
  if (arguments.serves)
    return serve(arguments,
                 home_group(arguments, verbcast::find_interface(arguments.endpoint.interface)));
  doctor::Report report(arguments.json);
  const std::optional<Subject> subject = doctor::examine_host(arguments.endpoint, report);
  if (subject) report.add("host", describe_host(*subject));
  if (subject && !report.has_failure()) run_trials(arguments, *subject, report);
  report.finish(subject ? &*subject : nullptr);
  return report.has_failure() ? Exit::failed : Exit::done;
} catch (const CutShort& when) {
  return transfer_cut_short(when.what());
}

}  // namespace
}  // namespace cli::selftest

void cli::declare_selftest(CommandSet& commands) {
  auto [command, to] = commands.add("selftest", "Try every feature between this host and others",
                                    selftest::run_selftest);
  command.endpoint_options()
      .flag("--serve", "Be one of the other hosts, until stopped", to.serves)
      .integer<std::size_t>("--servers", "How many must answer [whoever does, and at least 1]",
                            to.servers, 1, 1024)
      .excludes("--serve")
      .text("--group", "GROUP", "Where the hosts meet [239.255.47.80, or ff15::efff:2f50]",
            [&home = to.home](const std::string& text) { home = verbcast::Group::parse(text); });
}
