#include "wire.hpp"

namespace standin {
namespace {

constexpr std::size_t max_lanes = 16;

// The bound is above what a socket can hold, and keeps a flood from holding the lock for ever.
void empty(Lane& lane) noexcept {
  constexpr int max_batches = 4096;
  for (int batch = 0; batch < max_batches; ++batch) {
    if (lane.receive(verbcast::Endpoint::max_batch).empty()) return;
  }
}

}  // namespace

Wire::Wire(const Device& device, const Marking& usual, std::uint32_t depth,
           std::weak_ptr<Served> owner)
    : device_(device),
      owner_(std::move(owner)),
      depth_(depth),
      number_(static_cast<std::uint32_t>(
          lanes_.emplace_back(device, usual, depth, owner_).self().qpn)) {}

void Wire::set_qkey(verbcast::QKey qkey) {
  qkey_ = qkey;
  if (attached()) listen();
}

// Put off until the first use, since an endpoint takes one Q_Key for good, and programs often
// replace the one that rdma_create_qp() gave.
void Wire::listen() {
  if (!qkey_ || (listener_ != nullptr && listener_->marking().qkey == qkey_)) return;
  Lane& first = lanes_.front();
  if (!first.marking().qkey) first.adopt(*qkey_);
  Marking marking = first.marking();
  marking.qkey = qkey_;
  Lane& lane = lane_for(marking);
  if (&lane != &first)
    say("a queue pair changed its Q_Key while in use; unicast to its number no longer arrives");
  for (auto& [group, member] : groups_) member = lane.join(group, verbcast::Role::full);
  listener_ = &lane;
}

void Wire::attach(const IpAddress& group) {
  require(group.is_multicast());
  if (groups_.contains(group)) return;
  require(std::cmp_less(groups_.size(), limits::groups), ENOMEM);
  listen();
  groups_.emplace(group, listener_ != nullptr ? listener_->join(group, verbcast::Role::full)
                                              : verbcast::Membership());
}

Lane& Wire::lane_for(const Marking& marking) {
  if (qkey_ && !lanes_.front().marking().qkey) lanes_.front().adopt(*qkey_);
  const auto found = std::ranges::find(lanes_, marking, &Lane::marking);
  if (found != lanes_.end()) return *found;
  if (lanes_.size() == max_lanes) {
    const auto oldest = std::next(lanes_.begin());
    lanes_.erase(&*oldest == listener_ ? std::next(oldest) : oldest);
  }
  return lanes_.emplace_back(device_, marking, depth_, owner_);
}

bool Wire::is_own(const verbcast::Peer& source) const noexcept {
  return std::ranges::find(lanes_, source, &Lane::self) != lanes_.end();
}

void Wire::discard() noexcept {
  for (Lane& lane : lanes_) empty(lane);
}

void Wire::attend() {
  for (Lane& lane : lanes_) {
    lane.attend();
    if (lane.marking().qkey && lane.marking().qkey != qkey_) empty(lane);
  }
}

void Wire::watch_again() const noexcept {
  for (const Lane& lane : lanes_) lane.watch_again();
}

}  // namespace standin
