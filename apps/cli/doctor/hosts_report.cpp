#include "hosts_report.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "../escape.hpp"
#include "../launch/host_list.hpp"
#include "hearing.hpp"
#include "report.hpp"

namespace cli::doctor {
namespace {

/// A cell of the matrix: "MU" if all has arrived.
std::string cell_of(std::uint8_t sent, std::uint8_t heard) {
  if (sent == 0) return ".";
  std::string cell = "-";
  if ((heard & small_multicast) != 0) cell = "m";
  if ((heard & large_multicast) != 0) cell = "M";
  if ((sent & unicast) != 0) cell += (heard & unicast) != 0 ? 'U' : '-';
  return cell;
}

}  // namespace

void HostsReport::add(std::size_t host, const std::string& check, const Finding& finding) {
  if (json_) {
    Json event = check_event(check, finding);
    event["name"] = names_[host];
    output_.json(event);
  }
  if (finding.verdict < Verdict::warning) return;
  ++(finding.verdict == Verdict::failed ? failures_ : warnings_);
  auto same = std::ranges::find_if(troubles_, [&](const Trouble& each) {
    return each.check == check && each.finding.detail == finding.detail;
  });
  if (same == troubles_.end()) same = troubles_.insert(same, {check, finding});
  same->hosts.push_back(names_[host]);
}

void HostsReport::add_hearing(std::vector<std::size_t> members,
                              std::vector<std::vector<std::uint8_t>> heard) {
  members_ = std::move(members);
  heard_ = std::move(heard);
  for (std::size_t to = 0; to < members_.size(); ++to) {
    if (heard_[to].empty()) continue;
    if (json_) {
      output_.json({{"event", "hears"},
                    {"name", names_[members_[to]]},
                    {"multicast", senders(to, small_multicast, true)},
                    {"large_multicast", senders(to, large_multicast, true)},
                    {"unicast", senders(to, unicast, true)}});
    }
    judge_hearing(to);
  }
}

std::vector<std::string> HostsReport::senders(std::size_t to, std::uint8_t probe,
                                              bool arrived) const {
  std::vector<std::string> found;
  for (std::size_t from = 0; from < members_.size(); ++from) {
    const bool was_sent =
        !heard_[from].empty() && (probes_between(from, to, members_.size()) & probe) != 0;
    if (was_sent && ((heard_[to].at(from) & probe) != 0) == arrived)
      found.push_back(names_[members_[from]]);
  }
  return found;
}

void HostsReport::judge_hearing(std::size_t to) {
  const auto judge = [&](const char* check, std::uint8_t probe, const char* what,
                         const char* cure) {
    const std::vector<std::string> unheard = senders(to, probe, false);
    const std::string whom =
        senders(to, probe, true).empty() ? "any other host" : launch::folded(unheard);
    add(members_[to], check,
        unheard.empty()
            ? Finding::ok("it arrives from every host that sent it")
            : Finding::failed(fmt::format("no {} arrives from {}", what, whom), {cure}));
  };
  if (senders(to, small_multicast, false).empty()) {
    judge("multicast", large_multicast, "full-sized multicast",
          "Raise the MTU of the switch ports between them, or lower that of the hosts.");
  } else {
    judge("multicast", small_multicast, "multicast",
          "Look for a router, a VLAN, a firewall, or a switch that snoops IGMP with no querier. "
          "Meanwhile `verbcast copy` relays.");
  }
  judge("unicast", unicast, "unicast",
        "Let UDP through between them; with --unicast-port, that one port is enough.");
}

void HostsReport::print_matrix() {
  std::size_t width = 0;
  for (const std::size_t host : members_) width = std::max(width, names_[host].size());
  std::string line = fmt::format("{:{}}", "", width + 3);
  for (std::size_t from = 0; from < members_.size(); ++from) line += fmt::format(" {:>2}", from);
  output_.line("What each row's host hears of each column's. M: multicast; m: only small packets;");
  output_.line("U: unicast.");
  output_.line(line);
  for (std::size_t to = 0; to < members_.size(); ++to) {
    line = fmt::format("{:>2} {:<{}}", to, names_[members_[to]], width);
    for (std::size_t from = 0; from < heard_[to].size(); ++from) {
      line += fmt::format(" {:>2}",
                          cell_of(probes_between(from, to, members_.size()), heard_[to][from]));
    }
    output_.line(line);
  }
  output_.line("");
}

void HostsReport::finish(const std::string& interface) {
  constexpr std::size_t most_in_matrix = 33;
  if (json_) {
    output_.json({{"event", "result"},
                  {"interface", interface},
                  {"hosts", names_.size() - 1},
                  {"failures", failures_},
                  {"warnings", warnings_}});
    return output_.flush();
  }
  if (members_.size() > 1 && members_.size() <= most_in_matrix) print_matrix();
  output_.flush();
  Report text(false);
  for (const Trouble& each : troubles_) {
    Finding finding = each.finding;
    finding.detail = launch::folded(each.hosts) + ": " + finding.detail;
    text.add(each.check, finding);
  }
  output_.line(escaped(fmt::format("{} hosts and this one, on its {}: {} failed, {} with a warning",
                                   names_.size() - 1, interface, failures_, warnings_)));
  output_.flush();
}

}  // namespace cli::doctor
