#include "dry_run.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "../escape.hpp"
#include "../launch/host_list.hpp"

namespace cli::copy {

std::size_t DryRun::most_paths(std::size_t hosts) noexcept {
  constexpr std::size_t for_all_hosts = 1'000'000;
  return for_all_hosts / std::max<std::size_t>(hosts, 1);
}

void DryRun::add(std::size_t host, const Json& paths) {
  for (const Json& each : paths) incomplete_[host].paths[each.at(0)].push_back(each.at(1));
}

void DryRun::complete(std::size_t host, const verbcast::TransferChanges& changes) {
  Changes& own = incomplete_[host];
  own.counts = {
      {"create", changes.created}, {"update", changes.updated}, {"delete", changes.deleted}};
  // File systems list a folder in different orders.
  for (const auto& [action, count] : own.counts) std::ranges::sort(own.paths[action]);
  std::vector<std::size_t>& hosts = hosts_with_[std::move(own)];
  hosts.insert(std::ranges::upper_bound(hosts, host), host);
  incomplete_.erase(host);
}

void DryRun::print(std::span<const std::string> names, bool json, Output& output) const {
  std::map<std::vector<std::size_t>, const Changes*> in_order;
  for (const auto& [changes, hosts] : hosts_with_) in_order[hosts] = &changes;
  for (const auto& [hosts, changes] : in_order) {
    std::vector<std::string> own_names;
    for (const std::size_t host : hosts) own_names.push_back(names[host]);
    (json ? print_json : print_text)(own_names, *changes, output);
  }
}

// Escaped in a pipe too, or a name with a newline could pass for two.
void DryRun::print_text(std::span<const std::string> hosts, const Changes& changes,
                        Output& output) {
  const auto& counts = changes.counts;
  if (std::ranges::all_of(counts, [](const auto& each) { return each.second == 0; }))
    return output.line(launch::folded(hosts) + ": nothing would change");
  output.line(fmt::format("{}: would create {}, update {} and delete {}", launch::folded(hosts),
                          counts.at("create"), counts.at("update"), counts.at("delete")));
  for (const auto& [action, paths] : changes.paths) {
    for (const std::string& path : paths)
      output.line(fmt::format("  {} {}", action, escaped(path)));
    if (const std::uint64_t all = counts.at(action); all > paths.size())
      output.line(fmt::format("  and {} more to {}", all - paths.size(), action));
  }
}

void DryRun::print_json(std::span<const std::string> hosts, const Changes& changes,
                        Output& output) {
  Json event{{"event", "changes"}, {"names", hosts}};
  for (const auto& [action, paths] : changes.paths) {
    Json& list = event[action] = Json::array();
    for (const std::string& path : paths) list.push_back(is_utf8(path) ? path : escaped(path));
  }
  output.json(event);
}

}  // namespace cli::copy
