#include "endpoint/parts.hpp"

#include <unistd.h>

#include "base/counters.hpp"

namespace verbcast::detail {

Parts::Parts(const Settings& settings)
    : fabric(settings.fabric, chores),
      transmitter(fabric, settings.fabric.send_depth),
      roster(settings, fabric, events, chores),
      inbox(fabric, roster),
      reporter(chores) {}

void Parts::do_chores() {
  std::array<epoll_event, 16> room{};
  const auto ready = chores.ready(room);
  if (ready.empty()) return;
  roster.progress();
  fabric.tend(*this);
  if (std::ranges::none_of(ready, [&](const auto& each) { return each.data.fd == reporter.fd(); }))
    return;
  reporter.progress();
  if (reporter.is_asked() && !reporter.is_delegated()) reporter.answer(report());
}

int Parts::open_outlet() {
  if (outlet) return outlet->poller.fd();
  Outlet opened;
  opened.poller.watch(opened.work_waiting.fd());
  opened.poller.watch(chores.fd());
  watch_fabric(opened);
  return outlet.emplace(std::move(opened)).poller.fd();
}

void Parts::watch_fabric(Outlet& by) {
  by.poller.watch(fabric->receive_fd());
  by.poller.watch(fabric->send_fd());
  by.unread_datagrams = !fabric->arm_receive();
}

Counters Parts::counters() {
  fabric->completed_mark();  // So that failed sends are counted.
  Counters total = fabric.counters();
  transmitter.add_to(total);
  inbox.add_to(total);
  roster.add_to(total);
  total.dropped_events = events.dropped();
  return total;
}

JsonObject Parts::report() {
  std::vector<JsonObject> groups;
  for (const auto& [id, member] : roster.members()) {
    JsonObject& group = groups.emplace_back();
    group.add("id", id)
        .add("group", member->group.to_string())
        .add("role", member->role == Role::full ? "full" : "send_only")
        .add("state", to_string(member->state))
        .add("counters", JsonObject().add_all(group_counters, member->counters()));
    if (member->error) group.add("reason", member->error->what());
  }
  JsonObject all;
  all.add("pid", static_cast<std::uint64_t>(getpid()))
      .add("program", program_invocation_short_name)
      .add("endpoint", reporter.number())
      .add("interface", fabric.config().interface.name)
      .add("fabric", to_string(fabric.config().kind));
  if (const auto& outage = fabric.outage()) all.add("outage", outage->what());
  all.add("counters", JsonObject().add_all(endpoint_counters, counters())).add("groups", groups);
  return all;
}

void Parts::on_outage(const Error& cause) { roster.on_outage(cause); }

void Parts::on_closing() {
  roster.on_closing();
  transmitter.on_closing();
  inbox.on_closing();
  if (!outlet) return;
  outlet->poller.forget(fabric->receive_fd());
  outlet->poller.forget(fabric->send_fd());
}

void Parts::on_restored(bool reopened) {
  if (reopened) transmitter.on_reopened();
  roster.on_restored();
  if (reopened && outlet) watch_fabric(*outlet);
}

}  // namespace verbcast::detail
