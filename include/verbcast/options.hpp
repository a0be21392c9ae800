// The settings of an endpoint and of a join. Every one has a default that needs no thought.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include <verbcast/export.h>
#include <verbcast/address.hpp>
#include <verbcast/interface.hpp>

namespace verbcast {

/// Who completes joins and defends addresses while the program is busy.
enum class Progress : std::uint8_t {
  /// The process's one service thread. It runs no code of yours and takes none of your datagrams.
  automatic = 0,
  /// Nobody: no thread starts. Call Endpoint::next_event() as soon as Endpoint::fd() is readable,
  /// or another process may be given an address that you hold.
  manual = 1,
};

/// Keeps the service thread on one CPU, from now on and in place of $VERBCAST_SERVICE_CPU. With
/// neither, it may run wherever the thread that started it may. Throws Error.
VERBCAST_API void pin_service_thread(unsigned cpu);

struct EndpointOptions {
  /// As find_interface() takes it. Empty: $VERBCAST_INTERFACE, or else "local".
  std::string interface{};
  /// Empty: Interface::fabric.
  std::optional<FabricKind> fabric{};
  /// Empty: adopted from the first group.
  std::optional<QKey> qkey{};
  /// The default of JoinOptions::loopback.
  bool loopback = true;
  Progress progress = Progress::automatic;
  /// Whether a Pinger finds this endpoint in its groups. For groups that are not IPv4, this is all
  /// that the process joins the control group for, which takes a queue pair on `verbs`.
  bool answer_pings = true;

  /// Where `any` comes from on IP networks. Empty: 239.192.0.0/14, or ff15::/16 if the interface's
  /// first address is IPv6. An IPv6 range must leave 80 bits to chance: /48 or shorter.
  std::optional<Prefix> range{};
  /// How long an IPv4 address must go undefended before `any` takes it; 1 ms to 60 s. Raise it
  /// where a member may need longer to answer. On InfiniBand every join waits so long, for the
  /// subnet manager to program the switches.
  std::chrono::milliseconds claim_time{36};

  std::uint8_t hop_limit = 1;  ///< 1 keeps datagrams and claims on the subnet.
  /// DSCP and ECN bits. Empty: 0, or on InfiniBand the group's own.
  std::optional<std::uint8_t> traffic_class{};
  /// 0 to 15; `verbs` only. Empty: the group's own.
  std::optional<std::uint8_t> service_level{};

  /// `udp` only; all members must agree. 0: $VERBCAST_UDP_PORT; or else RoCE's 4791, or 4792 if
  /// "local" is given this fabric.
  std::uint16_t udp_port = 0;
  /// `udp` only: lets the kernel split and coalesce batches (UDP_SEGMENT and UDP_GRO).
  bool udp_offload = true;

  /// How many datagrams may wait to be sent on `verbs`, and how many buffers may be on loan;
  /// 1 to 65,536. On `shm` the endpoint's ring grows to 16 KiB for each, and at least 256 KiB.
  std::uint32_t send_depth = 256;
  /// How many datagrams may wait to be received; up to 65,536. `udp` asks for 8 KiB of socket
  /// buffer for each, which the kernel caps at net.core.rmem_max. 0: from 512 to 4,096, by the
  /// link's rate.
  std::uint32_t receive_depth = 0;

  /// `udp` only: the port on which this endpoint takes unicast, for a firewall to open. No other on
  /// that address can have it. 0: any that is free, or at a stream's sender that of its group's
  /// `via`.
  std::uint16_t unicast_port = 0;
  /// How far replies, reports and relayed packets go; at least as far as `hop_limit`.
  std::uint8_t unicast_hop_limit = 64;
};

enum class Role : std::uint8_t {
  full = 0,       ///< Sends and receives.
  send_only = 1,  ///< Sends, and keeps the group alive, but none of its traffic comes here.
};

struct JoinOptions {
  Role role = Role::full;
  /// Whether this endpoint gets what it sends to the group. No other endpoint is affected.
  /// Empty: EndpointOptions::loopback.
  std::optional<bool> loopback{};
};

}  // namespace verbcast
