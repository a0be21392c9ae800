// rdma-core, reached through one table that is loaded on first use. Programs therefore start where
// it is not installed, and tests can stand in for InfiniBand hardware. The data path is not here:
// its verbs are inline calls through the device's own table.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

// These wrap the exported functions of the same name, which we want.
#undef ibv_query_port
#undef ibv_reg_mr

namespace verbcast::detail {

// clang-format off
#define VERBCAST_VERBS_FUNCTIONS(X) \
  X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device) \
  X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_table) X(ibv_query_pkey) \
  X(ibv_get_async_event) X(ibv_ack_async_event) \
  X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr) \
  X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_create_cq) X(ibv_destroy_cq) \
  X(ibv_get_cq_event) X(ibv_ack_cq_events) \
  X(ibv_create_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_destroy_qp) \
  X(ibv_create_ah) X(ibv_destroy_ah) X(ibv_attach_mcast) X(ibv_detach_mcast)

#define VERBCAST_CM_FUNCTIONS(X) \
  X(rdma_create_event_channel) X(rdma_destroy_event_channel) X(rdma_create_id) X(rdma_destroy_id) \
  X(rdma_bind_addr) X(rdma_resolve_addr) X(rdma_join_multicast_ex) X(rdma_leave_multicast) \
  X(rdma_get_cm_event) X(rdma_ack_cm_event)
// clang-format on

struct RdmaCore {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare
#define VERBCAST_DECLARE(name) decltype(&::name) name = nullptr;
  VERBCAST_VERBS_FUNCTIONS(VERBCAST_DECLARE)
  VERBCAST_CM_FUNCTIONS(VERBCAST_DECLARE)
#undef VERBCAST_DECLARE

  bool program_has_cm = true;  ///< Whether librdmacm was loaded before we asked for it.
};

/// False if the kernel has no RDMA support, or rdma-core is not installed.
bool have_rdma_core();
/// Only after have_rdma_core().
const RdmaCore& rdma() noexcept;
/// Puts `table` in the place of rdma-core; null puts the real one back.
void replace_rdma_core(const RdmaCore* table) noexcept;
/// From now on have_rdma_core() is false. For a copy of this code that stands in for rdma-core.
void forgo_rdma_core() noexcept;

/// An rdma-core object and the function of the table that destroys it.
template <auto Destroy>
struct RdmaDeleter {
  template <typename T>
  void operator()(T* object) const noexcept {
    (rdma().*Destroy)(object);
  }
};
template <typename T, auto Destroy>
using RdmaHandle = std::unique_ptr<T, RdmaDeleter<Destroy>>;

}  // namespace verbcast::detail
