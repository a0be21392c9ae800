#include "endpoint/membership_table.hpp"

#include <algorithm>

#include "base/mgid.hpp"
#include "base/reserved.hpp"
#include "base/source_specific.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

// An MGID that the subnet administrator assigned may by now belong to a stranger's group.
bool can_rejoin(const Member& member) noexcept {
  return member.has_joined && !is_assigned(member.info.mgid);
}

}  // namespace

MembershipTable::MembershipTable(const Settings& settings, Uplink& uplink, ControlClient& control,
                                 SubscriptionTable& subscriptions, Poller& housekeeping)
    : settings_(settings),
      uplink_(uplink),
      control_(control),
      subscriptions_(subscriptions),
      keys_(uplink, settings.qkey) {
  housekeeping.watch(rejoin_timer_.fd());
}

MembershipTable::~MembershipTable() {
  while (!members_.empty()) {
    Member& member = *members_.begin()->second;
    member.state = Membership::State::left;
    remove(member);
  }
}

void MembershipTable::join(Member& member) {
  check(member.group);
  if (const auto& outage = uplink_.outage())
    throw make_error(Status::network_down, "cannot join {}: {}", member.group.to_string(),
                     outage->what());
  members_[member.id] = &member;
  try {
    start(member);
  } catch (...) {
    remove(member);
    throw;
  }
  collect_claims();
  advance(member);
}

void MembershipTable::leave(Member& member) {
  if (member.state == Membership::State::left) return;
  if (member.state == Membership::State::joining) member.error.reset();
  member.state = Membership::State::left;
  remove(member);
  raise(EventKind::left, member);
}

void MembershipTable::progress() {
  std::vector<GroupJoin*> changed;
  uplink_.fabric().progress(changed);
  for (const GroupJoin* const join : changed) {
    for (Member* const member : subscriptions_.members_of(join)) advance(*member);
  }
  collect_claims();
  if (rejoins_.take(Clock::now())) rejoin();
  rejoin_timer_.set(rejoins_.due());
}

void MembershipTable::on_outage(const Error& cause) {
  for (Member* const member : all_members()) {
    if (can_rejoin(*member)) {
      interrupt(*member, cause);
    } else {
      fail(*member, cause);
    }
  }
}

void MembershipTable::on_closing() noexcept {
  for (const auto& [id, member] : members_) subscriptions_.unsubscribe(*member);
}

void MembershipTable::on_restored() {
  try {
    keys_.apply_qkey();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): each rejoin tries again, and tells
  }
  rejoins_.reset();
  rejoin();
  rejoin_timer_.set(rejoins_.due());
}

std::vector<GroupSnapshot> MembershipTable::snapshot() const {
  std::vector<GroupSnapshot> groups;
  groups.reserve(members_.size());
  for (const auto& [id, member] : members_) {
    groups.push_back({id, member->group, member->role, to_string(member->state), member->counters(),
                      member->error});
  }
  return groups;
}

void MembershipTable::add_to(Counters& counters) const {
  counters.losses = losses_;
  counters.dropped_events = events_.dropped();
}

// A copy, for loops in which a member may fail.
std::vector<Member*> MembershipTable::all_members() const {
  std::vector<Member*> all;
  all.reserve(members_.size());
  for (const auto& [id, member] : members_) all.push_back(member);
  return all;
}

void MembershipTable::check(const Group& group) const {
  const FabricConfig& config = uplink_.config();
  if (group.kind() == Group::Kind::none)
    throw Error(Status::invalid_argument, "no group was given");
  if (group.kind() == Group::Kind::any_sa && config.on_ip_network()) {
    throw make_error(Status::unsupported,
                     "any:sa needs an InfiniBand subnet administrator, and {} has none; use 'any'",
                     config.interface.name);
  }
  if (is_reserved(group.address()) && !settings_.pinger) {
    throw make_error(Status::invalid_argument,
                     "{} lies in {}/29 or {}/125, which verbcast keeps for itself",
                     group.to_string(), IpAddress::from_ipv4(reserved_block).to_string(),
                     ipv6_twin(reserved_block).to_string());
  }
  keys_.check_pkey(group);
  check_source(group);
}

