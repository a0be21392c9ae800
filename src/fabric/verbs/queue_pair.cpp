#include "fabric/verbs/queue_pair.hpp"

#include "base/errors.hpp"

namespace verbcast::detail {

QueuePair::QueuePair(Device& device, Counters& counters)
    : device_(device), sends_(device, counters), receives_(device, counters) {
  const FabricConfig& config = device.config();
  // No verb tells how much a device can send inline, so we ask for less until it agrees. Pieces
  // matter more: without them, nothing is sent in place.
  constexpr std::uint32_t all = SendQueue::max_pieces;
  constexpr std::array<std::pair<std::uint32_t, std::uint32_t>, 6> inline_and_pieces{
      {{188, all}, {64, all}, {0, all}, {64, 2}, {0, 2}, {0, 1}}};
  for (const auto& [inline_size, pieces] : inline_and_pieces) {
    ibv_qp_init_attr attributes{};
    attributes.qp_type = IBV_QPT_UD;
    attributes.send_cq = sends_.completions().get();
    attributes.recv_cq = receives_.completions().get();
    attributes.cap = {config.send_depth, config.receive_depth, pieces, 1, inline_size};
    qp_.reset(rdma().ibv_create_qp(device.domain(), &attributes));
    capabilities_ = attributes.cap;
    if (qp_) break;
  }
  if (!qp_ && errno == EINVAL) {
    throw make_error(Status::no_resources,
                     "{} refuses a queue pair for {} sends and {} receives, since each send takes "
                     "several entries of its queue; lower send_depth",
                     device.port().device, config.send_depth, config.receive_depth);
  }
  if (const int error = qp_ ? start() : errno; error != 0 || !qp_) {
    throw device.pinning_error(fmt::format("set up a queue pair for {} sends and {} receives",
                                           config.send_depth, config.receive_depth),
                               error);
  }
}

void QueuePair::set_qkey(QKey qkey) {
  const QKey previous = std::exchange(qkey_, qkey);
  if (qkey == previous) return;
  if (const int error = move_to(IBV_QPS_RTS, IBV_QP_QKEY); error != 0) {
    qkey_ = previous;
    throw errno_error(
        fmt::format("use the Q_Key {:#x}{}", static_cast<std::uint32_t>(qkey),
                    error == EPERM ? ", whose top bit is set, without CAP_NET_RAW" : ""),
        error);
  }
}

int QueuePair::start() noexcept {
  int error = move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  if (error == 0) error = move_to(IBV_QPS_RTR);
  if (error == 0) error = move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  if (error == 0) {
    sends_.start(get(), capabilities_);
    receives_.start(get());
  }
  return error;
}

// The queue pair keeps its number and its attachments. irdma cannot start one a second time, and
// there the whole fabric is opened again.
void QueuePair::restart() noexcept {
  if (device_.fault()) return;
  sends_.reap();  // A reset may erase completions.
  int error = move_to(IBV_QPS_RESET);
  if (error == 0) {
    sends_.stop();
    receives_.stop();
    error = start();
  }
  if (error == 0) return;
  device_.fail(make_error(Status::network_down,
                          "a queue pair has failed, and {} cannot start it again: {}",
                          device_.port().device, errno_text(error)));
}

int QueuePair::move_to(ibv_qp_state state, int more_attributes) noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  attributes.pkey_index = device_.pkey_index();
  attributes.port_num = device_.port().port;
  attributes.qkey = static_cast<std::uint32_t>(qkey_);
  return rdma().ibv_modify_qp(get(), &attributes, IBV_QP_STATE | more_attributes);
}

}  // namespace verbcast::detail
