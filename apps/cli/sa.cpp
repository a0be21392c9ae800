// `verbcast sa list`, `sa join` and `sa prune`.
#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "session.hpp"

namespace cli {
namespace {

struct SaArguments : CommonArguments {
  verbcast::SaOptions sa;
};
struct SaListArguments : SaArguments {
  std::optional<std::uint64_t> sm_key;
};
struct SaJoinArguments : SaArguments {
  std::vector<verbcast::Group> groups;
  verbcast::SaJoinOptions join;
};

/// The name of each join state on the command line.
constexpr std::array<std::pair<const char*, verbcast::JoinState>, 4> join_states{
    {{"full", verbcast::JoinState::full},
     {"non-member", verbcast::JoinState::non_member},
     {"send-only", verbcast::JoinState::send_only_non_member},
     {"send-only-full", verbcast::JoinState::send_only_full}}};

using verbcast::GroupRecord;
using verbcast::SaMembership;

// How long a call may keep us from noticing a stop.
constexpr std::chrono::milliseconds sa_slice{50};

/// These commands talk to the subnet administrator, so they have no use for `local`.
Command& add_port_options(Command& command, SaArguments& to) {
  return command
      .interface_help(
          "DEVICE:PORT[:PKEY] or an IPoIB interface [$VERBCAST_INTERFACE, or the first active "
          "port]")
      .seconds<std::chrono::milliseconds>(
          "--sa-timeout", "Give up on a request that has no answer for so long [7.5]",
          to.sa.timeout, {0.015, 600});
}

verbcast::JoinState parse_state(const std::string& text) {
  for (const auto& [name, state] : join_states) {
    if (text == name) return state;
  }
  refuse_value("--state", "full, non-member, send-only or send-only-full", text);
}

/// 0 if none is given.
std::uint64_t sm_key_of(const SaListArguments& arguments) {
  if (arguments.sm_key) return *arguments.sm_key;
  constexpr const char* variable = "VERBCAST_SM_KEY";
  const std::string text(verbcast::detail::environment::text(variable));
  return text.empty() ? 0 : parse_integer(variable, text, 0, UINT64_MAX);
}

verbcast::SaClient open_client(const SaArguments& arguments) {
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

void print_group(const verbcast::GroupTable::Entry& group, const SaListArguments& arguments,
                 Output& output) {
  if (!arguments.json) {
    output.line(record_as_text(group.record));
    for (const auto& [port, states] : group.members)
      output.line(fmt::format("  {} {}", port.to_string(), fmt::join(state_names(states), ",")));
    return;
  }
  Json object = record_as_json(group.record);
  if (sm_key_of(arguments) != 0) object["members"] = Json::array();
  for (const auto& [port, states] : group.members)
    object["members"].push_back({{"port", port.to_string()}, {"states", state_names(states)}});
  output.json(object);
}

void report_sa_joined(const verbcast::RdmaPort& port, const SaMembership& member,
                      const SaArguments& arguments, Output& output) {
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

Exit run_sa_list(const SaListArguments& arguments) {
  const std::uint64_t sm_key = sm_key_of(arguments);
  verbcast::SaClient client = open_client(arguments);
  const auto table = until_stopped([&] { return client.list(sa_slice, sm_key); });
  if (!table) return transfer_cut_short("before the subnet administrator answered");
  Output output;
  for (const auto& group : table->groups) print_group(group, arguments, output);
  output.flush();
  if (table->cut) throw std::runtime_error("the table was cut short on its way: there is more");
  return Exit::done;
}

Exit run_sa_prune(const SaArguments& arguments) {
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

Exit run_sa_join(const SaJoinArguments& arguments) {
  using State = verbcast::Membership::State;
  using verbcast::EventKind;
  verbcast::SaClient client = open_client(arguments);
  std::vector<SaMembership> members;
  members.reserve(arguments.groups.size());
  for (const verbcast::Group& group : arguments.groups)
    members.push_back(client.join(group, arguments.join));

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

}  // namespace

void declare_sa(CommandSet& commands) {
  CommandSet sa = commands.add_set("sa", "Ask the InfiniBand subnet administrator");
  auto [list, to_list] = sa.add("list", "List the groups in this port's partitions", run_sa_list);
  add_port_options(list, to_list)
      .integer<std::uint64_t>("--sm-key",
                              "OpenSM's sa_key, to list the members too [$VERBCAST_SM_KEY]",
                              to_list.sm_key);

  auto [join, to] = sa.add("join", "Hold memberships until --timeout or a signal", run_sa_join);
  verbcast::SaJoinOptions& group = to.join;
  add_port_options(join.group_operands(to.groups, true), to)
      .text("--state", "STATE", "full, non-member, send-only or send-only-full [full]",
            [&group](const std::string& value) { group.state = parse_state(value); })
      .integer<std::uint32_t>("--mtu", "In bytes", group.mtu)
      .integer<std::uint32_t>("--rate", "In Mbit/s", group.rate_mbps)
      .integer<std::uint8_t>("--service-level", "0 to 15", group.service_level, 0, 15)
      .integer<std::uint8_t>("--traffic-class", "0 to 255", group.traffic_class)
      .integer<std::uint32_t>("--flow-label", "20 bits", group.flow_label, 0, 0xfffff)
      .integer<std::uint8_t>("--hop-limit", "0 to 255", group.hop_limit)
      .integer<std::uint8_t>("--scope", "Of the MGID [2, the subnet]", group.scope, 1, 15)
      .seconds<std::chrono::milliseconds>("--check-interval",
                                          "How often to check the memberships [5]",
                                          to.sa.check_interval, {0.001, 86'400});

  auto [prune, to_prune] =
      sa.add("prune", "Leave what killed processes had joined on this port", run_sa_prune);
  add_port_options(prune, to_prune);
}

}  // namespace cli
