// The groups that routers serve only to members that name their source (RFC 4607).
#pragma once

#include <optional>
#include <string>

#include <verbcast/group.hpp>
#include <verbcast/interface.hpp>

namespace verbcast::detail {

/// What to tell a member of such a group that names none.
inline std::optional<std::string> source_advice(const Group& group, const Interface& interface) {
  const IpAddress address = group.address();
  const auto& bytes = address.gid.bytes;
  const bool is_source_specific = address.is_ipv4()
                                      ? address.ipv4() >> 24 == 232
                                      : bytes[1] >> 4 == 3 && bytes[2] == 0 && bytes[3] == 0;
  const bool has_routers =
      !interface.loopback && (!interface.rdma || interface.rdma->link != LinkType::infiniband);
  if (!is_source_specific || !has_routers || group.source()) return std::nullopt;
  return address.to_string() +
         " is a source-specific group, which no router serves unless receivers add "
         ",source=SENDERS_ADDRESS";
}

}  // namespace verbcast::detail
