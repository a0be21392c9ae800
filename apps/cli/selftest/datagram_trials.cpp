#include "datagram_trials.hpp"

#include <algorithm>
#include <thread>

#include <fmt/core.h>

namespace cli::selftest {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using verbcast::Endpoint;
using verbcast::Membership;

const Note echo{Note::Kind::echo};

/// Whether `listener` gets what `member` sends, within so many tries.
bool is_heard(Membership& member, Endpoint& listener, int tries) {
  const std::string text = std::to_string(random_id());
  bool heard = false;
  for (; tries > 0 && !heard; --tries) {
    member.send(verbcast::as_bytes(text));
    listener.receive(
        [&](const verbcast::Datagram& each) {
          heard = heard || verbcast::as_text(each.payload) == text;
        },
        100ms);
  }
  return heard;
}

bool all_echo(Conversation& talk, std::size_t size, std::chrono::milliseconds patience) {
  return talk.ask(echo, size, nullptr, patience).size() == talk.servers.size();
}

/// The first that says that its request has failed, or null.
const Note* refusal_in(const Conversation::Answers& answers) {
  const auto found =
      std::ranges::find(answers, 0U, [](const auto& each) { return each.second.number; });
  return found == answers.end() ? nullptr : &found->second;
}

}  // namespace

Finding try_loopback(const Subject& subject, Conversation& talk) {
  const doctor::Cure cure{
      "Run one member on each host, or use the udp fabric. Look in `dmesg` and at "
      "this host's firewall."};
  Endpoint other(subject.options);
  Membership member = await_join(other, talk.home.group(), {.loopback = true});
  if (!is_heard(member, talk.endpoint, 20))
    return Finding::failed("two endpoints of this host do not hear each other", cure);
  if (!is_heard(member, other, 20))
    return Finding::failed("an endpoint with loopback on does not hear itself", cure);
  if (is_heard(talk.home, talk.endpoint, 2))
    return Finding::failed("an endpoint with loopback off hears itself", {});
  return Finding::ok("multicast comes back to this host, and can be turned off for one endpoint");
}

Finding try_send_only(const Subject& subject, Conversation& talk) {
  Endpoint other(subject.options);
  Membership member = await_join(other, talk.home.group(), {.role = verbcast::Role::send_only});
  if (const std::string deaf = talk.missing_from(talk.ask(echo, 0, &member)); !deaf.empty()) {
    return Finding::failed("a send-only member does not reach " + deaf,
                           {"Let the switch forward from ports that have not joined."});
  }
  if (!other.receive_batch().empty()) return Finding::failed("a send-only member receives", {});
  return Finding::ok("it reaches all, and receives nothing");
}

Finding try_largest(const Subject& /*subject*/, Conversation& talk) {
  std::size_t least = talk.home.max_payload();
  std::size_t most = least;
  for (const auto& [id, server] : talk.servers) {
    least = std::min(least, server.max_payload);
    most = std::max(most, server.max_payload);
  }
  if (const std::string deaf = talk.missing_from(talk.ask(echo, least)); !deaf.empty()) {
    std::size_t passes = 0;
    for (std::size_t fails = least; fails - passes > 1;) {
      const std::size_t middle = (passes + fails) / 2;
      (all_echo(talk, middle, 300ms) ? passes : fails) = middle;
    }
    return Finding::failed(
        fmt::format("all hosts take {} bytes, but the path to {} carries only {}", least, deaf,
                    passes),
        {"Raise the MTU of the switch ports between them, or lower that of the hosts."});
  }
  if (least == most) return Finding::ok(fmt::format("{} bytes go both ways", least));
  return Finding::warning(
      fmt::format("{} bytes go both ways, but some hosts may send {}, which others drop", least,
                  most),
      {fmt::format(
          "Give groups of datagrams `,payload={}`. Streams and teams find that by themselves.",
          least)});
}

Finding try_batch(const Subject& subject, Conversation& talk) {
  constexpr std::size_t count = 16;
  std::map<std::uint64_t, std::size_t> best;
  const auto worst = [&] {
    return std::ranges::min_element(talk.servers, {},
                                    [&](const auto& each) { return best[each.first]; });
  };
  for (int round = 0; round < 3 && best[worst()->first] < count; ++round) {
    for (const auto& [id, answered] : talk.ask_in_batch(count))
      best[id] = std::max(best[id], answered);
  }
  const auto& [id, server] = *worst();
  const bool is_segmented =
      subject.fabric == verbcast::FabricKind::udp && subject.options.udp_offload;
  if (best[id] >= count) {
    const bool is_checked = is_segmented && std::ranges::any_of(talk.servers, [](const auto& each) {
                              return each.second.name.ends_with("(verbs)");
                            });
    return Finding::ok(
        fmt::format("all {} datagrams of a batch arrive{}", count,
                    is_checked ? ", so this NIC numbers segments as Linux does" : ""));
  }
  const std::string detail =
      fmt::format("only {} of a batch of {} reach {}", best[id], count, server.name);
  if (best[id] <= 1 && is_segmented) {
    return Finding::failed(detail + ": this NIC numbers its segments in another way than Linux",
                           {"Give this host's senders --no-udp-offload."});
  }
  return Finding::warning(detail,
                          {"Look for drops in the switch's counters, and for storm control."});
}

