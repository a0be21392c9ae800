#include "fabric/verbs/attachment.hpp"

#include <bit>
#include <map>
#include <mutex>
#include <tuple>

#include "base/errors.hpp"
#include "runtime/fork.hpp"

namespace verbcast::detail {
namespace {

struct Attachments {
  std::mutex mutex;
  std::map<std::tuple<ibv_qp*, Gid, std::uint16_t>, std::size_t> counts;
};

Error attach_error(const RdmaPort& port, const Gid& mgid, int error) {
  const std::string group = IpAddress{mgid}.to_string();
  if (error != ENOMEM) return errno_error(fmt::format("attach a queue pair to {}", group), error);
  return make_error(Status::no_resources,
                    "cannot attach a queue pair to {}: {} allows {} on one group, and {} groups",
                    group, port.device, port.max_attachments_per_group, port.max_groups);
}

}  // namespace

Attachment::Attachment(const RdmaPort& port, ibv_qp* qp, const Gid& mgid, std::uint16_t mlid)
    : qp_(qp), mgid_(mgid), mlid_(mlid) {
  auto& all = per_process<Attachments>();
  const std::scoped_lock lock(all.mutex);
  if (!all.counts.contains({qp, mgid, mlid})) {
    const auto gid = std::bit_cast<ibv_gid>(mgid);
    if (const int error = rdma().ibv_attach_mcast(qp, &gid, mlid); error != 0) {
      throw attach_error(port, mgid, error);
    }
  }
  ++all.counts[{qp, mgid, mlid}];
}

Attachment::~Attachment() {
  auto& all = per_process<Attachments>();
  const std::scoped_lock lock(all.mutex);
  const auto entry = all.counts.find({qp_, mgid_, mlid_});
  if (--entry->second > 0) return;
  all.counts.erase(entry);
  const auto gid = std::bit_cast<ibv_gid>(mgid_);
  rdma().ibv_detach_mcast(qp_, &gid, mlid_);
}

}  // namespace verbcast::detail
