// The network interfaces of this host, and the RDMA ports behind them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <verbcast/export.h>
#include <verbcast/address.hpp>

namespace verbcast {

/// What carries an endpoint's datagrams.
enum class FabricKind : std::uint8_t {
  verbs = 1,  ///< A UD queue pair, on InfiniBand or RoCE.
  udp = 2,    ///< RoCE v2 frames on ordinary UDP sockets.
  shm = 3,    ///< Shared memory, among one user's processes on this host.
};

enum class LinkType : std::uint8_t { infiniband = 1, roce_v1 = 2, roce_v2 = 3, iwarp = 4 };

/// The enumerator's name.
VERBCAST_API const char* to_string(FabricKind fabric) noexcept;
VERBCAST_API const char* to_string(LinkType link) noexcept;

struct RdmaPort {
  std::string device{};  ///< "mlx5_0"
  std::uint8_t port = 0;
  LinkType link = LinkType::infiniband;
  bool active = false;
  PKey pkey = default_pkey;
  Gid gid{};                    ///< On RoCE, that of the interface's first address.
  std::uint16_t lid = 0;        ///< InfiniBand only.
  std::uint8_t scope = 2;       ///< InfiniBand only: the scope of the MGIDs that IP groups map to.
  std::uint32_t mtu = 0;        ///< The largest payload.
  std::uint32_t rate_mbps = 0;  ///< 0 if the device does not say.
  std::uint32_t max_groups = 0;
  std::uint32_t max_attachments_per_group = 0;  ///< Queue pairs of this device on one group.
  std::uint32_t max_attachments = 0;            ///< Queue pairs on all groups together.
  std::uint32_t max_queue_depth = 0;  ///< The most requests in one queue; 0 if that is not known.
};

struct Interface {
  std::string name{};  ///< "ib0"; or "mlx5_0:1" for an RDMA port that has no IP interface.
  unsigned index = 0;  ///< The kernel's interface index, or 0 for such a port.
  bool up = false;     ///< Switched on, and with a carrier.
  bool loopback = false;
  bool multicast = false;
  std::uint32_t mtu = 0;            ///< For multicast: on IPoIB in connected mode, at most 2,044.
  std::vector<Prefix> addresses{};  ///< An endpoint sends from the first of each family.
  std::optional<RdmaPort> rdma{};
  FabricKind fabric = FabricKind::udp;  ///< What an endpoint uses here unless told otherwise.
  std::uint32_t rate_mbps = 0;          ///< The link's rate; 0 if the device does not say.
};

/// Every interface of this network namespace, then every RDMA port that has none. Without
/// rdma-core installed, no RDMA port is found. Asks only the local kernel. Throws Error.
VERBCAST_API std::vector<Interface> list_interfaces();

/// Those of them that are usable and may lead to other hosts, the best first, as "auto" ranks them.
/// Throws Error.
VERBCAST_API std::vector<Interface> list_networks();

/// Finds an interface by its name or an altname; by one of its IP addresses, which then comes first
/// in `addresses`; by DEVICE:PORT[:PKEY]; as "local", the loopback interface with the shm fabric;
/// or as "auto", the best that is up, RDMA first. Throws Error (no_such_interface), which lists the
/// usable ones.
VERBCAST_API Interface find_interface(std::string_view name);

}  // namespace verbcast
