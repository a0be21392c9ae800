/* verbcast for programs that have a UD queue pair of their own, such as an MPI library. We
 * allocate, join, defend and leave; the data path is yours. The rules of <verbcast/verbcast.h> hold
 * here too.
 */
#ifndef VERBCAST_VERBS_H
#define VERBCAST_VERBS_H

#include <infiniband/verbs.h>

#include <verbcast/verbcast.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens an endpoint that joins with no queue pair: its sends are VERBCAST_E_UNSUPPORTED, and it
 * receives nothing. Joins, events and closing are as for any other. It fails on an interface with
 * no RDMA device. Pass your queue pair's Q_Key in `options`, or take the group's.
 *
 * On RoCE the process still has one small queue pair of ours, to defend IPv4 addresses with. */
VERBCAST_API int verbcast_verbs_open(const verbcast_endpoint_options* options,
                                     verbcast_endpoint** endpoint);

/* All that it takes to set up a queue pair for a group, and to send to it. */
typedef struct verbcast_verbs_group {
  size_t size;
  char device[IBV_SYSFS_NAME_MAX]; /* To open with ibv_open_device(). */
  struct ibv_ah_attr ah_attr;      /* For ibv_create_ah(). Its port_num is the port. */
  union ibv_gid mgid;
  uint16_t mlid; /* 0 on RoCE. */
  uint16_t pkey_index;
  uint32_t qkey;
  uint32_t remote_qpn;
  uint32_t max_payload;
} verbcast_verbs_group;

/* VERBCAST_E_NOT_JOINED until the join is complete. Works on any `verbs` endpoint. */
VERBCAST_API int verbcast_verbs_query(const verbcast_membership* membership,
                                      verbcast_verbs_group* group);

/* Attaches `qp` until verbcast_verbs_detach() or the end of the membership; it cannot be destroyed
 * before that. It must be a UD queue pair on the group's device and port, in the INIT state or
 * beyond, and the membership must be full. Another Q_Key is VERBCAST_E_KEY_MISMATCH.
 *
 * A LOST event detaches it. When JOINED follows, query and attach again: the MLID, the GID index
 * and the device itself may be new. A device that is being removed waits until you have closed it.
 *
 * Attachments are counted over memberships, so leaving one never cuts off another. Loopback is the
 * device's: compare a completion's source with your own to drop your echo. */
VERBCAST_API int verbcast_verbs_attach(verbcast_membership* membership, struct ibv_qp* qp);
VERBCAST_API int verbcast_verbs_detach(verbcast_membership* membership, struct ibv_qp* qp);

#ifdef __cplusplus
}
#endif

#endif
