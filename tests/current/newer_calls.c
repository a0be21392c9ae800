// Calls that Debian's rdma-core lacks.
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void) {
  static char memory[64];
  struct ibv_context* const context = ibv_open_device(ibv_get_device_list(NULL)[0]);
  struct ibv_pd* const domain = ibv_alloc_pd(context);
  struct ibv_mr_init_attr wanted = {
      .length = sizeof memory, .comp_mask = IBV_REG_MR_MASK_ADDR, .addr = memory};
  struct ibv_mr* const region = ibv_reg_mr_ex(domain, &wanted);
  uint64_t speed = 0;
  struct ibv_buf* buffer = NULL;
  if (region == NULL || ibv_query_port_speed(context, 1, &speed) != 0) return 1;
  printf("a region of %zu bytes; %u Mbit/s; %s\n", region->length, (unsigned)speed * 100,
         ibv_alloc_buf(domain, 64, &buffer) != NULL ? "a buffer" : "no buffer");
  return ibv_dereg_mr(region);
}
