#include "examination.hpp"

#include <array>

#include <fmt/core.h>

#include "base/environment.hpp"
#include "checks.hpp"
#include "system.hpp"
#include "trial.hpp"

namespace cli::doctor {
namespace {

using verbcast::FabricKind;

constexpr std::array<std::pair<const char*, Finding (*)(const Subject&)>, 9> passive_checks{{
    {"link", check_link},
    {"address", check_address},
    {"device", check_device},
    {"permissions", check_permissions},
    {"locked_memory", check_locked_memory},
    {"socket_buffers", check_socket_buffers},
    {"reverse_path", check_reverse_path},
    {"mtu", check_mtu},
    {"udp_port", check_udp_port},
}};

verbcast::EndpointOptions with_environment(verbcast::EndpointOptions options) {
  namespace environment = verbcast::detail::environment;
  if (options.udp_port == 0) {
    options.udp_port =
        static_cast<std::uint16_t>(environment::number("VERBCAST_UDP_PORT", 1, 65535).value_or(0));
  }
  if (options.interface.empty()) options.interface = environment::text("VERBCAST_INTERFACE");
  if (options.interface.empty()) options.interface = "local";
  return options;
}

/// Decides as an endpoint does, but also for an interface on which none could be opened.
Subject subject_of(const verbcast::EndpointOptions& options) {
  constexpr std::uint16_t local_udp_port = 4792;
  verbcast::Interface interface = verbcast::find_interface(options.interface);
  const bool local = interface.fabric == FabricKind::shm;
  const FabricKind fabric = options.fabric.value_or(interface.fabric);
  if (local && fabric == FabricKind::udp) interface = verbcast::find_interface(interface.name);
  std::uint16_t udp_port = local ? local_udp_port : roce_udp_port;
  if (fabric == FabricKind::udp && options.udp_port != 0) udp_port = options.udp_port;
  return {options, interface, fabric, udp_port, verbcast::detail::kernel_device_under(interface)};
}

Finding describe_choice(const Subject& subject) {
  const verbcast::Interface& interface = subject.interface;
  const std::string choice =
      fmt::format("{}, fabric {}", interface.name, to_string(subject.fabric));
  if (interface.loopback)
    return Finding::ok(choice + "; it reaches only this host, so name another with -i for more");
  if (subject.fabric != FabricKind::shm) return Finding::ok(choice);
  return Finding::failed("shared memory cannot use " + interface.name,
                         {"Leave out --fabric shm, or name `local`."});
}

// The library does not know a port that it cannot open, though the kernel may.
void report_unknown(const verbcast::EndpointOptions& options, const verbcast::Error& error,
                    Report& report) {
  report.add("interface", Finding::failed(error.what(), {"Name one of those that `verbcast "
                                                         "interfaces` lists."}));
  const auto device = verbcast::detail::kernel_device_named(options.interface);
  if (!device) return;
  for (const verbcast::Interface& each : verbcast::list_interfaces()) {
    if (each.rdma && each.rdma->device == device->name) return;  // Only the P_Key was wrong.
  }
  const Subject port{options, {}, FabricKind::verbs, roce_udp_port, device};
  report.add("device", check_device(port));
  report.add("permissions", check_permissions(port));
}

}  // namespace

std::optional<Subject> examine_host(const verbcast::EndpointOptions& given, Report& report) {
  const verbcast::EndpointOptions options = with_environment(given);
  Subject subject;
  try {
    subject = subject_of(options);
  } catch (const verbcast::Error& error) {
    report_unknown(options, error, report);
    return std::nullopt;
  }
  report.add("interface", describe_choice(subject));
  for (const auto& [name, check] : passive_checks) report.add(name, check(subject));
  return subject;
}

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

}  // namespace cli::doctor
