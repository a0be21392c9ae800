// Roster: memberships that the network has ended.
#include <algorithm>

#include "base/mgid.hpp"
#include "endpoint/roster.hpp"

namespace verbcast::detail {
namespace {

// An assigned MGID may by now be a stranger's.
bool can_return(const Member& member) noexcept {
  return member.has_joined && !is_assigned(member.info.mgid);
}

}  // namespace

void Roster::on_outage(const Error& cause) {
  for (Member* const member : all_members()) {
    if (can_return(*member)) {
      interrupt(*member, cause);
    } else {
      fail(*member, cause);
    }
  }
}

void Roster::on_closing() noexcept {
  for (const auto& [id, member] : members_) unsubscribe(*member);
}

void Roster::on_restored() {
  try {
    if (qkey_) fabric_->set_qkey(*qkey_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): each join tries again, and tells
  }
  rejoins_.reset();
  rejoin();
  rejoin_timer_.set(rejoins_.due());
}

// It keeps its link, if it has one, and its claim to the address.
void Roster::interrupt(Member& member, const Error& cause) {
  member.error = cause;
  if (member.state != Membership::State::joined) return;
  member.state = Membership::State::joining;
  member.attachments.clear();
  refresh(*member.subscription);
  ++losses_;
  events_.push({EventKind::lost, member.id, member.group, cause.status(), cause.what()});
}

// Its link is of no more use.
void Roster::set_back(Member& member, const Error& cause) {
  if (!can_return(member)) return fail(member, cause);
  const auto is_away = [](const auto& each) { return each.second->error.has_value(); };
  if (rejoins_.due() == never && std::ranges::none_of(members_, is_away)) rejoins_.reset();
  interrupt(member, cause);
  unsubscribe(member);
  rejoins_.plan(Clock::now());
  rejoin_timer_.set(rejoins_.due());
}

void Roster::rejoin() {
  if (fabric_.outage()) return;
  for (Member* const member : all_members()) {
    if (!member->has_joined || member->state != Membership::State::joining) continue;
    try {
      if (member->subscription == nullptr) {
        check(member->group);
        if (qkey_) fabric_->set_qkey(*qkey_);
        subscribe(*member);
      }
      advance(*member);
    } catch (const Error& obstacle) {
      set_back(*member, obstacle);
    }
  }
}

}  // namespace verbcast::detail
