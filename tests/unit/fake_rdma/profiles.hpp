// What real devices allow, refuse and drop, as their drivers' sources say. Paths that begin with
// providers/ are in rdma-core, and the others in Linux's drivers/infiniband/. No figure here was
// measured on hardware.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace verbcast::test {

struct DeviceProfile {
  const char* name = "";
  bool infiniband = false;
  int max_groups = 0;
  int max_on_a_group = 0;  ///< Queue pairs, of all processes together.
  int max_queue_depth = 0;
  std::uint16_t pkey_slots = 1;
  /// Whether ibv_create_qp() takes these sizes.
  bool (*takes)(const ibv_qp_cap& sizes) = nullptr;
  bool restarts_after_reset = true;
  /// Where it counts a datagram that finds no buffer; null if it does not.
  const char* no_buffer_counter = nullptr;
};

/// mlx5_calc_sq_size() in providers/mlx5/verbs.c: a request takes whole blocks of 64 bytes, and a
/// queue has at most 32,768 blocks.
inline bool mlx5_takes(const ibv_qp_cap& sizes) {
  constexpr std::uint64_t block = 64;
  constexpr std::uint64_t ud_segments = 64;
  const std::uint64_t inlined = sizes.max_inline_data > 0 ? sizes.max_inline_data + 4 : 0;
  const std::uint64_t request =
      (ud_segments + std::max<std::uint64_t>(inlined, 16ULL * sizes.max_send_sge) + block - 1) /
      block * block;
  return request <= 512 && std::bit_ceil(request * sizes.max_send_wr) / block <= 32768;
}

/// The limits are the firmware's, which hw/mlx5/main.c passes on. hw/mlx5/counters.c has the
/// counter, and mlx5_create_ah() in providers/mlx5/verbs.c keeps a path's rate and MAC address.
inline constexpr DeviceProfile mlx5_infiniband{.name = "mlx5_0",
                                               .infiniband = true,
                                               .max_groups = 1 << 21,
                                               .max_on_a_group = 240,
                                               .max_queue_depth = 32768,
                                               .pkey_slots = 128,
                                               .takes = mlx5_takes,
                                               .no_buffer_counter = "out_of_buffer"};

inline constexpr DeviceProfile mlx5_roce = [] {
  DeviceProfile profile = mlx5_infiniband;
  profile.infiniband = false;
  profile.pkey_slots = 1;
  return profile;
}();

/// IRDMA_MAX_MGS_PER_CTX in hw/irdma/irdma.h is the 8, and irdma_ucreate_qp() in
/// providers/irdma/uverbs.c checks the sizes. irdma_modify_qp_roce() in hw/irdma/verbs.c takes
/// RESET for ERROR, from which there is no way to INIT.
inline constexpr DeviceProfile irdma{.name = "irdma0",
                                     .max_groups = 8192,
                                     .max_on_a_group = 8,
                                     .max_queue_depth = 4063,
                                     .takes =
                                         [](const ibv_qp_cap& sizes) {
                                           return sizes.max_inline_data <= 101 &&
                                                  sizes.max_send_sge <= 13;
                                         },
                                     .restarts_after_reset = false};

/// bnxt_re_query_device() in hw/bnxt_re/ib_verbs.c says that it has no groups.
inline constexpr DeviceProfile without_multicast{
    .name = "bnxt_re0", .max_queue_depth = 65534, .takes = [](const ibv_qp_cap& sizes) {
      return sizes.max_inline_data <= 96;
    }};

}  // namespace verbcast::test
