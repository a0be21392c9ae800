// What an endpoint tells `verbcast stat`. docs/watching.md has the keys.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <verbcast/stream.hpp>

namespace verbcast::detail {

struct GroupSnapshot {
  std::uint64_t id = 0;
  Group group{};
  Role role = Role::full;
  const char* state = "";
  GroupCounters counters{};
  std::optional<Error> error{};
};

struct StreamSnapshot {
  std::uint64_t id = 0;
  StreamCounters counters{};
  /// Only at a sender. The slowest comes first.
  std::optional<std::vector<ReceiverStatus>> receivers{};
  bool relayed = false;  ///< Only at a receiver.
};

struct EndpointSnapshot {
  std::string interface{};
  FabricKind fabric{};
  std::optional<Error> outage{};
  Counters counters{};
  std::vector<GroupSnapshot> groups{};
  std::vector<StreamSnapshot> streams{};
  std::map<std::string, std::uint64_t> device_drops{};
};

/// One line of ASCII. `number` tells the endpoints of a process apart.
std::string to_json(const EndpointSnapshot& endpoint, std::uint64_t number);

}  // namespace verbcast::detail
