#include "stat/snapshot.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/errors.hpp"
#include "stat/counters.hpp"

namespace verbcast::detail {
namespace {

using Json = nlohmann::ordered_json;

Json counters_json(const auto& names, const auto& counters) {
  Json object;
  for (const auto& [name, field] : names) object[name] = counters.*field;
  return object;
}

Json group_json(const GroupSnapshot& group) {
  Json object{{"id", group.id},
              {"group", group.group.to_string()},
              {"role", group.role == Role::full ? "full" : "send_only"},
              {"state", group.state},
              {"counters", counters_json(group_counters, group.counters)}};
  if (group.error) object["reason"] = printable(group.error->what());
  return object;
}

Json receiver_json(const ReceiverStatus& receiver) {
  return {{"name", printable(receiver.name)},
          {"source", receiver.address.to_string()},
          {"packets_behind", receiver.packets_behind},
          {"rate", receiver.rate},
          {"round_trip_ns", receiver.round_trip.count()},
          {"lost", receiver.lost},
          {"repairs", receiver.repairs},
          {"relayed", receiver.relayed}};
}

Json stream_json(const StreamSnapshot& stream) {
  Json object{{"role", stream.receivers ? "sender" : "receiver"},
              {"id", fmt::format("{:016x}", stream.id)},
              {"counters", counters_json(stream_counters, stream.counters)}};
  if (!stream.receivers) {
    object["relayed"] = stream.relayed;
    return object;
  }
  object["receivers"] = stream.receivers->size();
  if (stream.receivers->empty()) return object;
  object["slowest"] = receiver_json(stream.receivers->front());
  for (const ReceiverStatus& each : *stream.receivers)
    object["each_receiver"].push_back(receiver_json(each));
  return object;
}

}  // namespace

std::string to_json(const EndpointSnapshot& endpoint, std::uint64_t number) {
  Json object{{"pid", getpid()},
              {"program", printable(program_invocation_short_name)},
              {"endpoint", number},
              {"interface", printable(endpoint.interface)},
              {"fabric", to_string(endpoint.fabric)}};
  if (endpoint.outage) object["outage"] = printable(endpoint.outage->what());
  object["counters"] = counters_json(endpoint_counters, endpoint.counters);
  if (!endpoint.device_drops.empty()) object["device_drops"] = endpoint.device_drops;
  object["groups"] = Json::array();
  object["streams"] = Json::array();
  for (const GroupSnapshot& each : endpoint.groups) object["groups"].push_back(group_json(each));
  for (const StreamSnapshot& each : endpoint.streams)
    object["streams"].push_back(stream_json(each));
  return object.dump();
}

}  // namespace verbcast::detail
