#include "endpoint/open_endpoint.hpp"

namespace verbcast::detail {

OpenEndpoint::OpenEndpoint(const Settings& settings)
    : uplink_(settings.fabric, housekeeping_),
      send_path_(uplink_, settings.fabric.send_depth),
      control_(settings, uplink_, housekeeping_),
      subscriptions_(uplink_, control_),
      memberships_(settings, uplink_, control_, subscriptions_, housekeeping_),
      receive_path_(uplink_, subscriptions_),
      stat_(housekeeping_) {}

void OpenEndpoint::join(Member& member) {
  if (uplink_.outage()) uplink_.poll_link(*this, true);
  member.id = ++last_id_;
  memberships_.join(member);
}

void OpenEndpoint::add_region(RegionAccount& region, Bytes memory) {
  region.id = ++last_id_;
  send_path_.add(region, memory);
}

std::optional<Event> OpenEndpoint::pop_event() noexcept {
  if (has_membership_events()) return memberships_.events().pop();
  std::optional<Event> event = send_path_.due_event();
  if (event) send_path_.mark_raised(*event);
  return event;
}

Counters OpenEndpoint::counters() {
  fabric().completed_mark();  // So that failed sends are counted.
  Counters total = uplink_.counters();
  send_path_.add_to(total);
  receive_path_.add_to(total);
  memberships_.add_to(total);
  total.dropped_control = control_.dropped();
  return total;
}

void OpenEndpoint::do_housekeeping() {
  std::array<epoll_event, 16> room{};
  const auto ready = housekeeping_.ready(room);
  if (ready.empty()) return;
  memberships_.progress();
  uplink_.poll_link(*this);
  if (std::ranges::none_of(ready, [&](const auto& each) { return each.data.fd == stat_.fd(); }))
    return;
  stat_.progress();
  if (!stat_deferred_) answer_stat({});
}

int OpenEndpoint::fd() {
  return ready_ ? ready_->fd() : ready_.emplace(uplink_, housekeeping_.fd()).fd();
}

bool OpenEndpoint::update(ReadyDescriptor& ready) noexcept {
  const bool owed = send_path_.owes_event();
  ready.arm_sends(owed);
  ready.update(has_membership_events() || stat_.has_request() || (owed && send_path_.due_event()));
  return stat_.has_request();
}

void OpenEndpoint::defer_stat(bool deferred) {
  stat_deferred_ = deferred;
  if (!deferred) answer_stat({});
}

void OpenEndpoint::answer_stat(std::vector<StreamSnapshot> streams) {
  if (!stat_.has_request()) return;
  const FabricConfig& config = uplink_.config();
  stat_.answer({config.interface.name, config.kind, uplink_.outage(), counters(),
                memberships_.snapshot(), std::move(streams), uplink_.fabric().device_drops()});
}

void OpenEndpoint::on_outage(const Error& cause) { memberships_.on_outage(cause); }

void OpenEndpoint::on_closing() {
  memberships_.on_closing();
  send_path_.on_closing();
  receive_path_.on_closing();
  if (ready_) ready_->forget_fabric();
}

void OpenEndpoint::on_restored(bool reopened) {
  if (reopened) send_path_.on_reopened();
  memberships_.on_restored();
  if (reopened && ready_) ready_->watch_fabric();
}

}  // namespace verbcast::detail
