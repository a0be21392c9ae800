// Every other call that takes or makes an object. Left to rdma-core, it would take ours for its
// own.
#include "context.hpp"

namespace standin {
namespace {

int refused(const char* call) {
  return zero_or_errno([call] { refuse(call); });
}

int refused_with_minus_one(const char* call) { return refused(call) != 0 ? -1 : 0; }

std::nullptr_t refused_with_null(const char* call) {
  refused(call);
  return nullptr;
}

template <std::size_t Size>
struct CallName {
  constexpr CallName(const char (&literal)[Size]) { std::copy_n(literal, Size, text.begin()); }
  std::array<char, Size> text{};
};

template <CallName Name, typename Result, typename... Arguments>
void decline(Result (*&entry)(Arguments...)) noexcept {
  entry = [](Arguments...) -> Result {
    if constexpr (std::is_pointer_v<Result>) {
      return refused_with_null(Name.text.data());
    } else {
      return refused(Name.text.data());
    }
  };
}

}  // namespace

// verbs.h answers EOPNOTSUPP for an empty entry too, but in silence. Entries that need an object
// which nobody can have made stay empty.
void offer_refusals(verbs_context& tables) noexcept {
  decline<"ibv_alloc_mw">(tables.context.ops.alloc_mw);
  decline<"ibv_advise_mr">(tables.advise_mr);
  decline<"ibv_alloc_dm">(tables.alloc_dm);
  decline<"ibv_alloc_null_mr">(tables.alloc_null_mr);
  decline<"ibv_alloc_parent_domain">(tables.alloc_parent_domain);
  decline<"ibv_alloc_td">(tables.alloc_td);
  decline<"ibv_create_counters">(tables.create_counters);
  decline<"ibv_create_cq_ex">(tables.create_cq_ex);
  decline<"ibv_create_flow">(tables.ibv_create_flow);
  decline<"ibv_create_flow_action_esp">(tables.create_flow_action_esp);
  decline<"ibv_create_rwq_ind_table">(tables.create_rwq_ind_table);
  decline<"ibv_create_srq_ex">(tables.create_srq_ex);
  decline<"ibv_create_wq">(tables.create_wq);
  decline<"ibv_modify_cq">(tables.modify_cq);
  decline<"ibv_modify_qp_rate_limit">(tables.modify_qp_rate_limit);
  decline<"ibv_open_qp">(tables.open_qp);
  decline<"ibv_open_xrcd">(tables.open_xrcd);
  decline<"ibv_query_rt_values_ex">(tables.query_rt_values);
}

}  // namespace standin

using namespace standin;

ibv_srq* ibv_create_srq(ibv_pd*, ibv_srq_init_attr*) { return refused_with_null(__func__); }
int ibv_modify_srq(ibv_srq*, ibv_srq_attr*, int) { return refused(__func__); }
int ibv_query_srq(ibv_srq*, ibv_srq_attr*) { return refused(__func__); }
int ibv_destroy_srq(ibv_srq*) { return refused(__func__); }
ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp*) { return refused_with_null(__func__); }
int ibv_query_ece(ibv_qp*, ibv_ece*) { return refused(__func__); }
int ibv_set_ece(ibv_qp*, ibv_ece*) { return refused(__func__); }
int ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, size_t, int) {
  static_assert(IBV_REREG_MR_ERR_INPUT == -1, "which says that the region is still valid");
  return refused_with_minus_one(__func__);
}
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return refused_with_null(__func__);
}
int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t[ETHERNET_LL_SIZE], uint16_t*) {
  return -refused(__func__);
}
ibv_context* ibv_import_device(int) { return refused_with_null(__func__); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return refused_with_null(__func__); }
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return refused_with_null(__func__); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return refused_with_null(__func__); }
void ibv_unimport_pd(ibv_pd*) { refused(__func__); }
void ibv_unimport_mr(ibv_mr*) { refused(__func__); }
void ibv_unimport_dm(ibv_dm*) { refused(__func__); }

int rdma_establish(rdma_cm_id*) { return refused_with_minus_one(__func__); }
int rdma_reject_ece(rdma_cm_id*, const void*, uint8_t) { return refused_with_minus_one(__func__); }
int rdma_notify(rdma_cm_id*, ibv_event_type) { return refused_with_minus_one(__func__); }
int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) { return refused_with_minus_one(__func__); }
int rdma_get_remote_ece(rdma_cm_id*, ibv_ece*) { return refused_with_minus_one(__func__); }
int rdma_create_srq(rdma_cm_id*, ibv_pd*, ibv_srq_init_attr*) {
  return refused_with_minus_one(__func__);
}
int rdma_create_srq_ex(rdma_cm_id*, ibv_srq_init_attr_ex*) {
  return refused_with_minus_one(__func__);
}
void rdma_destroy_srq(rdma_cm_id*) { refused(__func__); }
int rsocket(int, int, int) { return refused_with_minus_one(__func__); }
