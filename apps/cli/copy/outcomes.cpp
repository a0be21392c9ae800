#include "outcomes.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "../launch/host_list.hpp"
#include "../meter.hpp"

namespace cli::copy {
namespace {

struct TableRow {
  std::vector<std::string> names;
  Outcome outcome;  // The slowest one's.
};

bool fared_alike(const Outcome& a, const Outcome& b) {
  const auto gist = [](const Outcome& each) {
    return std::tie(each.state, each.reason, each.relayed, each.changes.created,
                    each.changes.updated, each.changes.deleted);
  };
  return gist(a) == gist(b);
}

std::vector<TableRow> rows_of(std::span<const std::string> names,
                              std::span<const Outcome> outcomes) {
  constexpr std::size_t fit_a_screen = 20;
  std::vector<TableRow> rows;
  for (std::size_t host = 0; host < names.size(); ++host) {
    const Outcome& outcome = outcomes[host];
    const auto row = std::ranges::find_if(rows, [&](const TableRow& each) {
      return names.size() > fit_a_screen && fared_alike(each.outcome, outcome);
    });
    if (row == rows.end()) {
      rows.push_back({{names[host]}, outcome});
      continue;
    }
    row->names.push_back(names[host]);
    if (outcome.seconds > row->outcome.seconds) row->outcome = outcome;
  }
  return rows;
}

}  // namespace

Json event_of(const std::string& name, const Outcome& outcome) {
  const bool confirmed = outcome.state == Outcome::State::confirmed;
  Json event{{"event", "receiver"},
             {"name", name},
             {"source", outcome.address ? Json(outcome.address->to_string()) : Json()},
             {"confirmed", confirmed},
             {"relayed", outcome.relayed},
             {"seconds", outcome.seconds}};
  if (confirmed) {
    event.update({{"created", outcome.changes.created},
                  {"updated", outcome.changes.updated},
                  {"deleted", outcome.changes.deleted},
                  {"bytes", outcome.changes.bytes}});
  } else {
    event["reason"] = outcome.reason;
  }
  return event;
}

void print_table(std::span<const std::string> names, std::span<const Outcome> outcomes,
                 Output& output) {
  constexpr std::size_t widest = 24;  // A longer list of hosts pushes only its own row aside.
  const std::vector<TableRow> rows = rows_of(names, outcomes);
  std::size_t width = 4;
  for (const TableRow& row : rows)
    width = std::max(width, std::min(widest, launch::folded(row.names).size()));
  const auto print = [&](const std::string& hosts, const char* result, const auto&... figures) {
    output.line(fmt::format("{:<{}}  {:<7} {:>8} {:>8} {:>8} {:>10} {:>8}", hosts, width, result,
                            figures...));
  };
  print("host", "result", "created", "updated", "deleted", "received", "seconds");
  for (const auto& [hosts, outcome] : rows) {
    if (outcome.state != Outcome::State::confirmed) {
      output.line(fmt::format("{:<{}}  failed: {}", launch::folded(hosts), width, outcome.reason));
      continue;
    }
    const verbcast::TransferChanges& changes = outcome.changes;
    print(launch::folded(hosts), outcome.relayed ? "relayed" : "ok", changes.created,
          changes.updated, changes.deleted, in_units(changes.bytes),
          fmt::format("{:.2f}", outcome.seconds));
  }
}

}  // namespace cli::copy
