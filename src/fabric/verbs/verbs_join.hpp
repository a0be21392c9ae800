// One membership on InfiniBand or RoCE.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "fabric/ip_memberships.hpp"
#include "fabric/verbs/administrator.hpp"
#include "fabric/verbs/attachment.hpp"
#include "fabric/verbs/kernel_join.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace verbcast::detail {

class VerbsJoin;

/// What the joins of one fabric share.
struct VerbsJoinContext {
  Device& device;
  KernelJoins& kernel;
  Administrator* administrator;  ///< Null on RoCE.
  QueuePair* qp;                 ///< Null if the caller brings its own.
  IpMemberships listeners;
  std::vector<GroupJoin*> changed{};
  std::deque<VerbsJoin*> settling{};  ///< They wait for the switches. The first is due first.
  Timer settle_timer{};

  /// Call it when the timer is readable.
  void complete_settled();
};

class VerbsJoin final : public GroupJoin {
 public:
  VerbsJoin(VerbsJoinContext& context, const Group& group, Role role);
  VerbsJoin(const VerbsJoin&) = delete;
  VerbsJoin& operator=(const VerbsJoin&) = delete;
  ~VerbsJoin() override;

  void listen_to(std::span<const IpAddress> sources) override {
    if (listener_) listener_->listen_to(sources);
  }
  SendResult send(std::span<const Message> batch, const Registration* in_place) noexcept override;

  /// Once the join is complete.
  [[nodiscard]] const ibv_ah_attr& path() const noexcept { return path_; }
  [[nodiscard]] const Device& device() const noexcept { return context_.device; }

 private:
  friend VerbsJoinContext;

  void ask_kernel(bool open);
  void ask_administrator(bool open);
  void on_change(EventKind kind, const sa::Join& join);
  void establish(const ibv_ah_attr& path, std::optional<QKey> qkey, std::uint32_t mtu);

  VerbsJoinContext& context_;
  Group group_;
  Role role_;
  ibv_ah_attr path_{};
  Info settling_info_{};
  Time settles_at_{};
  // One of these three is the membership.
  std::optional<KernelJoin> through_kernel_;
  Administrator::Hold direct_;
  std::optional<IpMemberships::Hold> listener_;
  AddressHandle handle_;
  std::optional<Attachment> attachment_;
};

}  // namespace verbcast::detail
