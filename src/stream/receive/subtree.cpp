#include "stream/receive/subtree.hpp"

namespace verbcast::detail {
namespace {

// Above what a whole tree gives a parent. Those beyond it are summoned, and stay with the sender.
constexpr std::size_t most_children = 128;
constexpr std::size_t most_news = 4096;

/// 0 stands for no limit.
template <typename Limit>
Limit tighter(Limit a, Limit b) noexcept {
  return a == 0 || b == 0 ? std::max(a, b) : std::min(a, b);
}

// One parity packet serves everybody who can use parity, so those needs cost only the largest.
void merge_need(std::vector<Need>& needs, const Need& need) {
  const auto same = std::ranges::find_if(needs, [&](const Need& each) {
    return each.block == need.block && (each.parities == 0) == (need.parities == 0);
  });
  if (same == needs.end()) return needs.push_back(need);
  same->parities = std::max(same->parities, need.parities);
  same->missing |= need.missing;
  if (precedes(need.heard, same->heard)) same->heard = need.heard;
}

void merge_progress(Report& report, const Report& child) {
  if (precedes(child.least_serial, report.least_serial)) report.least_serial = child.least_serial;
  if (child.consumed < report.consumed) report.laggard = child.laggard;
  if (child.state != Report::State::confirmed) report.state = Report::State::following;
  report.acknowledged = std::min(report.acknowledged, child.acknowledged);
  report.consumed = std::min(report.consumed, child.consumed);
  report.slots = std::min(report.slots, child.slots);
  report.credit = tighter(report.credit, child.credit);
  report.ceiling_mbps = tighter(report.ceiling_mbps, child.ceiling_mbps);
  report.checks_icrc = report.checks_icrc && child.checks_icrc;
  for (const Need& need : child.needs) merge_need(report.needs, need);
}

}  // namespace

void Subtree::expect(PositionRange subtree, std::size_t slots) {
  children_.push_back({{.state = Report::State::following,
                        .acknowledged = first_sequence,
                        .consumed = first_sequence,
                        .slots = static_cast<std::uint32_t>(slots),
                        .position = subtree.first,
                        .covers = {subtree},
                        .least_serial = static_cast<std::uint32_t>(first_serial - 1),
                        .witness = subtree.first,
                        .laggard = subtree.first}});
}

bool Subtree::add(const Report& report, Time now) {
  auto child = std::ranges::find(children_, report.position,
                                 [](const Child& each) { return each.report.position; });
  const bool is_new = child == children_.end();
  if (is_new && children_.size() == most_children) return false;
  if (is_new) child = children_.emplace(children_.end());
  const Report& last = child->report;
  const bool has_changed = is_new || report.acknowledged != last.acknowledged ||
                           report.consumed != last.consumed || report.state != last.state ||
                           report.stuck != last.stuck || report.covers != last.covers;
  const bool confirms = report.state == Report::State::confirmed && last.state != report.state;
  child->report = report;
  child->heard_at = now;
  child->awaited_since = never;
  child->rounds_missed = 0;
  for (const ReceiverNews& each : report.news) {
    if (news_.size() < most_news) news_[each.position] = each;
  }
  // The first need goes on at once. Those that follow it closely share a report.
  if (!report.needs.empty()) due_ = std::min(due_, needs_passed_at_ + (spacing_ / 4));
  if (confirms && are_all_confirmed()) hurry();
  close_round_if_complete();
  return has_changed && !round_is_unreported_;
}

void Subtree::drop(std::span<const PositionRange> summoned) noexcept {
  std::erase_if(children_,
                [&](const Child& each) { return is_among(each.report.position, summoned); });
  close_round_if_complete();
}

void Subtree::clear() noexcept {
  children_.clear();
  close_round_if_complete();
}

bool Subtree::is_round_complete() const noexcept {
  return awaited_ && std::ranges::none_of(children_, [this](const Child& each) {
           return precedes(each.report.least_serial, *awaited_);
         });
}

bool Subtree::are_all_confirmed() const noexcept {
  return std::ranges::all_of(
      children_, [](const Child& each) { return each.report.state == Report::State::confirmed; });
}

void Subtree::close_round_if_complete() noexcept {
  if (!is_round_complete()) return;
  awaited_.reset();
  hurry();
}

// A child whose report is lost or late costs a round its completeness, and never its report.
void Subtree::open_round(std::uint32_t awaited, Duration spacing, Time now) noexcept {
  spacing_ = spacing;
  if (std::exchange(round_is_unreported_, true)) hurry();
  due_ = std::min(due_, now + report_period + (spacing / 4));
  awaited_ = awaited;
  for (Child& each : children_) {
    if (!precedes(each.report.least_serial, awaited)) continue;
    each.awaited_since = std::min(each.awaited_since, now);
    ++each.rounds_missed;
  }
  close_round_if_complete();
}

void Subtree::merge_into(Report& report, std::size_t packet_size, Time now) {
  constexpr unsigned rounds_of_grace = 3;
  std::erase_if(children_, [&](const Child& each) {
    return each.rounds_missed > rounds_of_grace &&
           now - each.awaited_since > parent_patience(spacing_);
  });
  if (is_round_complete()) awaited_.reset();
  due_ = never;
  round_is_unreported_ = false;

  covered_.clear();
  covered_.insert(PositionRange::of(report.position));
  for (const Child& child : children_) {
    // A stuck receiver must not hold back the figures of healthy ones, nor hide among them.
    if (child.report.stuck != report.stuck) continue;
    covered_.insert(PositionRange::of(child.report.position));
    covered_.insert(child.report.covers);
    merge_progress(report, child.report);
  }
  if (covered_.size() == 1) return;
  choose_witness(report, now);

  // The ranges may take half of the room. The oldest needs come next, and then news.
  const std::size_t need_size = encoded_size(Need{});
  const std::size_t range_size = encoded_size(PositionRange{});
  report.covers.assign(1, covered_.ranges().front());
  std::size_t room = std::min(packet_size, max_control_size) + (report.needs.size() * need_size) -
                     control_size(report);
  const auto more_ranges = covered_.ranges().subspan(1);
  for (const PositionRange each :
       more_ranges.first(std::min(more_ranges.size(), room / 2 / range_size))) {
    report.covers.push_back(each);
    room -= range_size;
  }
  std::ranges::sort(report.needs, {}, [&](const Need& each) {
    return widen(each.block, report.acknowledged + block_size);
  });
  report.needs.resize(std::min(report.needs.size(), room / need_size));
  if (!report.needs.empty()) needs_passed_at_ = now;
  pass_news(report, room - (report.needs.size() * need_size));
}

// As in pgmcc, the sender adapts to one receiver of a group: the one that loses most. It stays the
// same until another is clearly worse, so that its losses are a fair sample of its path, and not
// the unluckiest of many.
void Subtree::choose_witness(Report& report, Time now) noexcept {
  const auto weight = [this](const Report& each) {
    return each.witness == witness_ ? (3U * each.loss_score / 2) + (Report::one_loss / 2)
                                    : std::uint32_t{each.loss_score};
  };
  const Child* worst = nullptr;
  for (const Child& each : children_) {
    if (each.report.stuck == report.stuck &&
        weight(each.report) > weight(worst != nullptr ? worst->report : report))
      worst = &each;
  }
  if (worst != nullptr) {
    report.witness = worst->report.witness;
    report.serial = worst->report.serial;
    report.heard = worst->report.heard;
    report.loss_score = worst->report.loss_score;
    report.held_us = worst->report.held_us + whole_microseconds(now - worst->heard_at);
  }
  witness_ = report.witness;
}

void Subtree::pass_news(Report& report, std::size_t room) {
  constexpr std::size_t most_per_report = 6;
  for (std::size_t left = std::min(room / encoded_size(ReceiverNews{}), most_per_report);
       left > 0 && !news_.empty(); --left) {
    auto next = news_.lower_bound(next_news_);
    if (next == news_.end()) next = news_.begin();
    report.news.push_back(next->second);
    next_news_ = next->first + 1;
    news_.erase(next);
  }
}

}  // namespace verbcast::detail