Finding try_ipv6(const Subject& subject, Conversation& talk) {
  const auto is_ipv6 = [](const verbcast::Prefix& each) { return !each.address.is_ipv4(); };
  if (!subject.on_infiniband() && std::ranges::none_of(subject.interface.addresses, is_ipv6))
    return Finding::skipped(subject.interface.name + " has no IPv6 address");
  const std::uint64_t id = random_id();
  const std::string name =
      fmt::format("ff15::{:x}:{:x}:{:x}", id & 0xffff, id >> 16 & 0xffff, id >> 48);
  Membership member = await_join(talk.endpoint, verbcast::Group::parse(name), {.loopback = false});
  const auto joins = talk.ask({.kind = Note::Kind::join, .text = name});
  if (const Note* const refusal = refusal_in(joins))
    return Finding::skipped(talk.servers.at(refusal->from).name + " cannot join: " + refusal->text);
  if (const std::string deaf = talk.missing_from(talk.ask(echo, 0, &member)); !deaf.empty()) {
    return Finding::warning("an IPv6 group does not reach " + deaf,
                            {"Use IPv4 groups, or check the switch's MLD snooping."});
  }
  return Finding::ok("an IPv6 group reaches all");
}

Finding try_replies(const Subject& subject, Conversation& talk) {
  const auto answers = talk.ask({Note::Kind::reply});
  if (const std::string mute = talk.missing_from(answers); !mute.empty()) {
    return Finding::failed(
        "unicast from " + mute + " does not arrive",
        {subject.uses_ip_stack()
             ? "Let UDP through this host's firewall, and check that the hosts can ping each other."
             : "Check that the hosts can ping each other, and the service level."});
  }
  const Note* const refusal = refusal_in(answers);
  if (refusal == nullptr) return Finding::ok("unicast from all arrives");
  const std::string& name = talk.servers.at(refusal->from).name;
  if (refusal->text == no_unicast)
    return Finding::ok(name + " cannot send unicast to a udp member, so streams do without");
  return Finding::failed(name + " cannot reply: " + refusal->text, {"Run the selftest there."});
}

Finding measure_latency(const Subject& /*subject*/, Conversation& talk) {
  constexpr std::size_t most_rounds = 1000;
  std::vector<double> times;
  for (const auto end = steady_clock::now() + 1s;
       times.size() < most_rounds && steady_clock::now() < end;) {
    const auto start = steady_clock::now();
    all_echo(talk, 0, 1s);
    times.push_back(std::chrono::duration<double, std::micro>(steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return Finding::ok(
      fmt::format("until all have answered, with sleeping ends: median {:.1f} µs, and "
                  "{:.1f} at the 99th percentile of {}",
                  times[times.size() / 2], times[times.size() * 99 / 100], times.size()));
}

Finding try_claims(const Subject& subject, std::optional<Conversation>& talk) {
  if (!talk || subject.on_infiniband() || subject.ipv4() == nullptr)
    return Finding::skipped("only IPv4 groups on Ethernet are claimed");
  const auto answers = talk->ask({.kind = Note::Kind::join, .text = "any"}, 0, nullptr, 10s);
  if (answers.empty() || answers.begin()->second.number == 0)
    return Finding::failed("a server cannot join `any`", {"Run the doctor there."});
  const verbcast::IpAddress taken = verbcast::Group::parse(answers.begin()->second.text).address();
  if (!taken.is_ipv4()) return Finding::skipped("the server's `any` is not an IPv4 group");

  talk.reset();
  // A snooping switch goes on forwarding for about two seconds after a leave.
  std::this_thread::sleep_for(2500ms);
  verbcast::EndpointOptions options = subject.options;
  options.range = verbcast::Prefix::parse(taken.to_string() + "/32");
  const auto claim_ms = options.claim_time.count();
  try {
    Endpoint endpoint(options);
    await_join(endpoint, verbcast::Group::any());
  } catch (const verbcast::Error& error) {
    if (error.status() != verbcast::Status::range_full) throw;
    return Finding::ok(
        fmt::format("{} ms are enough for a host that has just come to hear a defence", claim_ms));
  }
  return Finding::failed(
      fmt::format("`any` has taken {}, which a server holds: its defence took more than {} ms",
                  taken.to_string(), claim_ms),
      {"Raise --claim-time, or `claim_time`, until this passes."});
}

}  // namespace cli::selftest
