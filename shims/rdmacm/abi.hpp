// The system's own declarations of what this library defines, and so exports.
#pragma once

#pragma GCC visibility push(default)

#include <infiniband/ib.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>

/// Private to rdma-core, whose ibv_devinfo calls it.
extern "C" int ibv_query_gid_type(ibv_context* context, uint8_t port_num, unsigned index,
                                  int* type);

#pragma GCC visibility pop

// These macros hide functions of the same names.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova
