#include "transfer/send/stragglers.hpp"

#include "runtime/log.hpp"

namespace verbcast::transfer {
namespace {

// A straggler's later round is at most a third longer than it would have waited anyway.
constexpr double slower_by = 3;
constexpr unsigned looks_to_be_sure = 3;
constexpr Duration look_period = std::chrono::milliseconds(400);
constexpr double least_seconds_left = 2;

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

void StragglerWatch::look(std::uint64_t arrived, std::uint64_t left, Time now) {
  if (now - looked_at_ < look_period) return;
  const double rate = static_cast<double>(arrived - std::exchange(arrived_, arrived)) /
                      detail::in_seconds(now - std::exchange(looked_at_, now));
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
  const double usual = std::min(upper_median(link_rates), upper_median(write_rates));

  for (Member* const each : members) {
    const auto known = links.find(each->id);
    const double link = known == links.end() ? HUGE_VAL : known->second;
    const double own = std::min(link, write_rate_of(*each));
    // It must be what limits the stream, and not a cap or the sender's own link.
    const bool is_slow =
        slower_by * std::max(own, rate) < usual &&
        own<slower_by * rate&& static_cast<double>(left)> least_seconds_left * rate;
    detail::log_line(LogLevel::trace, "{} could take {:.0f} B/s; most {:.0f}; all take {:.0f}",
                     each->name, own, usual, rate);
    each->slow_looks = is_slow ? each->slow_looks + 1 : 0;
    if (each->slow_looks < looks_to_be_sure) continue;
    members_.set_aside(*each, fmt::format("its {} takes only about {:.1f} Mbit/s",
                                          own < link ? "disk" : "link", rate * 8 / 1e6));
  }
}

}  // namespace verbcast::transfer
