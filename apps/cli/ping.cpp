// The command ping.
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "escape.hpp"
#include "session.hpp"
#include "stop.hpp"

namespace cli {
namespace {

struct PingArguments : GroupArguments {
  std::optional<std::uint64_t> count;
  std::chrono::nanoseconds interval = std::chrono::seconds(1);
};

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using verbcast::PingAnswer;

// Its QPN is 0xfe0000 and its port.
bool is_udp(const verbcast::Peer& peer) noexcept {
  return static_cast<std::uint32_t>(peer.qpn) >> 16 == 0xfe;
}

class Ping {
 public:
  explicit Ping(const PingArguments& arguments)
      : arguments_(arguments),
        group_(arguments.groups.front()),
        pinger_(group_, arguments.endpoint) {}

  Exit run() {
    const std::uint64_t count = arguments_.count.value_or(arguments_.timeout ? UINT64_MAX : 3);
    while (sent_ < count && await_network()) {
      sent_ = pinger_.send();
      listen(steady_clock::now() + arguments_.interval);
    }
    summarise();
    compare_sizes();
    if (!stop::requested()) try_batches();
    if (stop::by_timeout() && (members_.empty() || (arguments_.count && sent_ < count)))
      return Exit::timed_out;
    return members_.empty() ? Exit::failed : Exit::done;
  }

 private:
  bool await_network() {
    while (!stop::requested()) {
      try {
        pinger_.wait_ready(20ms);
        return true;
      } catch (const verbcast::Error& error) {
        if (error.status() != verbcast::Status::timed_out) throw;
        if (steady_clock::now() - last_ready_ > 10s) throw;
      }
    }
    return false;
  }

  void listen(steady_clock::time_point until) {
    for (auto now = steady_clock::now(); now < until && !stop::requested();
         now = steady_clock::now()) {
      if (const auto answer =
              pinger_.next_answer(std::min<std::chrono::nanoseconds>(until - now, 20ms))) {
        print(*answer);
      } else {
        output_.flush();
      }
    }
    last_ready_ = steady_clock::now();
  }

  void print(const PingAnswer& answer) {
    constexpr std::size_t most_members = 65536;
    const std::string source = answer.source.to_string();
    if (members_.size() < most_members) members_[source] = answer;
    ++answers_;
    const bool full = answer.role == verbcast::Role::full;
    const auto qkey = static_cast<std::uint32_t>(answer.qkey);
    const double seconds = std::chrono::duration<double>(answer.round_trip).count();
    if (arguments_.json) {
      output_.json({{"event", "answer"},
                    {"group", group_.to_string()},
                    {"source", source},
                    {"host", answer.host},
                    {"program", answer.program},
                    {"pid", answer.pid},
                    {"role", full ? "full" : "send_only"},
                    {"qkey", qkey},
                    {"max_payload", answer.max_payload},
                    {"sequence", answer.sequence},
                    {"seconds", seconds}});
      return;
    }
    output_.line(fmt::format("{} {} {}[{}] {}{}: ping {} in {:.3f} ms", source,
                             escaped(answer.host), escaped(answer.program), answer.pid,
                             full ? "full" : "send-only",
                             answer.qkey == own_qkey() ? "" : fmt::format(" qkey={:#x}", qkey),
                             answer.sequence, seconds * 1000));
  }

  [[nodiscard]] verbcast::QKey own_qkey() const noexcept {
    return group_.qkey().value_or(arguments_.endpoint.qkey.value_or(verbcast::default_qkey));
  }

  void summarise() {
    if (arguments_.json)
      output_.json({{"event", "result"},
                    {"pings", sent_},
                    {"answers", answers_},
                    {"members", members_.size()}});
    output_.flush();
    if (members_.empty()) {
      return say(fmt::format(
          "no verbcast member of {} answers; check the interface, and try 'verbcast doctor'",
          group_.to_string()));
    }
    if (!arguments_.json)
      say(fmt::format("members: {}, answers: {}, pings: {}", members_.size(), answers_, sent_));
    const auto differs = [first = members_.begin()->second.qkey](const auto& each) {
      return each.second.qkey != first;
    };
    if (std::ranges::any_of(members_, differs))
      say("the members have different Q_Keys, so not all of them hear each other");
  }

  void compare_sizes() const {
    const PingAnswer* least = nullptr;
    const PingAnswer* most = nullptr;
    for (const auto& [source, each] : members_) {
      if (each.max_payload == 0) continue;
      if (each.role == verbcast::Role::full &&
          (least == nullptr || each.max_payload < least->max_payload))
        least = &each;
      if (most == nullptr || each.max_payload > most->max_payload) most = &each;
    }
    if (least == nullptr || least->max_payload == most->max_payload) return;
    say(fmt::format(
        "{} may send datagrams of {} bytes, but {} takes only {}; unless they run a "
        "stream or a team, give all members ',payload={}'",
        most->host, most->max_payload, least->host, least->max_payload, least->max_payload));
  }

  // A frame's ICRC covers its IPv4 id, which `udp` predicts. A device checks that, and a socket
  // cannot.
  void try_batches() {
    constexpr std::size_t batch = 4;
    constexpr int batches = 3;
    std::map<std::string, int> only_first;
    for (const auto& [source, each] : members_) {
      if (!is_udp(each.source) && verbcast::IpAddress{each.source.gid}.is_ipv4())
        only_first[source] = 0;
    }
    for (int round = 0; round < batches && !only_first.empty(); ++round) {
      const std::uint64_t first = pinger_.send(batch) + 1 - batch;
      while (const auto answer = only_first.empty() ? std::nullopt : pinger_.next_answer(300ms)) {
        const auto member = only_first.find(answer->source.to_string());
        if (member == only_first.end() || answer->sequence < first) continue;
        if (answer->sequence == first) ++member->second;
        if (answer->sequence > first) only_first.erase(member);
      }
    }
    for (const auto& [source, count] : only_first) {
      if (count < batches) continue;
      return say(
          fmt::format("only the first datagram of each batch reaches {}: this host's NIC "
                      "numbers its segments in another way than Linux; give this host's senders "
                      "--no-udp-offload",
                      members_.at(source).host));
    }
  }

  const PingArguments& arguments_;
  verbcast::Group group_;
  Output output_;
  verbcast::Pinger pinger_;
  steady_clock::time_point last_ready_ = steady_clock::now();
  std::map<std::string, PingAnswer> members_;
  std::uint64_t sent_ = 0;
  std::uint64_t answers_ = 0;
};

Exit run_ping(const PingArguments& arguments) { return Ping(arguments).run(); }

}  // namespace

void declare_ping(CommandSet& commands) {
  auto [ping, to] =
      commands.add("ping", "Find the verbcast members of a group, with round-trip times", run_ping);
  ping.groups(to.groups, false)
      .integer<std::uint64_t>("--count", "How many pings [3, or until --timeout]", to.count, 1)
      .interval("How long to wait for the answers to each [1]", to.interval);
}

}  // namespace cli
