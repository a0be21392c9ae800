#include "sa/exchange.hpp"

#include <utility>

#include "base/errors.hpp"

namespace verbcast::detail::sa {
namespace {

// Each attempt has a transaction id of its own, because the kernel refuses one that it still waits
// for.
constexpr std::uint32_t max_attempts = 4;

bool repeatable(const Request& request) noexcept {
  return request.method != UMAD_METHOD_SET || request.record.group.mgid != Gid{};
}

}  // namespace

Exchange::Exchange(Duration timeout, std::size_t window, std::uint64_t seed)
    : timeout_(timeout),
      window_(window),
      random_(seed),
      next_number_(static_cast<std::uint32_t>(random_()) * max_attempts) {}

void Exchange::ask(const Request& request, Handler handler) {
  queued_.push_back({request, std::move(handler)});
}

void Exchange::handle(Bytes mad) {
  const std::optional<Reply> reply = read_reply(mad);
  if (!reply) return;
  const auto found = flying_.find(reply->transaction / max_attempts * max_attempts);
  if (found == flying_.end() || !reply->answers(found->second.request)) return;
  ++replies_;
  if ((reply->status & UMAD_STATUS_BUSY) != 0 && found->second.retry != never) return;
  const auto answered = flying_.extract(found);
  answered.mapped().handler(&*reply);
}

void Exchange::expire(Time now) {
  std::vector<Pending> expired;
  bool dead = false;
  for (auto each = flying_.begin(); each != flying_.end();) {
    if (each->second.end > now) {
      ++each;
      continue;
    }
    ++silences_;
    dead |= each->second.replies_before == replies_;
    expired.push_back(std::move(each->second));
    each = flying_.erase(each);
  }
  // Waiting requests fail too, or a thousand joins would learn that there is no SA one window at a
  // time.
  if (dead) std::ranges::move(std::exchange(queued_, {}), std::back_inserter(expired));
  for (const Pending& each : expired) each.handler(nullptr);
}

std::vector<Mad> Exchange::transmit(Time now) {
  for (; flying_.size() < window_ && !queued_.empty(); queued_.pop_front()) {
    Pending& pending = flying_[next_number_] = std::move(queued_.front());
    next_number_ += max_attempts;
    pending.end = now + timeout_;
    pending.replies_before = replies_;
  }
  std::vector<Mad> mads;
  for (auto& [number, pending] : flying_) {
    if (pending.retry > now) continue;
    silences_ += pending.attempts > 0 ? 1 : 0;
    mads.push_back(write_request(pending.request, number + pending.attempts));
    // The waits double and add up to the timeout. Jitter keeps a job's hosts out of step.
    const Duration wait = timeout_ * (1 << pending.attempts) / ((1 << max_attempts) - 1);
    const bool last = ++pending.attempts == max_attempts || !repeatable(pending.request);
    pending.retry = last ? never : now + wait - wait * static_cast<int>(random_() % 64) / 256;
  }
  return mads;
}

Time Exchange::deadline() const noexcept {
  if (!queued_.empty() && flying_.size() < window_) return Time{};
  Time first = never;
  for (const auto& [number, pending] : flying_)
    first = std::min({first, pending.retry, pending.end});
  return first;
}

Error failure(const Reply* reply, std::string_view action) {
  if (reply == nullptr) {
    return make_error(Status::timed_out,
                      "cannot {}: the subnet administrator does not answer; is a subnet manager "
                      "running?",
                      action);
  }
  if ((reply->status & UMAD_STATUS_BUSY) != 0) {
    return make_error(Status::timed_out, "cannot {}: the subnet administrator is busy", action);
  }
  if (reply->says(UMAD_SA_STATUS_NO_RESOURCES)) {
    return make_error(Status::no_resources,
                      "cannot {}: the subnet administrator is out of multicast LIDs or of memory; "
                      "leave some groups, or run `verbcast sa prune`",
                      action);
  }
  if (reply->says(UMAD_SA_STATUS_REQ_DENIED)) {
    return make_error(Status::permission_denied, "cannot {}: the subnet administrator denies it",
                      action);
  }
  return make_error(Status::system,
                    "cannot {}: the subnet administrator refused with the status {:#06x}", action,
                    reply->status);
}

}  // namespace verbcast::detail::sa
