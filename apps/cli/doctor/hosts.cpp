#include "hosts.hpp"

#include <csignal>
#include <set>

#include "../launch/fleet.hpp"
#include "../stop.hpp"
#include "hearing.hpp"
#include "hosts_report.hpp"

namespace cli::doctor {
namespace {

using launch::Fleet;

/// This host comes first, since a copy would be sent from here.
std::vector<std::string> with_this_host(std::vector<std::string> names) {
  names.insert(names.begin(), Fleet::here);
  return names;
}

class Consultation {
 public:
  Consultation(const CommonArguments& arguments, const launch::LaunchOptions& options)
      : arguments_(arguments),
        deadline_(options.deadline),
        names_(with_this_host(options.hosts())),
        fleet_(names_, options),
        report_(names_, arguments.json) {}

  Exit run() {
    while (fleet_.unanswered() > 0) listen();
    const launch::NetworkPlan plan = launch::plan_network(arguments_.endpoint, fleet_.networks());
    const Json order = order_for(plan);
    for (const std::size_t host : present_) fleet_.send(host, order);
    // What the trial and the join of a host may take at worst.
    gather(std::chrono::seconds(20) + arguments_.endpoint.claim_time);
    take_findings();
    hold_hearing();
    report_.finish(plan.interface);
    return report_.has_failure() ? Exit::failed : Exit::done;
  }

 private:
  Json order_for(const launch::NetworkPlan& plan) {
    const verbcast::EndpointOptions& given = arguments_.endpoint;
    Json order{{"task", "doctor"},
               {"network", to_message(plan)},
               {"udp_port", given.udp_port},
               {"claim_ms", given.claim_time.count()}};
    if (given.fabric) order["fabric"] = *given.fabric;
    if (given.range) order["range"] = given.range->to_string();
    try {
      verbcast::EndpointOptions options = plan.endpoint;
      options.unicast_port = 0;  // That is for our agent.
      claim_ = endpoint_.emplace(options).join(verbcast::Group::any(),
                                               {.role = verbcast::Role::send_only});
      claim_.wait(std::chrono::seconds(5) + given.claim_time);
      order["group"] = claim_.group().to_string();
    } catch (const verbcast::Error& error) {
      if (error.status() == verbcast::Status::invalid_argument) throw;
      report_.add(0, "network", Finding::failed(error.what(), {}));
    }
    return order;
  }

  void take_findings() {
    for (const auto& [host, answer] : answers_) {
      for (const Json& each : answer.at("findings"))
        report_.add(host, each.at(0), {each.at(1), each.at(2), {each.at(3), each.at(4)}});
    }
  }

  void hold_hearing() {
    std::vector<std::size_t> members;
    Json message{{"peers", Json::array()}};
    std::size_t large = SIZE_MAX;
    for (const auto& [host, answer] : std::exchange(answers_, {})) {
      if (!answer.contains("peer") || !present_.contains(host)) {
        fleet_.dismiss(host);
        present_.erase(host);
        continue;
      }
      members.push_back(host);
      message["peers"].push_back(answer["peer"]);
      large = std::min(large, answer.at("max_payload").get<std::size_t>());
    }
    message["large"] = large;
    for (std::size_t own = 0; own < members.size(); ++own) {
      message["own"] = own;
      fleet_.send(members[own], message);
    }
    gather(hearing_time(members.size()) + deadline_);
    std::vector<std::vector<std::uint8_t>> heard;
    for (const std::size_t host : members) {
      heard.emplace_back();
      if (answers_.contains(host)) heard.back() = answers_[host].at("heard").get_binary();
    }
    report_.add_hearing(members, heard);
  }

  /// Until each host that is present has sent a message. Those that have not by then are lost.
  void gather(std::chrono::milliseconds patience) {
    const auto end = std::chrono::steady_clock::now() + patience;
    const auto has_answered = [this](std::size_t host) { return answers_.contains(host); };
    while (!std::ranges::all_of(present_, has_answered) && std::chrono::steady_clock::now() < end)
      listen();
    for (const std::size_t host : std::set(present_)) {
      if (!has_answered(host)) lose(host, "it has stopped answering");
    }
  }

  void listen() {
    if (stop::requested()) throw CutShort("before the checks were done");
    for (Fleet::Event& event : fleet_.poll(std::chrono::milliseconds(20))) {
      if (event.kind == Fleet::Event::Kind::answered) {
        present_.insert(event.host);
      } else if (event.kind == Fleet::Event::Kind::lost) {
        lose(event.host, event.reason);
      } else {
        answers_[event.host] = std::move(event.message);
      }
    }
  }

  void lose(std::size_t host, const std::string& reason) {
    fleet_.dismiss(host);
    present_.erase(host);
    report_.add(host, "login", Finding::failed(reason, {}));
  }

  const CommonArguments& arguments_;
  std::chrono::milliseconds deadline_;
  std::vector<std::string> names_;
  Fleet fleet_;
  HostsReport report_;
  std::set<std::size_t> present_;        // The hosts whose agents are at work.
  std::map<std::size_t, Json> answers_;  // To what was last sent.
  std::optional<verbcast::Endpoint> endpoint_;
  verbcast::Membership claim_;  // It keeps the group of the hearing from others.
};

}  // namespace

Exit examine_hosts(const CommonArguments& arguments, const launch::LaunchOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  launch::named_interface(arguments.endpoint);  // A wrong name is refused before any login.
  return Consultation(arguments, options).run();
}

}  // namespace cli::doctor