void MembershipTable::check_source(const Group& group) const {
  const FabricConfig& config = uplink_.config();
  const std::optional<IpAddress> source = group.source();
  // On one host every datagram comes from an IPv4 address, and on InfiniBand from a GID.
  const bool is_ipv4 =
      config.interface.loopback ||
      (config.on_ip_network() &&
       (group.kind() == Group::Kind::any ? settings_.range.address : group.address()).is_ipv4());
  if (!source || source->is_ipv4() == is_ipv4) return;
  throw make_error(Status::invalid_argument,
                   "nothing in {} can come from that source: on {} it must be {}",
                   group.to_string(), config.interface.name,
                   !config.on_ip_network()
                       ? "the GID of the sender's port, which `verbcast interfaces` shows there"
                   : is_ipv4 ? "an IPv4 address"
                             : "an IPv6 address");
}

void MembershipTable::start(Member& member) {
  const bool ip_network = settings_.fabric.on_ip_network();
  if (const auto qkey = member.group.qkey(); qkey || (ip_network && !keys_.qkey())) {
    keys_.adopt_qkey(qkey.value_or(default_qkey), member.group,
                     "join it on an endpoint of its own");
  }
  if (member.group.kind() == Group::Kind::any && !settings_.range.address.is_ipv4()) {
    member.group = member.group.with_address_of(random_group(settings_.range));
  }
  if (member.group.kind() == Group::Kind::any) {
    member.claim = control_.claim();
  } else {
    subscriptions_.subscribe(member, keys_.qkey());
    if (ip_network && member.group.address().is_ipv4() && !settings_.pinger) {
      member.claim = control_.hold(member.group.address());
    } else {
      control_.prepare_for_pings(member.group);
    }
  }
  if (member.claim) {
    member.awaits_claim = true;
    claims_[*member.claim] = &member;
  }
}

void MembershipTable::collect_claims() {
  for (const ClaimNotice& notice : control_.collect()) {
    const auto found = claims_.find(notice.outcome.token);
    if (found == claims_.end()) continue;
    Member& member = *found->second;
    try {
      on_claim(member, notice);
    } catch (const Error& error) {
      fail(member, error);
    }
  }
}

void MembershipTable::on_claim(Member& member, const ClaimNotice& notice) {
  if (notice.error) return fail(member, *notice.error);
  const IpAddress address = IpAddress::from_ipv4(notice.outcome.address);
  switch (notice.outcome.kind) {
    case ClaimOutcome::Kind::granted:
      member.awaits_claim = false;
      if (member.subscription == nullptr) {
        member.group = member.group.with_address_of(Group(address));
        subscriptions_.subscribe(member, keys_.qkey());
      }
      return advance(member);
    case ClaimOutcome::Kind::range_full:
      return fail(member,
                  make_error(Status::range_full,
                             "the range {} is full: it has no free address; give a wider range",
                             settings_.range.to_string()));
    case ClaimOutcome::Kind::conflict:
      return raise(EventKind::conflict, member, Status::ok,
                   fmt::format("{} is also in use by others, who could not be heard when it was "
                               "claimed; join 'any' again for a group of your own",
                               address.to_string()));
  }
}

void MembershipTable::advance(Member& member) {
  if (member.subscription == nullptr || uplink_.outage()) return;
  const GroupJoin& join = *member.subscription->join;
  if (const auto& cause = join.interruption();
      std::exchange(member.interruptions, join.interruptions()) != join.interruptions() && cause &&
      member.state == Membership::State::joined) {
    interrupt(member, *cause);
  }
  if (const std::optional<Error> error = join.error()) {
    retry_or_fail(member, *error);
  } else if (const auto& info = join.info();
             info && member.state == Membership::State::joining && !member.awaits_claim) {
    try {
      complete(member, *info);
    } catch (const Error& mismatch) {
      retry_or_fail(member, mismatch);
    }
  }
}

