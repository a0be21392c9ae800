// What every fabric does: it joins groups, and moves batches of unreliable datagrams. All policy
// lives above this interface, once. Nothing here blocks, and nothing is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <verbcast/datagram.hpp>
#include <verbcast/interface.hpp>
#include <verbcast/options.hpp>

#include "base/clock.hpp"
#include "discovery/device_drops.hpp"
#include "runtime/slot_pool.hpp"

namespace verbcast::detail {

inline constexpr Qpn multicast_qpn{0xffffff};
inline constexpr std::uint16_t roce_port = 4791;
/// For `udp` beside a RoCE device.
inline constexpr std::uint16_t suggested_udp_port = 4793;

/// A `udp` endpoint takes unicast on a port of its own, and its QPN tells which.
constexpr Qpn qpn_of_port(std::uint16_t port) noexcept { return Qpn{0xfe0000U | port}; }
constexpr std::optional<std::uint16_t> port_of_qpn(Qpn qpn) noexcept {
  const auto port = static_cast<std::uint16_t>(qpn);
  return qpn_of_port(port) == qpn ? std::optional(port) : std::nullopt;
}

struct FabricConfig {
  Interface interface{};
  FabricKind kind = FabricKind::udp;
  std::uint8_t hop_limit = 1;
  std::uint8_t unicast_hop_limit = 1;
  std::optional<std::uint8_t> traffic_class{};
  std::optional<std::uint8_t> service_level{};
  std::uint16_t udp_port = roce_port;
  std::uint16_t unicast_port = 0;
  bool udp_offload = true;
  std::uint32_t send_depth = 0;
  std::uint32_t receive_depth = 0;
  std::uint32_t retainable = 0;  ///< Receive buffers that may be on lease.
  /// On InfiniBand: the time that the subnet manager gets to program the switches for a join.
  Duration settle_time{};
  /// On `udp`: further sockets that share the unicast port, since the kernel caps each one's
  /// buffer.
  std::uint32_t extra_unicast_sockets = 0;
  bool data_path = true;  ///< False: joins only, for a caller's own queue pair.
  /// Whether the groups carry a protocol of verbcast's own, in which no other program takes part.
  bool own_protocol = false;

  /// What the user called the interface. Any name but its own also chooses the first address.
  std::string given_name{};
  /// Finds the interface as it is now. Throws Error if it cannot be used.
  std::function<Interface()> find_again{};
  bool watched = false;  ///< Whether netlink reports the changes of this interface.

  /// Whether groups are IP groups, as opposed to those of a subnet administrator.
  [[nodiscard]] bool on_ip_network() const noexcept {
    return kind != FabricKind::verbs || !interface.rdma ||
           interface.rdma->link != LinkType::infiniband;
  }
};

struct PayloadLimits {
  std::uint32_t plain = 0;
  std::uint32_t with_immediate = 0;
};

struct Packet {
  Gid group{};  ///< The MGID, or zero for a unicast.
  Peer source{};
  Bytes payload{};
  std::optional<std::uint32_t> immediate{};
};

/// Memory that a fabric may send from in place.
class Registration {
 public:
  explicit Registration(Bytes memory) noexcept : memory_(memory) {}
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;

  [[nodiscard]] Bytes memory() const noexcept { return memory_; }

 private:
  Bytes memory_;
};

/// The fabric's membership of one group in one role. Destroying it leaves, and must come before
/// the fabric's own end.
class GroupJoin {
 public:
  struct Info {
    Gid mgid{};
    Peer source{};  ///< How our own datagrams to the group appear.
    PayloadLimits limits{};
    std::optional<QKey> qkey{};  ///< Set if the fabric dictates it.
  };

  GroupJoin() = default;
  GroupJoin(const GroupJoin&) = delete;
  GroupJoin& operator=(const GroupJoin&) = delete;
  virtual ~GroupJoin() = default;

  /// Set once the join is complete.
  [[nodiscard]] const std::optional<Info>& info() const noexcept { return info_; }
  /// Set once the join has failed, or the membership is lost.
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }
  /// The last loss that the join is repairing or has repaired, and how many there were. Each takes
  /// info() away until it has joined again.
  [[nodiscard]] const std::optional<Error>& interruption() const noexcept { return interruption_; }
  [[nodiscard]] std::uint64_t interruptions() const noexcept { return interruptions_; }

  /// Asks the network for what these hosts send, or with none for all. The layer above filters as
  /// well, so a fabric need do nothing. Throws Error.
  virtual void listen_to(std::span<const IpAddress> /*sources*/) {}

  /// The join is complete, and every message is within the limits. `in_place` may be null.
  virtual SendResult send(std::span<const Message> batch,
                          const Registration* in_place) noexcept = 0;

