// One port of an RDMA device, opened for one endpoint.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "base/rdma_core.hpp"
#include "discovery/rdma_ports.hpp"
#include "fabric/fabric.hpp"
#include "runtime/fork.hpp"
#include "runtime/poller.hpp"

namespace verbcast::detail {

using AddressHandle = RdmaHandle<ibv_ah, &RdmaCore::ibv_destroy_ah>;

class MemoryRegion final : public Registration {
 public:
  MemoryRegion(Bytes memory, ibv_mr* region) noexcept : Registration(memory), region_(region) {}
  [[nodiscard]] std::uint32_t key() const noexcept { return region_->lkey; }

 private:
  RdmaHandle<ibv_mr, &RdmaCore::ibv_dereg_mr> region_;
};

/// Its context is not librdmacm's, which the whole process shares and a forked child must keep.
/// Whatever makes an object throws Error.
class Device {
 public:
  Device(const FabricConfig& config, const RdmaPort& port);

  [[nodiscard]] const FabricConfig& config() const noexcept { return config_; }
  [[nodiscard]] const RdmaPort& port() const noexcept { return port_; }
  [[nodiscard]] bool infiniband() const noexcept { return port_.link == LinkType::infiniband; }
  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const noexcept { return domain_.get(); }
  /// As it is now: a subnet manager may change it, which ends every membership.
  [[nodiscard]] std::uint16_t lid() const noexcept;
  [[nodiscard]] std::uint16_t pkey_index() const noexcept { return pkey_index_; }

  /// Readable when take_events() has work.
  [[nodiscard]] int events_fd() const noexcept { return context_->async_fd; }
  void take_events();
  /// Sets fault(), for a cause that was found on the data path. fault_fd() is readable from then
  /// on.
  void fail(const Error& cause) noexcept;
  [[nodiscard]] int fault_fd() const noexcept { return has_fault_.fd(); }
  /// These three are as in Fabric.
  [[nodiscard]] const std::optional<Error>& fault() const noexcept { return fault_; }
  [[nodiscard]] bool sends_from(const Gid& gid) const noexcept { return sources_.contains(gid); }
  void readdress(const std::vector<Prefix>& addresses) { config_.interface.addresses = addresses; }
  /// For a path that somebody else made, such as the kernel in a join.
  void note_source(const Gid& gid, std::uint8_t index) const { sources_[gid] = index; }
  /// Unicast goes at the service level of the group that was joined last, since a subnet may route
  /// or prioritise only that.
  void note_group_level(std::uint8_t level) noexcept { group_level_ = level; }

  [[nodiscard]] std::unique_ptr<MemoryRegion> register_memory(Bytes memory, int access) const;

  /// The GID that datagrams to `destination` come from.
  [[nodiscard]] Gid source_for(const Gid& destination) const;
  /// How to reach a GID with no help from a join. On RoCE a unicast must be a known neighbour.
  [[nodiscard]] ibv_ah_attr path_to(const Gid& destination, std::uint16_t lid) const;
  /// `path` at the port's full rate, with the endpoint's hop limit, traffic class and service
  /// level.
  [[nodiscard]] ibv_ah_attr with_settings(ibv_ah_attr path) const noexcept;
  [[nodiscard]] AddressHandle create_handle(ibv_ah_attr path) const;

  /// The error of a call that needed locked memory, with the limit if that was the cause.
  [[nodiscard]] Error pinning_error(std::string_view action, int error) const;

 private:
  [[nodiscard]] std::uint8_t index_of(const Gid& source) const;
  void check_tables();

  FabricConfig config_;
  RdmaPort port_;
  DeviceContext context_;
  CloseInChild commands_;
  CloseInChild async_events_;
  RdmaHandle<ibv_pd, &RdmaCore::ibv_dealloc_pd> domain_;
  PortTables tables_;
  std::uint16_t pkey_index_ = 0;
  mutable std::map<Gid, std::uint8_t> sources_;  // The indices that paths were given.
  std::uint8_t group_level_ = 0;
  std::optional<Error> fault_;
  Flag has_fault_;
};

}  // namespace verbcast::detail
