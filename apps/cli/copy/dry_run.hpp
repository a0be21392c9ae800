// What a dry run would change. Hosts on which that is the same are listed together.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <verbcast/transfer.hpp>

#include "../console.hpp"

namespace cli::copy {

class DryRun {
 public:
  /// How many paths of each action one of `hosts` may name, so that memory stays bounded.
  static std::size_t most_paths(std::size_t hosts) noexcept;

  /// `paths` is a list of [action, path] from an agent.
  void add(std::size_t host, const Json& paths);
  /// The host has named all its paths.
  void complete(std::size_t host, const verbcast::TransferChanges& changes);
  void print(std::span<const std::string> names, bool json, Output& output) const;

 private:
  struct Changes {
    std::map<std::string, std::vector<std::string>> paths{};  // By action.
    std::map<std::string, std::uint64_t> counts{};            // Likewise.

    friend auto operator<=>(const Changes&, const Changes&) = default;
  };

  static void print_text(std::span<const std::string> hosts, const Changes& changes,
                         Output& output);
  static void print_json(std::span<const std::string> hosts, const Changes& changes,
                         Output& output);

  std::map<std::size_t, Changes> incomplete_;
  std::map<Changes, std::vector<std::size_t>> hosts_with_;
};

}  // namespace cli::copy