 protected:
  void complete(const Info& info) noexcept { info_ = info; }
  void fail(const Error& error) noexcept { error_ = error; }
  void interrupt(const Error& error) noexcept {
    info_.reset();
    interruption_ = error;
    ++interruptions_;
  }

 private:
  std::optional<Info> info_;
  std::optional<Error> error_;
  std::optional<Error> interruption_;
  std::uint64_t interruptions_ = 0;
};

class Fabric {
 public:
  Fabric() = default;
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  virtual ~Fabric() = default;

  // Membership.

  /// What `group` is called on this fabric, whichever way it was written.
  [[nodiscard]] virtual Gid mgid_of(const Group& group) const noexcept = 0;
  /// The join may be complete on return. `group` is any kind but `any`, and has the endpoint's
  /// Q_Key if there is one yet. Throws Error.
  virtual std::unique_ptr<GroupJoin> join(const Group& group, Role role) = 0;
  /// Readable when progress() has work; -1 if it never has.
  [[nodiscard]] virtual int progress_fd() const noexcept = 0;
  /// Appends the joins whose info() or error() it has set.
  virtual void progress(std::vector<GroupJoin*>& changed) = 0;
  virtual void set_qkey(QKey qkey) = 0;

  // Changes of the network.

  /// Set by progress() once this fabric is of no more use, and another must be opened.
  [[nodiscard]] virtual std::optional<Error> fault() const { return std::nullopt; }
  /// Whether it has taken `address` as its own, and so cannot do without it.
  [[nodiscard]] virtual bool sends_from(const IpAddress& /*address*/) const noexcept {
    return false;
  }
  /// The interface's addresses are now these. Those that it sends from are still among them.
  virtual void readdress(const std::vector<Prefix>& /*addresses*/) {}
  /// The network is gone, and the fabric is about to be closed. It counts the packets that it holds
  /// as dropped, and its destructor will wait for nothing.
  virtual void abort() noexcept {}

  // Receiving.

  /// The payloads lie in receive_pool(), until the next call.
  virtual std::size_t receive(std::span<Packet> packets) noexcept = 0;
  [[nodiscard]] virtual SlotPool* receive_pool() noexcept = 0;
  [[nodiscard]] virtual int receive_fd() const noexcept = 0;
  /// Makes receive_fd() show what arrives from now on. False if receive() may have something that
  /// the descriptor will not show.
  virtual bool arm_receive() noexcept = 0;
  /// The full datagrams, up to jumbo frames, that can wait to be received; 0 if senders decide.
  [[nodiscard]] virtual std::size_t receive_capacity() const noexcept { return 0; }

  // Sending.

  /// The most that can be sent to any group.
  [[nodiscard]] virtual std::uint32_t max_payload() const noexcept = 0;
  [[nodiscard]] virtual PayloadLimits limits_to(const Peer& peer) const noexcept = 0;
  virtual SendResult send_to(const Peer& peer, std::span<const Message> batch) noexcept = 0;
  /// Whether the host of `peer` has lately answered a unicast with: this port is closed.
  virtual bool is_closed(const Peer& /*peer*/) noexcept { return false; }
  /// Null if the fabric has no device to register with. Throws Error.
  virtual std::unique_ptr<Registration> register_memory(Bytes memory) = 0;
  /// A mark for all that has been sent so far.
  [[nodiscard]] virtual std::uint64_t send_mark() const noexcept = 0;
  /// The sends before this mark no longer need their memory.
  virtual std::uint64_t completed_mark() noexcept = 0;
  virtual bool has_room() noexcept = 0;
  /// Whether all that was sent has left the host.
  virtual bool drained() noexcept = 0;
  /// What we have in a queue of this host that others' traffic must wait in too.
  [[nodiscard]] virtual std::size_t bytes_in_shared_queue() const noexcept { return 0; }
  [[nodiscard]] virtual int send_fd() const noexcept = 0;
  /// Quiets send_fd(). If `wanted`, it becomes readable when has_room() or completed_mark() next
  /// changes.
  virtual void arm_send(bool wanted) noexcept = 0;

  /// Fills in the drops that the fabric has seen.
  [[nodiscard]] virtual Counters counters() const noexcept = 0;
  /// What its port has dropped since it was opened, for any program. It reads sysfs.
  [[nodiscard]] virtual DropCounts device_drops() const { return {}; }
};

/// Throws Error.
std::unique_ptr<Fabric> open_fabric(const FabricConfig& config);

/// The address that `config` sends from in one family. Throws Error if it has none.
IpAddress require_source(const FabricConfig& config, bool ipv4);

}  // namespace verbcast::detail
