#pragma once

#include <cstdint>

#include <verbcast/interface.hpp>

#include "base/rdma_core.hpp"

namespace verbcast::detail {

/// Keeps a queue pair attached to a group. The kernel does not count attachments, and the first
/// detach would end them all, so the process does.
class Attachment {
 public:
  /// Throws Error, with the port's limits if they were the cause.
  Attachment(const RdmaPort& port, ibv_qp* qp, const Gid& mgid, std::uint16_t mlid);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

 private:
  ibv_qp* qp_;
  Gid mgid_;
  std::uint16_t mlid_;
};

}  // namespace verbcast::detail
