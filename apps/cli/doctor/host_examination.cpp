#include "host_examination.hpp"

#include <nlohmann/json.hpp>

#include "../launch/network.hpp"
#include "examination.hpp"
#include "hearing.hpp"

namespace cli::doctor {
namespace {

/// With the fabric and the port that the user gave. The plan's would hide a device that is broken,
/// since it goes around that.
verbcast::EndpointOptions options_to_examine(verbcast::EndpointOptions planned, const Json& order) {
  planned.fabric.reset();
  if (order.contains("fabric")) planned.fabric = order["fabric"].get<verbcast::FabricKind>();
  if (order.contains("range"))
    planned.range = verbcast::Prefix::parse(order["range"].get<std::string>());
  planned.udp_port = order.at("udp_port");
  planned.claim_time = std::chrono::milliseconds(order.at("claim_ms").get<std::int64_t>());
  return planned;
}

void probe_others(verbcast::Endpoint& endpoint, verbcast::Membership& member, const Json& members,
                  launch::Launcher& launcher) {
  std::vector<verbcast::Peer> peers;
  for (const Json& each : members.at("peers"))
    peers.push_back({{each.at(0).get<std::array<std::uint8_t, 16>>()}, each.at(1), each.at(2)});
  Hearing hearing(endpoint, member, std::move(peers), members.at("own"), members.at("large"));
  for (bool reported = false; !launcher.is_gone() && !launcher.is_silent(); launcher.receive()) {
    hearing.step();
    if (hearing.is_complete() && !std::exchange(reported, true))
      launcher.send({{"heard", Json::binary(hearing.heard())}});
  }
}

}  // namespace

void examine_for_launcher(const Json& order, launch::Launcher& launcher) {
  Json answer{{"findings", Json::array()}};
  Report report([&](std::string_view check, const Finding& finding) {
    answer["findings"].push_back(
        {check, finding.verdict, finding.detail, finding.cure.advice, finding.cure.command});
  });
  verbcast::EndpointOptions options{.interface = order.at("network").at("interface")};
  std::optional<Finding> unreachable;
  try {
    options = launch::endpoint_in(order.at("network"));
  } catch (const verbcast::Error& error) {
    unreachable = Finding::failed(error.what(), {"Give it an address there, or a route."});
  }
  if (const auto subject = examine_host(options_to_examine(options, order), report))
    run_trial(*subject, !unreachable, report);

  std::optional<verbcast::Endpoint> endpoint;
  verbcast::Membership member;
  if (!unreachable && order.contains("group")) {
    try {
      const auto group = verbcast::Group::parse(order["group"].get<std::string>());
      member = endpoint.emplace(options).join(group, {.loopback = false});
      member.wait(std::chrono::seconds(5));
      const verbcast::Peer own = member.source();
      answer["peer"] = {own.gid.bytes, own.qpn, own.lid};
      answer["max_payload"] = member.max_payload();
    } catch (const verbcast::Error& error) {
      unreachable = Finding::failed(error.what(), {});
    }
  }
  if (unreachable) report.add("network", *unreachable);
  launcher.send(answer);
  const Json members = launcher.await();  // A host that has not joined is dismissed instead.
  if (endpoint) probe_others(*endpoint, member, members, launcher);
}

}  // namespace cli::doctor
