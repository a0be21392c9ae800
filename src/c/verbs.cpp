// <verbcast/verbs.h>: memberships for a queue pair that is the caller's.
#include <verbcast/verbs.h>

#include "c/boundary.hpp"
#include "endpoint/access.hpp"
#include "endpoint/core.hpp"
#include "fabric/verbs/verbs_join.hpp"

using namespace verbcast;
using namespace verbcast::c;
using namespace verbcast::detail;

namespace {

/// A complete `verbs` membership, under its endpoint's lock.
class Joined {
 public:
  explicit Joined(const verbcast_membership* membership)
      : Joined(Access::state(required(membership, "membership").membership)) {}

  [[nodiscard]] Member& member() const noexcept { return member_; }
  [[nodiscard]] QKey qkey() const noexcept { return member_.group.qkey().value_or(default_qkey); }

  [[nodiscard]] const VerbsJoin& join() const {
    call_.require_open();
    if (member_.state != Membership::State::joined) {
      throw make_error(Status::not_joined, "{} is not joined", member_.group.to_string());
    }
    if (const auto* verbs = dynamic_cast<const VerbsJoin*>(member_.subscription->join.get())) {
      return *verbs;
    }
    throw Error(Status::unsupported, "this membership is not on the verbs fabric");
  }

 private:
  explicit Joined(const std::unique_ptr<MemberState>& state)
      : call_(core_of(state)), member_(state->member) {}

  Call call_;
  Member& member_;
};

void check_queue_pair(ibv_qp& qp, const RdmaPort& port, QKey qkey) {
  if (qp.qp_type != IBV_QPT_UD) throw Error(Status::invalid_argument, "the queue pair is not UD");
  ibv_qp_attr attributes{};
  ibv_qp_init_attr ignored{};
  if (const int error = rdma().ibv_query_qp(&qp, &attributes,
                                            IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_PORT, &ignored)) {
    throw errno_error("query the queue pair", error);
  }
  if (attributes.qp_state == IBV_QPS_RESET) {
    throw Error(Status::invalid_argument, "the queue pair has no Q_Key yet; move it to INIT first");
  }
  const std::string_view device = qp.context->device->name;
  if (device != port.device || attributes.port_num != port.port) {
    throw make_error(Status::invalid_argument,
                     "the queue pair is on {}:{}, but the group is on {}:{}", device,
                     attributes.port_num, port.device, port.port);
  }
  if (QKey{attributes.qkey} != qkey) {
    throw make_error(Status::key_mismatch,
                     "the group has the Q_Key {:#x}, but the queue pair has {:#x}, and would drop "
                     "all its datagrams",
                     static_cast<std::uint32_t>(qkey), attributes.qkey);
  }
}

}  // namespace

int verbcast_verbs_open(const verbcast_endpoint_options* options, verbcast_endpoint** endpoint) {
  return guarded([&] {
    auto& result = required(endpoint, "endpoint");
    Settings settings = settle(to_cpp(options));
    settings.fabric.kind = FabricKind::verbs;
    settings.fabric.data_path = false;
    result =
        new verbcast_endpoint{Access::make_endpoint(std::make_shared<Core>(std::move(settings)))};
  });
}

int verbcast_verbs_query(const verbcast_membership* membership, verbcast_verbs_group* group) {
  return guarded([&] {
    const Joined joined(membership);
    const VerbsJoin& join = joined.join();
    verbcast_verbs_group result{};
    join.device().port().device.copy(result.device, sizeof result.device - 1);
    result.ah_attr = join.path();
    result.mgid = join.path().grh.dgid;
    result.mlid = join.path().dlid;
    result.pkey_index = join.device().pkey_index();
    result.qkey = static_cast<std::uint32_t>(joined.qkey());
    result.remote_qpn = static_cast<std::uint32_t>(multicast_qpn);
    result.max_payload = joined.member().info.limits.plain;
    write_result(group, result, "group");
  });
}

int verbcast_verbs_attach(verbcast_membership* membership, ibv_qp* qp) {
  return guarded([&] {
    const Joined joined(membership);
    const VerbsJoin& join = joined.join();
    Member& member = joined.member();
    if (member.role != Role::full) {
      throw Error(Status::invalid_argument,
                  "a send-only member is not attached; join as a full one");
    }
    const RdmaPort& port = join.device().port();
    check_queue_pair(required(qp, "qp"), port, joined.qkey());
    member.attachments[qp] =
        std::make_shared<Attachment>(port, qp, member.info.mgid, join.path().dlid);
  });
}

int verbcast_verbs_detach(verbcast_membership* membership, ibv_qp* qp) {
  return guarded([&] {
    const Joined joined(membership);
    std::ignore = joined.join();
    if (joined.member().attachments.erase(qp) == 0) {
      throw Error(Status::invalid_argument, "this membership has not attached that queue pair");
    }
  });
}
