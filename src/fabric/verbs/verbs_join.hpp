// One membership on InfiniBand or RoCE.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "fabric/ip_memberships.hpp"
#include "fabric/verbs/administrator.hpp"
#include "fabric/verbs/attachment.hpp"
#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace verbcast::detail {

class VerbsJoin;

/// What the joins of one fabric share.
struct VerbsJoinContext {
  const Device& device;
  ConnectionManager& manager;
  Administrator* administrator;  ///< Null on RoCE.
  QueuePair* qp;                 ///< Null if the caller brings its own.
  IpMemberships listeners;
  std::map<Gid, VerbsJoin*> send_only{};
  std::vector<GroupJoin*> changed{};
};

class VerbsJoin final : public GroupJoin {
 public:
  VerbsJoin(VerbsJoinContext& context, const Group& group, Role role);
  VerbsJoin(const VerbsJoin&) = delete;
  VerbsJoin& operator=(const VerbsJoin&) = delete;
  ~VerbsJoin() override;

  SendResult send(std::span<const Message> batch, const Registration* in_place) noexcept override;

  /// Once the join is complete.
  [[nodiscard]] const ibv_ah_attr& path() const noexcept { return path_; }
  [[nodiscard]] const Device& device() const noexcept { return context_.device; }

 private:
  void request(Role role);
  void on_event(const CmEvent& event);
  void ask_administrator();
  void on_change(EventKind kind, const sa::Join& join);
  void establish(const ibv_ah_attr& path, std::optional<QKey> qkey, std::uint32_t mtu);
  [[nodiscard]] Error explain(const CmEvent& event) const;

  VerbsJoinContext& context_;
  Group group_;
  Role role_;
  Role requested_role_;
  ibv_ah_attr path_{};
  std::unique_ptr<CmRequest> outlived_;  // A full membership that must end after this one.
  std::unique_ptr<CmRequest> membership_;
  Administrator::Hold direct_;  // In place of a CmRequest, where librdmacm cannot make the join.
  std::optional<IpMemberships::Hold> listener_;
  AddressHandle handle_;
  std::optional<Attachment> attachment_;
};

}  // namespace verbcast::detail
