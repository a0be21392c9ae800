// The calls that rdma-core has gained since version 44. Its headers may lack them, so each is
// defined here under another name, and given its own by the assembler.
#include "context.hpp"

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(bugprone-macro-parentheses,cppcoreguidelines-macro-usage): the arguments are names
#define VERBCAST_REFUSE(Result, name, result)               \
  Result newer_##name() asm(#name);                         \
  Result newer_##name() {                                   \
    standin::zero_or_errno([] { standin::refuse(#name); }); \
    return result;                                          \
  }
// NOLINTEND(bugprone-macro-parentheses,cppcoreguidelines-macro-usage)

VERBCAST_REFUSE(int, _ibv_query_comp_cntr_caps, EOPNOTSUPP)
VERBCAST_REFUSE(void*, ibv_alloc_buf, nullptr)
VERBCAST_REFUSE(void*, ibv_alloc_dmah, nullptr)
VERBCAST_REFUSE(void*, ibv_create_comp_cntr, nullptr)
VERBCAST_REFUSE(int, ibv_dealloc_dmah, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_destroy_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_dm_export_dmabuf_fd, -1)
VERBCAST_REFUSE(int, ibv_export_buf_dmabuf_fd, -1)
VERBCAST_REFUSE(void, ibv_free_buf, void())
VERBCAST_REFUSE(int, ibv_inc_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_inc_err_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_qp_attach_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_read_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_read_err_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(void*, ibv_reg_buf_mr, nullptr)
VERBCAST_REFUSE(int, ibv_set_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, ibv_set_err_comp_cntr, EOPNOTSUPP)
VERBCAST_REFUSE(int, rdma_query_addrinfo, -1)
VERBCAST_REFUSE(int, rdma_resolve_addrinfo, -1)
VERBCAST_REFUSE(int, rdma_write_cm_event, -1)

/// The start of ibv_mr_init_attr.
struct RegionAttributes {
  static constexpr std::uint64_t has_iova = 1;
  static constexpr std::uint64_t has_address = 2;

  std::size_t length;
  int access;
  std::uint64_t comp_mask;
  std::uint64_t iova;
  void* address;
};

ibv_mr* newer_ibv_reg_mr_ex(ibv_pd* domain, const RegionAttributes* wanted) asm("ibv_reg_mr_ex");
int newer_ibv_query_port_speed(ibv_context* context, std::uint32_t port,
                               std::uint64_t* speed) asm("ibv_query_port_speed");
}
#pragma GCC visibility pop

ibv_mr* newer_ibv_reg_mr_ex(ibv_pd* domain, const RegionAttributes* wanted) {
  const int error = standin::zero_or_errno([&] {
    if ((standin::given(wanted).comp_mask & ~RegionAttributes::has_iova) !=
        RegionAttributes::has_address)
      standin::refuse("a region of other memory than the process's own");
  });
  if (error != 0) return nullptr;
  const bool has_iova = (wanted->comp_mask & RegionAttributes::has_iova) != 0;
  return ibv_reg_mr_iova(
      domain, wanted->address, wanted->length,
      has_iova ? wanted->iova : reinterpret_cast<std::uintptr_t>(wanted->address), wanted->access);
}

int newer_ibv_query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) {
  return standin::zero_or_errno([&] {
    constexpr std::uint64_t one_slow_lane = 25;  // In 100 Mbit/s, as ibv_query_port() has it.
    standin::Context::of(context);
    standin::require(port == standin::the_port);
    standin::given(speed) = one_slow_lane;
  });
}
