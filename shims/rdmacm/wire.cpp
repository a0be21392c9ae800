#include "wire.hpp"

namespace standin {
namespace {

constexpr std::size_t max_lanes = 16;

// The bound is above what a socket can hold, and keeps a flood from holding the lock for ever.
void empty(Lane& lane) {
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
          lanes_.emplace_back(device, usual, qkey_, depth, owner_).self().qpn)) {}

void Wire::set_qkey(verbcast::QKey qkey) {
  qkey_ = qkey;
  for (Lane& lane : lanes_) lane.set_qkey(qkey);
}

void Wire::attach(const IpAddress& group) {
  require(group.is_multicast());
  if (groups_.contains(group)) return;
  require(std::cmp_less(groups_.size(), limits::groups), ENOMEM);
  groups_.emplace(group, lanes_.front().join(group, verbcast::Role::full));
}

Lane& Wire::lane_for(const Marking& marking) {
  const auto found = std::ranges::find(lanes_, marking, &Lane::marking);
  if (found != lanes_.end()) return *found;
  if (lanes_.size() == max_lanes) lanes_.erase(std::next(lanes_.begin()));
  return lanes_.emplace_back(device_, marking, qkey_, depth_, owner_);
}

bool Wire::is_own(const verbcast::Peer& source) const noexcept {
  return std::ranges::find(lanes_, source, &Lane::self) != lanes_.end();
}

void Wire::discard() {
  for (Lane& lane : lanes_) empty(lane);
}

void Wire::read_events() {
  for (Lane& lane : lanes_) lane.read_events();
}

void Wire::watch_again() const noexcept {
  for (const Lane& lane : lanes_) lane.watch_again();
}

}  // namespace standin
