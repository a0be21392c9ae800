// The testing host's talk with the servers.
#pragma once

#include <chrono>
#include <map>

#include "note.hpp"

namespace cli::selftest {

/// Every wait throws CutShort at a stop.
class Conversation {
 public:
  struct Server {
    std::string name;
    std::size_t max_payload = 0;
  };
  /// By the servers' ids.
  using Answers = std::map<std::uint64_t, Note>;

  /// Joins `group`, the home group. Throws Error.
  Conversation(const verbcast::EndpointOptions& options, const verbcast::Group& group);

  /// Returns once `wanted` have answered; with 0, a second after the first has.
  void find_servers(std::size_t wanted);
  /// Repeats `request`, padded to `size`, until all servers have answered or the time is up. It
  /// goes to the home group, or `through` another membership.
  Answers ask(Note request, std::size_t size = 0, verbcast::Membership* through = nullptr,
              std::chrono::milliseconds patience = std::chrono::seconds(3));
  /// Sends `count` echo requests as one batch, once. Gives how many each server has answered.
  std::map<std::uint64_t, std::size_t> ask_in_batch(std::size_t count);
  /// The names of the servers that are not among `answers`, with commas.
  [[nodiscard]] std::string missing_from(const Answers& answers) const;

  verbcast::Endpoint endpoint;
  verbcast::Membership home;
  std::map<std::uint64_t, Server> servers;

 private:
  template <typename Take>
  void listen(std::chrono::steady_clock::time_point until, Take take);

  std::uint64_t serial_ = random_id() / 2;
};

/// Throws Error.
verbcast::Membership await_join(verbcast::Endpoint& endpoint, const verbcast::Group& group,
                                const verbcast::JoinOptions& options = {});

}  // namespace cli::selftest
