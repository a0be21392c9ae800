// Joining and leaving through the subnet administrator. No I/O and no clock: the exchange carries
// the packets, and the ledger what the host's other clients must know.
#pragma once

#include <map>
#include <set>

#include "sa/assigner.hpp"

namespace verbcast::detail::sa {

class Protocol {
 public:
  /// Starts by pruning. Throws Error.
  Protocol(const RdmaPort& port, Exchange& exchange, Ledger& ledger, Duration check_interval,
           std::uint64_t seed);

  /// plan() has been run on `join`. Its observer is not called before this returns.
  void join(Join& join);
  void leave(Join& join);
  /// Ends every membership with `cause`, or leaves them all in silence.
  void end_all(const std::optional<Error>& cause);

  void poll(Time now);
  [[nodiscard]] Time deadline() const noexcept;
  [[nodiscard]] bool settled() const noexcept;
  [[nodiscard]] Groups& groups() noexcept { return groups_; }

 private:
  /// What has to be known of a partition before the first join in it.
  struct Partition {
    bool asking = false;
    bool known = false;
    bool has_send_only_full = false;
    std::optional<GroupRecord> broadcast{};
    std::vector<Join*> waiting{};
  };

  void learn(PKey pkey, Partition& partition);
  void place(Join& join, const Partition& partition);

  std::uint8_t scope_;
  Exchange& exchange_;
  Groups groups_;
  Assigner assigner_;
  std::map<PKey, Partition> partitions_;
  std::set<Join*> joins_;
};

}  // namespace verbcast::detail::sa
