#include "sa/protocol.hpp"

#include <utility>

#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail::sa {

Protocol::Protocol(const RdmaPort& port, Exchange& exchange, Ledger& ledger,
                   Duration check_interval, std::uint64_t seed)
    : scope_(port.scope),
      exchange_(exchange),
      groups_(port.gid, exchange, ledger, check_interval, seed),
      assigner_(port.gid, exchange, ledger, groups_) {
  groups_.prune();
}

void Protocol::join(Join& join) {
  joins_.insert(&join);
  partitions_[join.wanted.pkey].waiting.push_back(&join);
}

void Protocol::leave(Join& join) {
  if (joins_.erase(&join) == 0) return;
  for (auto& [pkey, partition] : partitions_) std::erase(partition.waiting, &join);
  assigner_.remove(join);
  groups_.remove(join);
}

void Protocol::end_all(const std::optional<Error>& cause) {
  using State = Membership::State;
  while (!joins_.empty()) {
    Join& join = **joins_.begin();
    leave(join);
    if (cause && (join.state == State::joining || join.state == State::joined)) join.end(*cause);
  }
}

void Protocol::poll(Time now) {
  for (auto& [pkey, partition] : partitions_) {
    if (partition.known) {
      for (Join* const join : std::exchange(partition.waiting, {})) place(*join, partition);
    } else if (!partition.waiting.empty() && !partition.asking) {
      learn(pkey, partition);
    }
  }
  assigner_.poll(now);
  groups_.poll(now);
}

void Protocol::learn(PKey pkey, Partition& partition) {
  const auto give_up = [&partition](const Reply* reply) {
    partition.asking = false;
    for (Join* const join : std::exchange(partition.waiting, {}))
      join->end(failure(reply, join->action()));
  };
  const auto on_broadcast = [&partition, give_up](const Reply* reply) {
    if (reply == nullptr || (reply->status != 0 && !reply->says(UMAD_SA_STATUS_NO_RECORDS))) {
      return give_up(reply);
    }
    if (reply->status == 0) partition.broadcast = reply->records.front().group;
    partition.known = true;
  };
  partition.asking = true;
  exchange_.ask(
      {.attribute = UMAD_ATTR_CLASS_PORT_INFO}, [=, this, &partition](const Reply* reply) {
        if (reply == nullptr || (reply->status & UMAD_STATUS_BUSY) != 0) return give_up(reply);
        partition.has_send_only_full = reply->has_send_only_full;
        exchange_.ask({UMAD_METHOD_GET, by_mgid, {{broadcast_mgid(pkey, scope_)}}}, on_broadcast);
      });
}

void Protocol::place(Join& join, const Partition& partition) {
  if (join.options.state == JoinState::send_only_full && !partition.has_send_only_full) {
    if (!join.or_full) {
      return join.end(make_error(Status::unsupported,
                                 "cannot {}: this subnet administrator has no send-only full "
                                 "members; join as a full one, or as a send-only non-member",
                                 join.action()));
    }
    join.options.state = JoinState::full;
  }
  join.take_defaults(partition.broadcast);
  if (join.group.kind() == Group::Kind::any_sa) {
    assigner_.add(join);
  } else {
    groups_.add(join);
  }
}

Time Protocol::deadline() const noexcept {
  for (const auto& [pkey, partition] : partitions_) {
    if (!partition.waiting.empty() && (partition.known || !partition.asking)) return Time{};
  }
  return std::min(assigner_.deadline(), groups_.deadline());
}

bool Protocol::settled() const noexcept {
  return exchange_.idle() && assigner_.settled() && groups_.settled() &&
         std::ranges::all_of(partitions_,
                             [](const auto& each) { return each.second.waiting.empty(); });
}

}  // namespace verbcast::detail::sa
