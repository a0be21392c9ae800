// The subnet administrator's management datagrams (MADs), as far as multicast needs them.
#pragma once

#include <infiniband/umad_sa_mcm.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include <verbcast/sa.hpp>

namespace verbcast::detail::sa {

using Mad = std::array<std::byte, 256>;
/// JoinState bits.
using States = std::uint8_t;
/// Which fields of a record count: UMAD_SA_MCM_COMP_MASK bits.
using Mask = std::uint64_t;

constexpr States bit(JoinState state) noexcept { return static_cast<States>(state); }
constexpr States without(States all, States some) noexcept {
  return static_cast<States>(all & ~some);
}

inline constexpr Mask by_mgid = UMAD_SA_MCM_COMP_MASK_MGID;
inline constexpr Mask by_port = UMAD_SA_MCM_COMP_MASK_PORT_GID;
inline constexpr Mask by_membership = by_mgid | by_port | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;

/// An MCMemberRecord.
struct Record {
  GroupRecord group{};
  Gid port{};
  States states = 0;
};

struct Request {
  std::uint8_t method = UMAD_METHOD_GET;
  Mask mask = 0;
  Record record{};
  std::uint16_t attribute = UMAD_SA_ATTR_MCMEMBER_REC;
  std::uint64_t sm_key = 0;
};

struct Reply {
  std::uint32_t transaction = 0;
  std::uint8_t method = 0;
  std::uint16_t attribute = 0;
  std::uint16_t status = 0;
  /// Without a status, one record for a Get, Set or Delete, and any number for a table.
  std::vector<Record> records{};
  bool cut = false;
  bool has_send_only_full = false;  ///< From ClassPortInfo.

  /// `code` is a UMAD_SA_STATUS.
  [[nodiscard]] bool says(unsigned code) const noexcept { return status == code << 8; }
  [[nodiscard]] bool answers(const Request& request) const noexcept;
};

Mad write_request(const Request& request, std::uint32_t transaction) noexcept;
/// `bytes` is a MAD, or a table that RMPP has put together. Empty if it is no reply of the SA.
std::optional<Reply> read_reply(Bytes bytes);

/// The SA's codes; 0 if it has none for that value.
std::uint8_t mtu_code(std::uint32_t bytes) noexcept;
std::uint8_t rate_code(std::uint32_t mbps) noexcept;

}  // namespace verbcast::detail::sa
