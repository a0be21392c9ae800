// <verbcast/sa.h>.
#include <verbcast/sa.h>

#include <deque>
#include <vector>

#include "c/boundary.hpp"

using namespace verbcast;
using namespace verbcast::c;

struct verbcast_sa {
  SaClient client;
  std::string reason{};  // Of the last event.
};

struct verbcast_sa_membership {
  SaMembership membership;
};

namespace {

verbcast_group_record record_to_c(const GroupRecord& record) noexcept {
  return {to_c(record.mgid),
          record.mlid,
          static_cast<std::uint16_t>(record.pkey),
          static_cast<std::uint32_t>(record.qkey),
          record.mtu,
          record.rate_mbps,
          record.flow_label,
          record.service_level,
          record.traffic_class,
          record.hop_limit,
          record.scope};
}

SaJoinOptions sa_join_options(const verbcast_sa_join_options* given) {
  const verbcast_sa_join_options from = read_options(given);
  SaJoinOptions to;
  if (const int state = checked(from.state, VERBCAST_JOIN_SEND_ONLY_FULL, "verbcast_join_state")) {
    to.state = static_cast<JoinState>(state);
  }
  if (from.mtu != 0) to.mtu = from.mtu;
  if (from.rate_mbps != 0) to.rate_mbps = from.rate_mbps;
  if (from.scope != 0) to.scope = from.scope;
  if (from.has_flow_label) to.flow_label = from.flow_label;
  if (from.has_service_level) to.service_level = from.service_level;
  if (from.has_traffic_class) to.traffic_class = from.traffic_class;
  if (from.has_hop_limit) to.hop_limit = from.hop_limit;
  return to;
}

/// A table with all that it points to.
struct OwningTable : verbcast_group_table {
  explicit OwningTable(const GroupTable& table) : verbcast_group_table{nullptr, table.cut} {
    const verbcast_group_entry** link = &first;
    for (const GroupTable::Entry& group : table.groups) {
      std::vector<verbcast_group_member>& ports = members.emplace_back();
      for (const GroupTable::Member& each : group.members)
        ports.push_back({to_c(each.port), each.states});
      entries.push_back({nullptr, record_to_c(group.record), ports.data(), ports.size()});
      *link = &entries.back();
      link = &entries.back().next;
    }
  }

  std::deque<verbcast_group_entry> entries;
  std::deque<std::vector<verbcast_group_member>> members;
};

}  // namespace

int verbcast_sa_open(const verbcast_sa_options* options, verbcast_sa** sa) {
  return guarded([&] {
    using std::chrono::milliseconds;
    auto& result = required(sa, "sa");
    const verbcast_sa_options from = read_options(options);
    SaOptions to;
    if (from.interface != nullptr) to.interface = from.interface;
    if (from.timeout_ms != 0) to.timeout = milliseconds(from.timeout_ms);
    if (from.check_interval_ms != 0) to.check_interval = milliseconds(from.check_interval_ms);
    if (from.linger_ms != 0) to.linger = milliseconds(from.linger_ms);
    if (from.window != 0) to.window = from.window;
    result = new verbcast_sa{SaClient(to)};
  });
}

void verbcast_sa_close(verbcast_sa* sa) { delete sa; }

int verbcast_sa_fd(const verbcast_sa* sa) {
  return guarded([&] {
    const int fd = required(sa, "sa").client.fd();
    return fd >= 0 ? fd : fail(Status::closed);
  });
}

int verbcast_sa_next_event(verbcast_sa* sa, verbcast_event* event, int64_t timeout) {
  return guarded([&] {
    verbcast_sa& it = required(sa, "sa");
    return take_event(it.client, it.reason, event, timeout);
  });
}

int verbcast_sa_flush(verbcast_sa* sa, int64_t timeout) {
  return guarded([&] {
    return code_of_wait(required(sa, "sa").client.flush(std::chrono::nanoseconds(timeout)));
  });
}

int verbcast_sa_join(verbcast_sa* sa, const char* group, const verbcast_sa_join_options* options,
                     verbcast_sa_membership** membership) {
  return guarded([&] {
    auto& result = required(membership, "membership");
    result = new verbcast_sa_membership{required(sa, "sa").client.join(
        Group::parse(&required(group, "group")), sa_join_options(options))};
  });
}

void verbcast_sa_leave(verbcast_sa_membership* membership) { delete membership; }

int verbcast_sa_membership_wait(verbcast_sa_membership* membership, int64_t timeout) {
  return guarded([&] {
    required(membership, "membership").membership.wait(std::chrono::nanoseconds(timeout));
  });
}

int verbcast_sa_membership_query(const verbcast_sa_membership* membership,
                                 verbcast_sa_membership_info* info) {
  return guarded([&] {
    const SaMembership& member = required(membership, "membership").membership;
    write_result(info,
                 {0, member.id(), static_cast<verbcast_state>(member.state()), to_c(member.group()),
                  record_to_c(member.record())},
                 "info");
  });
}

int verbcast_sa_list(verbcast_sa* sa, uint64_t sm_key, const verbcast_group_table** table,
                     int64_t timeout) {
  return guarded([&] {
    auto& result = required(table, "table");
    const auto listed = required(sa, "sa").client.list(std::chrono::nanoseconds(timeout), sm_key);
    if (!listed) return 0;
    result = new OwningTable(*listed);
    return 1;
  });
}

int verbcast_sa_prune(verbcast_sa* sa, size_t* groups_left, int64_t timeout) {
  return guarded([&] {
    std::size_t& result = required(groups_left, "groups_left");
    const auto left = required(sa, "sa").client.prune(std::chrono::nanoseconds(timeout));
    if (!left) return 0;
    result = left->size();
    return 1;
  });
}

void verbcast_group_table_free(const verbcast_group_table* table) {
  delete static_cast<const OwningTable*>(table);  // NOLINT(*-static-cast-downcast): we made it
}
