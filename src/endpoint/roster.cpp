#include "endpoint/roster.hpp"

#include <algorithm>

#include "base/mgid.hpp"
#include "base/reserved.hpp"

namespace verbcast::detail {

GroupCounters Member::counters() const noexcept {
  GroupCounters total = own_counters;
  if (subscription == nullptr) return total;
  total.received += subscription->received;
  total.received_bytes += subscription->received_bytes;
  return total;
}

Roster::Roster(const Settings& settings, Uplink& fabric, EventQueue& events, Poller& chores)
    : settings_(settings),
      fabric_(fabric),
      events_(events),
      control_(settings, fabric, chores),
      qkey_(settings.qkey),
      qkey_is_final_(settings.qkey.has_value()) {
  if (qkey_) fabric_->set_qkey(*qkey_);
  chores.watch(rejoin_timer_.fd());
}

Roster::~Roster() {
  while (!members_.empty()) {
    Member& member = *members_.begin()->second;
    member.state = Membership::State::left;
    detach(member);
  }
}

void Roster::join(Member& member) {
  check(member.group);
  if (const auto& outage = fabric_.outage())
    throw make_error(Status::network_down, "cannot join {}: {}", member.group.to_string(),
                     outage->what());
  members_[member.id] = &member;
  try {
    start(member);
  } catch (...) {
    detach(member);
    throw;
  }
  take_notices();
  advance(member);
}

void Roster::leave(Member& member) {
  if (member.state == Membership::State::left) return;
  if (member.state == Membership::State::joining) member.error.reset();
  member.state = Membership::State::left;
  detach(member);
  events_.push({.kind = EventKind::left, .id = member.id, .group = member.group});
}

void Roster::progress() {
  std::vector<Link*> changed;
  fabric_->progress(changed);
  for (const Link* const link : changed) {
    const auto subscription = subscriptions_.find(link);
    if (subscription == subscriptions_.end()) continue;
    // A copy, as a member that fails leaves the list, and the last one destroys it.
    for (Member* const member : std::vector(subscription->second.members)) advance(*member);
  }
  take_notices();
  if (rejoins_.take(Clock::now())) rejoin();
  rejoin_timer_.set(rejoins_.due());
}

void Roster::add_to(Counters& counters) const {
  counters.losses = losses_;
  counters.dropped_control = control_.dropped();
}

// A copy, for loops in which a member may fail.
std::vector<Member*> Roster::all_members() const {
  std::vector<Member*> all;
  all.reserve(members_.size());
  for (const auto& [id, member] : members_) all.push_back(member);
  return all;
}

PKey Roster::pkey() const noexcept {
  const FabricConfig& config = fabric_.config();
  return config.interface.rdma ? config.interface.rdma->pkey : default_pkey;
}

void Roster::check(const Group& group) const {
  const FabricConfig& config = fabric_.config();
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
  if (const auto wanted = group.pkey(); wanted && !same_partition(*wanted, pkey())) {
    throw make_error(Status::key_mismatch,
                     "the group has the P_Key {:#x}, but {} has {:#x}; use an interface in the "
                     "group's partition",
                     static_cast<unsigned>(*wanted), config.interface.name,
                     static_cast<unsigned>(pkey()));
  }
}

void Roster::adopt_qkey(QKey qkey, const Group& group, const char* cure) {
  if (!qkey_) {
    replace_qkey(qkey);
  } else if (*qkey_ != qkey) {
    throw make_error(Status::key_mismatch,
                     "{} has the Q_Key {:#x}, but this endpoint has {:#x}; {}",
                     group.with_qkey({}).to_string(), static_cast<std::uint32_t>(qkey),
                     static_cast<std::uint32_t>(*qkey_), cure);
  }
}

void Roster::start(Member& member) {
  const bool ip_network = settings_.fabric.on_ip_network();
  if (const auto qkey = member.group.qkey(); qkey || (ip_network && !qkey_)) {
    adopt_qkey(qkey.value_or(default_qkey), member.group, "join it on an endpoint of its own");
  }
  if (member.group.kind() == Group::Kind::any && !settings_.range.address.is_ipv4()) {
    member.group = member.group.with_address_of(random_group(settings_.range));
  }
  if (member.group.kind() == Group::Kind::any) {
    member.claim = control_.claim();
  } else {
    subscribe(member);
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

void Roster::subscribe(Member& member) {
  const bool named = member.group.kind() != Group::Kind::any_sa;
  const Gid name = named ? fabric_->mgid_of(member.group) : Gid{};
  if (const auto existing = by_name_.find({name, member.role}); existing != by_name_.end()) {
    member.subscription = existing->second;
  } else {
    std::unique_ptr<Link> link = fabric_->join(member.group.with_qkey(qkey_), member.role);
    member.subscription = &subscriptions_[link.get()];
    *member.subscription = {std::move(link), member.role, name};
    if (named) by_name_[{name, member.role}] = member.subscription;
  }
  member.subscription->members.push_back(&member);
  member.own_counters.received -= member.subscription->received;
  member.own_counters.received_bytes -= member.subscription->received_bytes;
}

void Roster::take_notices() {
  for (const ClaimNotice& notice : control_.collect()) {
    const auto found = claims_.find(notice.outcome.token);
    if (found == claims_.end()) continue;
    Member& member = *found->second;
    try {
      on_notice(member, notice);
    } catch (const Error& error) {
      fail(member, error);
    }
  }
}

void Roster::on_notice(Member& member, const ClaimNotice& notice) {
  if (notice.error) {
    fail(member, *notice.error);
    return;
  }
  const IpAddress address = IpAddress::from_ipv4(notice.outcome.address);
  switch (notice.outcome.kind) {
    case ClaimOutcome::Kind::granted:
      member.awaits_claim = false;
      if (member.subscription == nullptr) {
        member.group = member.group.with_address_of(Group(address));
        subscribe(member);
      }
      advance(member);
      break;
    case ClaimOutcome::Kind::range_full:
      fail(member, make_error(Status::range_full,
                              "the range {} is full: it has no free address; give a wider range",
                              settings_.range.to_string()));
      break;
    case ClaimOutcome::Kind::conflict:
      events_.push(
          {.kind = EventKind::conflict,
           .id = member.id,
           .group = member.group,
           .reason = fmt::format("{} is also in use by others, who could not be heard when "
                                 "it was claimed; join 'any' again for a group of your own",
                                 address.to_string())});
      break;
  }
}

void Roster::advance(Member& member) {
  if (member.subscription == nullptr || fabric_.outage()) return;
  const Link& link = *member.subscription->link;
  if (const auto& cause = link.interruption();
      std::exchange(member.interruptions, link.interruptions()) != link.interruptions() && cause &&
      member.state == Membership::State::joined) {
    interrupt(member, *cause);
  }
  if (const std::optional<Error> error = link.error()) {
    set_back(member, *error);
  } else if (const auto& info = link.info();
             info && member.state == Membership::State::joining && !member.awaits_claim) {
    try {
      complete(member, *info);
    } catch (const Error& mismatch) {
      set_back(member, mismatch);
    }
  }
}

void Roster::complete(Member& member, const Link::Info& info) {
  if (info.qkey) {
    adopt_qkey(*info.qkey, member.group, "on InfiniBand the port space decides a group's Q_Key");
  }
  qkey_is_final_ = true;
  Subscription& subscription = *member.subscription;
  if (member.group.kind() == Group::Kind::any_sa) {
    member.group = member.group.with_address_of(Group::from_mgid(info.mgid));
    subscription.name = info.mgid;
    by_name_.try_emplace({info.mgid, member.role}, &subscription);
  }
  member.group = member.group.with_qkey(unless_default(qkey_.value_or(default_qkey), default_qkey))
                     .with_pkey(unless_default(pkey(), default_pkey));
  member.info = info;
  const std::uint32_t limit = member.group.payload_limit().value_or(0xffff);
  member.info.limits = {std::min(info.limits.plain, limit),
                        std::min(info.limits.with_immediate, limit)};
  member.state = Membership::State::joined;
  member.has_joined = true;
  member.error.reset();
  subscription.shown = info.mgid;
  control_.show(member.group, &subscription,
                {info.mgid, info.source, member.role, qkey_.value_or(default_qkey)});
  if (member.role == Role::full && !subscription.receives) {
    subscription.receives = info.mgid;
    receivers_[info.mgid] = last_receiver_ = &subscription;
  }
  refresh(subscription);
  events_.push({.kind = EventKind::joined, .id = member.id, .group = member.group});
}

void Roster::fail(Member& member, const Error& error) {
  const bool lost = member.has_joined;
  member.state = lost ? Membership::State::lost : Membership::State::failed;
  member.error = error;
  detach(member);
  losses_ += lost ? 1 : 0;
  events_.push({lost ? EventKind::lost : EventKind::failed, member.id, member.group, error.status(),
                error.what()});
}

void Roster::unsubscribe(Member& member) noexcept {
  member.attachments.clear();
  member.own_counters = member.counters();
  Subscription* const subscription = std::exchange(member.subscription, nullptr);
  if (subscription == nullptr) return;
  std::erase(subscription->members, &member);
  refresh(*subscription);
  if (!subscription->members.empty()) return;
  const auto named = by_name_.find({subscription->name, subscription->role});
  if (named != by_name_.end() && named->second == subscription) by_name_.erase(named);
  subscriptions_.erase(subscription->link.get());
}

void Roster::detach(Member& member) noexcept {
  if (const auto claim = std::exchange(member.claim, std::nullopt)) {
    claims_.erase(*claim);
    control_.release(*claim);
  }
  unsubscribe(member);
  members_.erase(member.id);
  if (members_.empty() && !qkey_is_final_) qkey_.reset();
}

void Roster::refresh(Subscription& subscription) noexcept {
  const auto is_joined = [](const Member* each) {
    return each->state == Membership::State::joined;
  };
  const auto oldest = std::ranges::find_if(subscription.members, is_joined);
  if (oldest == subscription.members.end()) {
    if (const auto mgid = std::exchange(subscription.shown, {}))
      control_.withdraw(*mgid, &subscription);
    if (const auto mgid = std::exchange(subscription.receives, {})) receivers_.erase(*mgid);
    last_receiver_ = nullptr;
    return;
  }
  const bool loopback = std::ranges::any_of(
      subscription.members, [&](const Member* each) { return is_joined(each) && each->loopback; });
  subscription.group = (*oldest)->group;
  subscription.filtered = loopback ? std::nullopt : std::optional((*oldest)->info.source);
}

}  // namespace verbcast::detail
