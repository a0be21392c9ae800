// `verbcast sa list`, `sa join` and `sa prune`.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "session.hpp"

namespace cli {
namespace {

using verbcast::GroupRecord;
using verbcast::SaMembership;

// How long a call may keep us from noticing a stop.
constexpr std::chrono::milliseconds sa_slice{50};

verbcast::SaClient open_client(const Arguments& arguments) {
  verbcast::SaOptions options = arguments.sa;
  options.interface = arguments.endpoint.interface;
  return verbcast::SaClient(options);
}

/// Calls `step` until it gives a result, or a stop.
auto until_stopped(const auto& step) {
  auto result = step();
  while (!result && !stop::requested()) result = step();
  return result;
}

Json record_as_json(const GroupRecord& record) {
  return {{"mgid", record.mgid.to_string()},
          {"mlid", record.mlid},
          {"qkey", static_cast<std::uint32_t>(record.qkey)},
          {"pkey", static_cast<std::uint16_t>(record.pkey)},
          {"mtu", record.mtu},
          {"rate_mbps", record.rate_mbps},
          {"service_level", record.service_level},
          {"traffic_class", record.traffic_class},
          {"flow_label", record.flow_label},
          {"hop_limit", record.hop_limit},
          {"scope", record.scope}};
}

std::string record_as_text(const GroupRecord& record) {
  return fmt::format("{} mlid {:#x} qkey {:#x} pkey {:#x} mtu {} rate {:g} Gbit/s sl {}",
                     record.mgid.to_string(), record.mlid, static_cast<std::uint32_t>(record.qkey),
                     static_cast<std::uint16_t>(record.pkey), record.mtu, record.rate_mbps / 1e3,
                     record.service_level);
}

std::vector<std::string> state_names(std::uint8_t states) {
  std::vector<std::string> names;
  for (const auto& [name, state] : join_states) {
    if ((states & static_cast<std::uint8_t>(state)) != 0) names.emplace_back(name);
  }
  return names;
}

void print_group(const verbcast::GroupTable::Entry& group, const Arguments& arguments,
                 Output& output) {
  if (!arguments.json) {
    output.line(record_as_text(group.record));
    for (const auto& [port, states] : group.members)
      output.line(fmt::format("  {} {}", port.to_string(), fmt::join(state_names(states), ",")));
    return;
  }
  Json object = record_as_json(group.record);
  if (arguments.sm_key.value_or(0) != 0) object["members"] = Json::array();
  for (const auto& [port, states] : group.members)
    object["members"].push_back({{"port", port.to_string()}, {"states", state_names(states)}});
  output.json(object);
}

void report_sa_joined(const verbcast::RdmaPort& port, const SaMembership& member,
                      const Arguments& arguments, Output& output) {
  const std::string group = member.group().to_string();
  const std::string interface = fmt::format("{}:{}", port.device, port.port);
  const GroupRecord record = member.record();
  if (!arguments.json) {
    say(fmt::format("joined {} on {} ({})", group, interface, record_as_text(record)));
    return;
  }
  const std::uint32_t limit = member.group().payload_limit().value_or(record.mtu);
  Json object{{"event", "joined"},
              {"group", group},
              {"fabric", "verbs"},
              {"max_payload", std::min(limit, record.mtu)},
              {"interface", interface}};
  object.update(record_as_json(record));
  output.json(object);
}

}  // namespace

Exit run_sa_list(const Arguments& arguments) {
  verbcast::SaClient client = open_client(arguments);
  const auto table =
      until_stopped([&] { return client.list(sa_slice, arguments.sm_key.value_or(0)); });
  if (!table) return transfer_cut_short("before the subnet administrator answered");
  Output output;
  for (const auto& group : table->groups) print_group(group, arguments, output);
  output.flush();
  if (table->cut) throw std::runtime_error("the table was cut short on its way: there is more");
  return Exit::done;
}

Exit run_sa_prune(const Arguments& arguments) {
  verbcast::SaClient client = open_client(arguments);
  const auto left = until_stopped([&] { return client.prune(sa_slice); });
  if (!left) return transfer_cut_short("before all was pruned");
  Output output;
  for (const verbcast::Gid& mgid : *left) {
    if (arguments.json) {
      output.json({{"event", "pruned"}, {"mgid", mgid.to_string()}});
    } else {
      output.line(mgid.to_string());
    }
  }
  output.flush();
  if (left->empty() && !arguments.json) say("nothing to prune");
  return Exit::done;
}

Exit run_sa_join(const Arguments& arguments) {
  using State = verbcast::Membership::State;
  using verbcast::EventKind;
  verbcast::SaClient client = open_client(arguments);
  std::vector<SaMembership> members;
  members.reserve(arguments.groups.size());
  for (const verbcast::Group& group : arguments.groups)
    members.push_back(client.join(group, arguments.sa_join));

  Output output;
  while (!stop::requested()) {
    while (const auto event = client.next_event()) {
      if (event->kind == EventKind::joined) {
        report_sa_joined(client.port(), *std::ranges::find(members, event->id, &SaMembership::id),
                         arguments, output);
      } else if (event->kind == EventKind::lost) {
        report_trouble(*event, arguments, output);
      } else if (event->kind == EventKind::failed) {
        output.flush();
        throw verbcast::Error(event->status, event->reason);
      }
    }
    output.flush();
    if (std::ranges::all_of(members,
                            [](const auto& each) { return each.state() == State::lost; })) {
      throw std::runtime_error("no group is left");
    }
    sleep_on(client.fd(), -1);
  }

  const bool all_joined =
      std::ranges::none_of(members, [](const auto& each) { return each.record().mlid == 0; });
  members.clear();
  if (!all_joined) return cut_short();
  if (!client.flush(arguments.sa.timeout)) {
    throw std::runtime_error(
        "the subnet administrator did not confirm the leave; run `verbcast sa prune` later");
  }
  return Exit::done;
}

}  // namespace cli
