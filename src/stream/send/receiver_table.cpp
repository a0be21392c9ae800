#include "stream/send/receiver_table.hpp"

#include <algorithm>
#include <limits>

#include "runtime/log.hpp"

namespace verbcast {

const char* to_string(SenderEvent::Kind kind) noexcept {
  switch (kind) {
    case SenderEvent::Kind::joined: return "joined";
    case SenderEvent::Kind::confirmed: return "confirmed";
    case SenderEvent::Kind::left: return "left";
    case SenderEvent::Kind::stalled: return "stalled";
    case SenderEvent::Kind::evicted: return "evicted";
    case SenderEvent::Kind::overrun: return "overrun";
    case SenderEvent::Kind::writable: return "writable";
    case SenderEvent::Kind::finished: return "finished";
    case SenderEvent::Kind::failed: return "failed";
    case SenderEvent::Kind::relayed: return "relayed";
    case SenderEvent::Kind::reached: return "reached";
  }
  return "unknown";
}

namespace detail {
namespace {

bool is_healthy(const Branch& branch) noexcept {
  return !branch.silent && !branch.stuck && !branch.aside;
}

}  // namespace

ReceiverTable::ReceiverTable(StreamId stream, const TreeShape& tree, const Branch& initial)
    : ReceiverTable(stream, tree.size(), tree.fan()) {
  for (const PositionRange subtree : tree.children_of(std::nullopt)) {
    Branch branch = initial;
    branch.members = PositionSet(subtree);
    branch.head = branch.laggard = branch.witness = subtree.first;
    branches_.add(std::move(branch));
  }
}

std::string ReceiverTable::name_of(Position position) const {
  const RosterEntry* const member = roster_.at(position);
  return member != nullptr ? fmt::format("{} ({})", member->name, member->address)
                           : fmt::format("at position {}", position);
}

void ReceiverTable::note_answer(Branch& branch, Time now) noexcept {
  summary_.reset();
  branch.last_report = now;
  branch.owes_report_on = 0;
  branch.overdue_since = never;
  any_owes_nothing_ = true;
}

Branch* ReceiverTable::on_report(const Report& report, Serial least_serial, Time now) {
  PositionSet dropped;
  Branch* const branch = branches_.claim(report, least_serial, dropped);
  if (branch == nullptr) return nullptr;
  branch->has_parent = false;
  note_answer(*branch, now);
  for (const PositionRange each : dropped.ranges()) {
    log_line(LogLevel::debug,
             "stream {}: {} receivers from position {} have dropped out of the tree", stream_,
             each.end - each.first, each.first);
    roster_.depose(PositionSet(each));
  }
  if (report.stuck) roster_.depose(PositionSet(PositionRange::of(report.position)));
  note_news(report.news, now);
  // Only another's answer shows that a packet has not merely waited in our own queue.
  for (Branch& each : branches_.all()) {
    if (each.owes_report_on != 0 && each.owes_report_on <= least_serial)
      each.overdue_since = std::min(each.overdue_since, now);
  }
  return branch;
}

Branch* ReceiverTable::on_hello(const RosterEntry& member, Time now) {
  verdicts_.push(member.welcome);
  Branch* const branch = branches_.holding(member.welcome.position);
  if (branch == nullptr || branch->members.size() > 1) return nullptr;
  branch->head = member.welcome.position;
  note_answer(*branch, now);
  return branch;
}

void ReceiverTable::note_news(std::span<const ReceiverNews> news, Time now) {
  for (const ReceiverNews& each : news) {
    RosterEntry* const member = roster_.at(each.position);
    if (member == nullptr || std::exchange(member->news, each).overruns == each.overruns ||
        now - member->last_overrun_event < std::chrono::seconds(1))
      continue;
    member->last_overrun_event = now;
    raise(*member, SenderEvent::Kind::overrun);
  }
}

// A receiver that keeps coming back, say because a firewall parts it from its parent, is offered
// one ever more seldom.
void ReceiverTable::offer_parent(Branch& branch, Duration spacing, Time now) {
  constexpr Duration longest_gap = std::chrono::seconds(30);
  RosterEntry* const member = branch.head ? roster_.at(*branch.head) : nullptr;
  if (member == nullptr || member->aside || now < member->may_adopt_at) return;
  const RosterEntry* const parent = roster_.parent_for(member->welcome.position);
  if (parent == nullptr) return;
  const bool had_settled = now - member->may_adopt_at > 8 * member->adoption_gap;
  member->adoption_gap = had_settled ? report_period + spacing + branch.path.round_trip()
                                     : std::min(2 * member->adoption_gap, longest_gap);
  member->may_adopt_at = now + member->adoption_gap;
  branch.has_parent = true;
  verdicts_.push({.kind = Verdict::Kind::adopted,
                  .receiver = member->id,
                  .has_parent = true,
                  .parent = {parent->welcome.position, parent->address}});
}

void ReceiverTable::add(RosterEntry member, Branch branch, Time now) {
  RosterEntry& added = roster_.add(std::move(member), now);
  const Position position = added.welcome.position;
  if (const RosterEntry* const parent = roster_.parent_for(position)) {
    added.welcome.has_parent = branch.has_parent = true;
    added.welcome.parent = {parent->welcome.position, parent->address};
  }
  branch.members = PositionSet(PositionRange::of(position));
  branch.head = branch.laggard = branch.witness = position;
  branch.last_progress = branch.last_consumed = now;
  note_answer(branch, now);
  branches_.add(std::move(branch));
  ++changes_;
  verdicts_.push(added.welcome);
  raise(added, SenderEvent::Kind::joined);
}

void ReceiverTable::confirm(const Report& report) {
  if (report.covers.empty()) return remove(report.receiver, SenderEvent::Kind::confirmed);
  PositionSet claimed(PositionRange::of(report.position));
  claimed.insert(report.covers);
  const PositionSet removed = branches_.remove(claimed);
  removed.for_each([this](Position each) {
    if (const RosterEntry* const member = roster_.at(each))
      raise(*member, SenderEvent::Kind::confirmed);
    roster_.remove(each, now_);
  });
  confirmed_.insert(removed.ranges());
  has_new_confirmations_ = true;
  ++changes_;
  summary_.reset();
}

void ReceiverTable::forget(Position position) {
  branches_.remove(PositionSet(PositionRange::of(position)));
  ++changes_;
  summary_.reset();
}

void ReceiverTable::note_path(Position position, bool relayed, const char* reason) {
  if (RosterEntry* const member = roster_.at(position)) {
    member->relayed = relayed;
    return raise(*member, relayed ? SenderEvent::Kind::relayed : SenderEvent::Kind::reached,
                 reason);
  }
  log_line(LogLevel::info, "stream {}: the rank {} is {}{}", stream_, name_of(position),
           relayed ? "relayed: " : "reached by multicast again", reason);
}

void ReceiverTable::on_answer(RosterEntry& member, const Answer& packet) {
  member.answers.add(packet);
  while (std::optional<std::string> whole = member.answers.pop())
    events_.push({answered, member.id, member.address, {}, std::move(*whole)});
  verdicts_.push(
      {.kind = Verdict::Kind::heard, .receiver = member.id, .answered = member.answers.heard()});
}

void ReceiverTable::set_aside(ReceiverId id, bool aside) {
  RosterEntry* const member = roster_.find(id);
  if (member == nullptr) return;
  member->aside = aside;
  if (!aside) return;
  const Position position = member->welcome.position;
  roster_.depose(PositionSet(PositionRange::of(position)));
  Branch* const branch = branches_.holding(position);
  if (branch != nullptr && branch->members.size() > 1) dissolve(*branch);
}

void ReceiverTable::pass_stragglers(Duration patience, Time now) {
  // Longer than a busy host keeps a process from its core.
  const Duration for_silence = std::min<Duration>(patience, 4 * keepalive);
  for (Branch& each : branches_.all()) {
    const RosterEntry* const only =
        each.members.size() == 1 ? roster_.at(each.members.ranges().front().first) : nullptr;
    each.aside = only != nullptr && only->aside;
  }
  const bool any_healthy = std::ranges::any_of(branches(), is_healthy);
  for (Branch& each : branches_.all()) {
    const bool holds_up = (each.silent && now - each.last_report >= for_silence) ||
                          (each.stuck && now - each.last_consumed >= patience);
    const bool was_passed = std::exchange(each.passed, each.aside || (any_healthy && holds_up));
    if (each.passed && !was_passed) {
      log_line(LogLevel::info, "stream {}: it goes on without {} for now", stream_,
               name_of(each.members.ranges().front().first));
    }
  }
  summary_.reset();
}

std::vector<Pace> ReceiverTable::paces() const {
  std::vector<Pace> all;
  for (const Branch& each : branches()) {
    const RosterEntry* const witness = roster_.at(each.witness);
    if (witness != nullptr && !each.silent && !each.aside)
      all.push_back({witness->id, std::min(each.path.rate(), each.ceiling)});
  }
  return all;
}

bool ReceiverTable::drop(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  const RosterEntry* const member = roster_.find(id);
  if (member == nullptr) return false;
  const Position position = member->welcome.position;
  raise(*member, kind, std::move(reason));
  roster_.remove(position, now_);
  forget(position);
  return true;
}

std::vector<ReceiverId> ReceiverTable::ids_in(const Branch& branch) const {
  std::vector<ReceiverId> ids;
  branch.members.for_each([&](Position each) {
    if (const RosterEntry* const member = roster_.at(each)) ids.push_back(member->id);
  });
  return ids;
}

void ReceiverTable::remove(ReceiverId id, SenderEvent::Kind kind, std::string reason) {
  if (drop(id, kind, std::move(reason))) turn_away(id, false);
}

void ReceiverTable::evict(ReceiverId id, const char* reason) {
  if (!drop(id, SenderEvent::Kind::evicted, reason)) return;
  if (eviction_order_.size() == VerdictQueue::capacity) {
    evicted_.erase(eviction_order_.front());
    eviction_order_.pop_front();
  }
  eviction_order_.push_back(id);
  evicted_[id] = reason;
  turn_away(id, false);
}

void ReceiverTable::evict(const Branch& branch, const char* reason) {
  for (const ReceiverId id : ids_in(branch)) evict(id, reason);
}

void ReceiverTable::let_lapse(const Branch& branch) {
  for (const ReceiverId id : ids_in(branch)) {
    drop(id, SenderEvent::Kind::evicted, stopped_answering);
    turn_away(id, true);
  }
}

void ReceiverTable::turn_away(ReceiverId id, bool may_return) {
  if (const auto known = evicted_.find(id); known != evicted_.end()) {
    verdicts_.push({.kind = Verdict::Kind::dismissed, .receiver = id, .reason = known->second});
  } else {
    verdicts_.push({may_return ? Verdict::Kind::lapsed : Verdict::Kind::dismissed, id});
  }
}

bool ReceiverTable::note_progress(Branch& branch, const Report& report, Sequence sent, Time now) {
  const Sequence acknowledged = std::min(report.acknowledged, sent);
  const Sequence consumed = std::min(report.consumed, acknowledged);
  const bool got = acknowledged > branch.acknowledged;
  const bool took = consumed > branch.consumed;
  if (got) branch.acknowledged = acknowledged;
  // On a slow and lossy path, a block may take longer than the deadline to become whole.
  std::size_t lacking = 0;
  for (const Need& each : report.needs) lacking += each.packets();
  const bool lacks_less = lacking < std::exchange(branch.lacking, lacking);
  if (got || lacks_less) {
    branch.repaired_in_vain = false;
    branch.futile_rounds = 0;
  }
  // A receiver sizes its window only once it is welcomed.
  if (report.slots > branch.slots) {
    branch.slots = report.slots;
    branch.send_limit = std::max(branch.send_limit, block_start(branch.consumed) + branch.slots);
  }
  if (took) {
    // A receiver that the stream has passed lets the others go on at half its own pace, so that it
    // catches up and they still hear something.
    const bool passed = sent > block_start(branch.consumed) + branch.slots;
    const Sequence beyond = passed ? sent + ((consumed - branch.consumed + 1) / 2) : 0;
    branch.consumed = consumed;
    branch.send_limit = std::max(block_start(consumed) + branch.slots, beyond);
  }
  if (took || branch.consumed >= sent) branch.last_consumed = now;
  branch.stuck = now - branch.last_consumed > keepalive + (2 * branch.path.round_trip());
  const bool awaits_repair =
      branch.consumed >= branch.acknowledged && !report.needs.empty() && !branch.repaired_in_vain;
  if (got || lacks_less || took || awaits_repair) branch.last_progress = now;
  branch.laggard = report.laggard;
  if (const RosterEntry* const laggard = roster_.at(report.laggard);
      laggard != nullptr && !got && !took && branch.stalled)
    verdicts_.push({Verdict::Kind::slow, laggard->id});
  return got || took;
}

Time ReceiverTable::next_silence(Duration spacing) noexcept {
  const Summary& worst = summary();
  return worst.earliest_report == never
             ? never
             : worst.earliest_report + answer_time(spacing, worst.round_trip);
}

void ReceiverTable::note_silence(Duration spacing, Time now) {
  now_ = now;
  const bool has_tree = levels() > 0;
  if (!has_tree && now < next_silence(spacing)) return;
  const Time cutoff = now - answer_time(spacing, summary().round_trip);
  for (Branch& each : branches_.all()) {
    if (each.last_report <= cutoff && !std::exchange(each.silent, true)) {
      log_line(LogLevel::debug, "stream {}: receiver {} is silent, with {} behind it", stream_,
               name_of(each.members.ranges().front().first), each.members.size() - 1);
      summary_.reset();
    }
    const bool is_overdue =
        each.silent ||
        (each.overdue_since != never &&
         now - each.overdue_since > parent_patience(spacing) + (4 * each.path.round_trip()));
    if (!has_tree || !each.head || !is_overdue) continue;
    roster_.depose(PositionSet(PositionRange::of(*each.head)));
    branches_.behead(each);
  }
}

void ReceiverTable::expect_reports(Serial serial) noexcept {
  if (!std::exchange(any_owes_nothing_, false)) return;
  for (Branch& each : branches_.all()) {
    if (each.owes_report_on == 0) each.owes_report_on = serial;
  }
}

void ReceiverTable::announce(Heartbeat& heartbeat, std::size_t packet_size) {
  const std::size_t most_ranges = std::min(packet_size, max_control_size) / 64;
  const auto confirmed = confirmed_.ranges();
  heartbeat.confirmed.assign(
      confirmed.begin(),
      confirmed.begin() + static_cast<std::ptrdiff_t>(std::min(confirmed.size(), most_ranges)));
  has_new_confirmations_ = false;
  branches_.list_summoned(most_ranges, heartbeat.summoned);
  heartbeat.verdicts.clear();
  verdicts_.copy_to(heartbeat.verdicts, room_left(heartbeat, packet_size));
}

void ReceiverTable::excuse(Duration pause, Time now) noexcept {
  for (Branch& each : branches_.all()) {
    for (Time* const since : {&each.last_report, &each.last_progress, &each.last_consumed})
      *since += std::min(pause, now - *since);
    each.overdue_since = never;
    each.silent = each.silent && now - each.last_report > keepalive;
  }
  summary_.reset();
}

// Credit-based flow control: what is neither on the wires nor read must fit the receiver's queue.
// An eighth of that is left for heartbeats, and for other traffic.
std::size_t ReceiverTable::flight_of(const Branch& branch) const noexcept {
  // In packets a second: what a crowd's stream starts with, although its reports are far apart.
  constexpr double first_rate = 4000;
  // So much of a round trip may be spent in the hosts, where packets do take room.
  constexpr Duration in_hosts = std::chrono::microseconds(500);
  const CongestionController& path = branch.path;
  double packets = path.flight_limit() + (first_rate * in_seconds(report_delay_));
  // A link whose rate is known is kept full while the first reports are on their way.
  constexpr Duration first_reports = std::chrono::microseconds(100);
  // In a tree they may meet a pause at each level.
  const Duration first_answer = first_reports * (1 + (3 * levels()));
  packets += path.packets_in(branch.tree_delay);
  if (branch.ceiling < top_rate)
    packets = std::max(packets,
                       path.packets_in(first_answer) * std::min(1.0, branch.ceiling / path.rate()));
  if (branch.credit != 0) {
    const Duration elsewhere =
        std::max(path.base_round_trip() + branch.tree_delay - in_hosts, Duration{}) + report_delay_;
    const auto credit = static_cast<double>(branch.credit);
    // So much may wait in the relays on the way.
    const double in_relays =
        branch.relayed ? std::min(credit, path.packets_in(path.round_trip() + branch.tree_delay))
                       : 0;
    packets = std::min(packets, (credit * 7 / 8) + path.packets_in(elsewhere) + in_relays);
  }
  return std::max(static_cast<std::size_t>(packets * share_), Branch::least_flight);
}

// No receiver is left out unless another gains by it: where all are silent, the trouble may be
// ours.
ReceiverTable::Summary ReceiverTable::summarise() const noexcept {
  const bool any_answers = std::ranges::any_of(
      branches(), [](const Branch& each) { return !each.silent && !each.aside; });
  const bool any_healthy = std::ranges::any_of(branches(), is_healthy);

  constexpr Sequence far = std::numeric_limits<Sequence>::max();
  Summary worst{far, far, far, far, far, far, far, far, far, HUGE_VAL, HUGE_VAL, {}, never};
  for (const Branch& each : branches()) {
    worst.acknowledged = std::min(worst.acknowledged, each.acknowledged);
    worst.send_limit = std::min(worst.send_limit, each.send_limit);
    worst.all_check_icrc = worst.all_check_icrc && each.checks_icrc;
    if (!each.head || !each.has_parent) ++worst.reporters;
    worst.best_rate = std::max(worst.best_rate, each.path.rate());
    worst.any_silent = worst.any_silent || each.silent;
    if (!each.passed) worst.awaited = std::min(worst.awaited, each.acknowledged);
    if (each.aside) continue;
    if (!any_healthy || is_healthy(each)) {
      worst.healthy_send_limit = std::min(worst.healthy_send_limit, each.send_limit);
    } else if (!each.silent && !each.passed) {
      worst.stuck_consumed = std::min(worst.stuck_consumed, each.consumed);
      worst.stuck_send_limit = std::min(worst.stuck_send_limit, each.send_limit);
    }
    if (each.silent && any_answers) continue;
    const std::size_t flight = flight_of(each);
    worst.flight = std::min(worst.flight, flight);
    worst.flight_limit = std::min(worst.flight_limit, each.serial + flight);
    worst.packets_since_congestion =
        std::min(worst.packets_since_congestion, each.path.packets_since_congestion());
    worst.rate = std::min(worst.rate, std::min(each.path.rate(), each.ceiling) * share_);
    worst.burst_tolerance = std::min(worst.burst_tolerance, each.path.burst_tolerance() * share_);
    worst.round_trip = std::max(worst.round_trip, each.path.round_trip());
    if (!each.silent) worst.earliest_report = std::min(worst.earliest_report, each.last_report);
  }
  return worst;
}

std::vector<ReceiverStatus> ReceiverTable::ranked(
    Sequence sent, const std::function<bool(Position)>& is_relayed) const {
  std::vector<ReceiverStatus> ranking;
  ranking.reserve(size());
  const RosterEntry nameless;
  for (const Branch& branch : branches()) {
    const std::uint64_t behind = sent - std::min(branch.consumed, sent);
    const double rate = 8 * std::min(branch.path.rate(), branch.ceiling);
    const bool is_alone = branch.members.size() == 1;
    branch.members.for_each([&](Position position) {
      const RosterEntry* const known = roster_.at(position);
      const RosterEntry& member = known != nullptr ? *known : nameless;
      // The branch's figure is its laggard's. Of the others there is older news.
      const bool is_laggard = is_alone || !branch.head || position == branch.laggard;
      ranking.push_back(
          {known != nullptr ? member.id : ReceiverId{position}, member.address, member.name,
           is_laggard ? behind : std::min<std::uint64_t>(member.news.behind, behind),
           static_cast<std::uint64_t>(rate),
           position == branch.witness ? branch.path.round_trip() : member.least_round_trip,
           member.news.lost, member.news.repairs, is_relayed(position)});
    });
  }
  std::ranges::sort(ranking, [](const ReceiverStatus& a, const ReceiverStatus& b) {
    return std::pair(b.packets_behind, a.rate) < std::pair(a.packets_behind, b.rate);
  });
  return ranking;
}

void ReceiverTable::raise(const Branch& branch, SenderEvent::Kind kind, const char* reason) {
  branch.members.for_each([&](Position each) {
    if (const RosterEntry* const member = roster_.at(each)) raise(*member, kind, reason);
  });
}

void ReceiverTable::raise(const RosterEntry& receiver, SenderEvent::Kind kind, std::string reason) {
  log_line(LogLevel::info, "stream {}: receiver {} ({}) {}{}{}", stream_, receiver.name,
           receiver.address, to_string(kind), reason.empty() ? "" : ": ", reason);
  events_.push({kind, receiver.id, receiver.address, receiver.name, std::move(reason)});
}

}  // namespace detail
}  // namespace verbcast
