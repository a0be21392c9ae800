#include "transfer/send/stragglers.hpp"

#include "runtime/log.hpp"

namespace verbcast::transfer {
namespace {

constexpr Duration look_period = std::chrono::milliseconds(400);
constexpr unsigned looks_to_suspect = 3;
constexpr unsigned looks_on_trial = 2;  // The rate needs the first to rise.
// What a suspect misses on trial is sent again, which a shorter transfer would feel.
constexpr double least_seconds_left = 4;

double upper_median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

double write_rate_of(const Member& member) noexcept {
  return member.pulse.write_rate == 0 ? HUGE_VAL : static_cast<double>(member.pulse.write_rate);
}

}  // namespace

void StragglerWatch::look(std::uint64_t sent, std::uint64_t left, Time now) {
  if (now - looked_at_ < look_period) return;
  const double rate = static_cast<double>(sent - std::exchange(sent_, sent)) /
                      detail::in_seconds(now - std::exchange(looked_at_, now));
  if (!on_trial_.empty()) {
    if (++trial_looks_ == looks_on_trial || rate > 2 * rate_before_) end_trial(rate, now);
    return;
  }
  if (now < next_trial_ || static_cast<double>(left) < least_seconds_left * rate) return;
  on_trial_ = find_suspects(rate);
  trial_looks_ = 0;
  rate_before_ = HUGE_VAL;
  for (const Suspect& each : on_trial_) {
    rate_before_ = std::min(rate_before_, each.rate);
    members_.set_aside(*each.member, true);
  }
}

std::vector<StragglerWatch::Suspect> StragglerWatch::find_suspects(double rate) {
  std::map<ReceiverId, double> links;
  std::vector<double> link_rates;
  members_.with_protocol([&](const detail::SenderProtocol& protocol) {
    for (const detail::Pace& each : protocol.receiver_table().paces())
      link_rates.push_back(links[each.receiver] = each.bytes_per_second);
  });
  std::vector<Member*> members = members_.present();
  std::erase_if(members, [](const Member* each) { return each->aside; });
  std::vector<double> write_rates(members.size());
  std::ranges::transform(members, write_rates.begin(),
                         [](const Member* each) { return write_rate_of(*each); });
  const double usual_link = upper_median(link_rates);
  const double usual_disk = upper_median(write_rates);

  std::vector<Suspect> suspects;
  for (Member* const each : members) {
    const auto known = links.find(each->id);
    const double link = known == links.end() ? HUGE_VAL : known->second;
    const double disk = write_rate_of(*each);
    // The controller of a path that has room stays at twice the stream's rate, or above.
    const bool by_link = link < 1.75 * rate && usual_link > std::max(1.75 * rate, 1.5 * link);
    const bool by_disk = 2 * disk < usual_disk;
    each->slow_looks = by_link || by_disk ? each->slow_looks + 1 : 0;
    if (each->slow_looks >= looks_to_suspect)
      suspects.push_back({each, by_disk ? "disk" : "link", by_disk ? disk : rate});
  }
  return suspects;
}

void StragglerWatch::end_trial(double rate, Time now) {
  const bool is_proven = rate > 2 * rate_before_;
  for (const auto& [member, what, its_rate] : std::exchange(on_trial_, {})) {
    detail::log_line(LogLevel::info, "transfer: {:.1f} Mbit/s with {}, and {:.1f} without",
                     rate_before_ * 8 / 1e6, member->name, rate * 8 / 1e6);
    if (member->state != TransferMember::State::present || !member->aside) continue;
    if (!is_proven) {
      members_.set_aside(*member, false);
      continue;
    }
    members_.raise(TransferEvent::Kind::deferred, member,
                   fmt::format("its {} takes only about {:.1f} Mbit/s", what, its_rate * 8 / 1e6));
  }
  if (!is_proven)
    next_trial_ = now + std::exchange(pause_after_acquittal_, 2 * pause_after_acquittal_);
}

}  // namespace verbcast::transfer
