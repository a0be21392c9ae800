#include "session.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/source_specific.hpp"
#include "stop.hpp"

namespace cli {

using namespace std::chrono_literals;
using verbcast::EventKind;

Exit cut_short() noexcept { return stop::by_timeout() ? Exit::timed_out : Exit::done; }

void warn_of_drops(const verbcast::Counters& counters) {
  const auto warn = [](std::uint64_t count, const char* cause) {
    if (count > 0) say(fmt::format("dropped {}: {}", count, cause));
  };
  warn(counters.dropped_overflow, "the receive buffer was full");
  warn(counters.dropped_wrong_qkey, "the sender has another Q_Key");
  warn(counters.dropped_wrong_pkey, "the sender has another P_Key");
  warn(counters.dropped_too_large, "too large for this port's MTU");
  warn(counters.dropped_malformed + counters.dropped_foreign, "malformed, or not meant for us");
  warn(counters.dropped_unsent, "lost before leaving this host");
}

void report_joined(const verbcast::Endpoint& endpoint, const verbcast::Membership& member,
                   const CommonArguments& arguments, Output& output) {
  const std::string group = member.group().to_string();
  const char* const fabric = to_string(endpoint.fabric());
  if (const auto advice = verbcast::detail::source_advice(member.group(), endpoint.interface()))
    say(*advice);
  if (!arguments.json) {
    say(fmt::format("joined {} on {} ({}, up to {} bytes a datagram)", group,
                    endpoint.interface().name, fabric, member.max_payload()));
    return;
  }
  const verbcast::QKey qkey = member.group().qkey().value_or(verbcast::default_qkey);
  output.json({{"event", "joined"},
               {"group", group},
               {"mgid", member.mgid().to_string()},
               {"qkey", static_cast<std::uint32_t>(qkey)},
               {"fabric", fabric},
               {"max_payload", member.max_payload()},
               {"interface", endpoint.interface().name},
               {"source", member.source().to_string()}});
}

Exit transfer_cut_short(const std::string& when, const std::string& diagnosis) {
  say((stop::by_timeout() ? "timed out " : "interrupted ") + when +
      (diagnosis.empty() ? "" : ": ") + diagnosis);
  return stop::by_timeout() ? Exit::timed_out : Exit::failed;
}

bool sleep_on(int fd, int input) {
  std::array<pollfd, 3> fds{{{input, POLLIN, 0}, {fd, POLLIN, 0}, {stop::fd(), POLLIN, 0}}};
  poll(fds.data(), fds.size(), -1);
  return fds[0].revents != 0;
}

Session::Session(const GroupArguments& arguments, verbcast::Role role)
    : arguments_(arguments), endpoint_(arguments.endpoint) {
  for (const verbcast::Group& group : arguments.groups) {
    members_.push_back(endpoint_.join(group, {.role = role}));
  }
}

std::optional<Exit> Session::await_joins() {
  // Datagrams of the groups that are already joined would keep fd() readable, so it is not used.
  while (joined_.size() < members_.size()) {
    report_events(10ms);
    if (joined_.size() < members_.size() && stop::requested()) return cut_short();
  }
  return std::nullopt;
}

void Session::report_events(std::chrono::milliseconds patience) {
  bool reported = false;
  bool troubled = false;
  for (auto event = endpoint_.next_event(patience); event; event = endpoint_.next_event()) {
    if (event->kind == EventKind::joined) {
      joined_.insert(event->id);
      report_joined(endpoint_, *std::ranges::find(members_, event->id, &verbcast::Membership::id),
                    arguments_, output_);
    } else if (event->kind == EventKind::failed) {
      output_.flush();
      throw verbcast::Error(event->status, event->reason);
    } else if (event->kind == EventKind::lost || event->kind == EventKind::conflict) {
      troubled = true;
      report_trouble(*event, arguments_, output_);
    }
    reported = true;
  }
  if (!reported) return;
  output_.flush();
  // One that is being joined again is not lost for good.
  const auto is_lost = [](const verbcast::Membership& each) {
    return each.state() == verbcast::Membership::State::lost;
  };
  if (troubled && std::ranges::all_of(members_, is_lost))
    throw std::runtime_error("no group is left");
}

void report_trouble(const verbcast::Event& event, const CommonArguments& arguments,
                    Output& output) {
  const std::string group = event.group.to_string();
  if (arguments.json) {
    output.json({{"event", to_string(event.kind)}, {"group", group}, {"reason", event.reason}});
  } else {
    say(fmt::format("{} {}: {}", to_string(event.kind), group, event.reason));
  }
}

void Session::expect_outage(const verbcast::SendResult& result) {
  const auto is_joined = [this] { return first().state() == verbcast::Membership::State::joined; };
  // The kernel may refuse a send before it has told of the cause.
  const std::uint64_t losses = endpoint_.counters().losses;
  if (result.status != verbcast::Status::too_large && is_joined()) report_events(200ms);
  const bool was_away = result.status == verbcast::Status::not_joined || !is_joined() ||
                        endpoint_.counters().losses > losses;
  if (was_away && first().state() != verbcast::Membership::State::lost) return;
  const std::string reason = first().reason();
  throw verbcast::Error(result.status,
                        "cannot send: " + (reason.empty() ? result.message() : reason));
}

bool Session::sleep(int input) {
  output_.flush();
  return sleep_on(endpoint_.fd(), input);
}

bool Session::drain() {
  while (!endpoint_.flush(50ms)) {
    if (stop::requested()) return false;
  }
  return true;
}

}  // namespace cli