void MembershipTable::complete(Member& member, const GroupJoin::Info& info) {
  if (info.qkey) {
    keys_.adopt_qkey(*info.qkey, member.group,
                     "on InfiniBand the port space decides a group's Q_Key");
  }
  keys_.confirm_qkey();
  const QKey qkey = keys_.qkey().value_or(default_qkey);
  if (member.group.kind() == Group::Kind::any_sa)
    member.group = member.group.with_address_of(Group::from_mgid(info.mgid));
  member.group = member.group.with_qkey(unless_default(qkey, default_qkey))
                     .with_pkey(unless_default(keys_.pkey(), default_pkey));
  member.info = info;
  const std::uint32_t limit = member.group.payload_limit().value_or(0xffff);
  member.info.limits = {std::min(info.limits.plain, limit),
                        std::min(info.limits.with_immediate, limit)};
  member.state = Membership::State::joined;
  member.has_joined = true;
  member.error.reset();
  subscriptions_.activate(member, qkey);
  raise(EventKind::joined, member);
}

void MembershipTable::interrupt(Member& member, const Error& cause) {
  member.error = cause;
  if (member.state != Membership::State::joined) return;
  member.state = Membership::State::joining;
  member.attachments.clear();
  subscriptions_.refresh(*member.subscription);
  ++losses_;
  raise(EventKind::lost, member, cause.status(), cause.what());
}

void MembershipTable::retry_or_fail(Member& member, const Error& cause) {
  if (!can_rejoin(member)) return fail(member, cause);
  const auto is_away = [](const auto& each) { return each.second->error.has_value(); };
  if (rejoins_.due() == never && std::ranges::none_of(members_, is_away)) rejoins_.reset();
  interrupt(member, cause);
  subscriptions_.unsubscribe(member);
  rejoins_.plan(Clock::now());
  rejoin_timer_.set(rejoins_.due());
}

void MembershipTable::rejoin() {
  if (uplink_.outage()) return;
  for (Member* const member : all_members()) {
    if (!member->has_joined || member->state != Membership::State::joining) continue;
    try {
      if (member->subscription == nullptr) {
        check(member->group);
        keys_.apply_qkey();
        subscriptions_.subscribe(*member, keys_.qkey());
      }
      advance(*member);
    } catch (const Error& obstacle) {
      retry_or_fail(*member, obstacle);
    }
  }
}

void MembershipTable::fail(Member& member, const Error& error) {
  const bool lost = member.has_joined;
  member.state = lost ? Membership::State::lost : Membership::State::failed;
  member.error = error;
  remove(member);
  losses_ += lost ? 1 : 0;
  raise(lost ? EventKind::lost : EventKind::failed, member, error.status(), error.what());
}

void MembershipTable::remove(Member& member) noexcept {
  if (const auto claim = std::exchange(member.claim, std::nullopt)) {
    claims_.erase(*claim);
    control_.release(*claim);
  }
  subscriptions_.unsubscribe(member);
  members_.erase(member.id);
  if (members_.empty()) keys_.drop_unconfirmed_qkey();
}

void MembershipTable::raise(EventKind kind, const Member& member, Status status,
                            std::string reason) {
  const FabricConfig& config = uplink_.config();
  if (kind == EventKind::joined) {
    log_line(LogLevel::info, "joined {} on {} by {}, as {}{}, with datagrams of up to {} bytes",
             member.group, config.interface.name, to_string(config.kind), member.info.source,
             member.role == Role::full ? "" : " (send-only)", member.info.limits.plain);
    if (const auto advice = source_advice(member.group, config.interface))
      log_line(LogLevel::info, "{}", *advice);
  } else {
    log_line(LogLevel::info, "{} {} on {}{}{}", to_string(kind), member.group,
             config.interface.name, reason.empty() ? "" : ": ", reason);
  }
  events_.push({kind, member.id, member.group, status, std::move(reason)});
}

}  // namespace verbcast::detail
