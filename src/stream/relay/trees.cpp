#include "stream/relay/trees.hpp"

#include <deque>

namespace verbcast::detail {
namespace {

using RelayParent = std::optional<Position>;

/// The places for children in one tree, breadth first.
class Vacancies {
 public:
  void add(RelayParent parent, std::size_t places) {
    fair_.insert(fair_.end(), places, parent);
    parents_.push_back(parent);
  }
  /// Beyond their fair share, all parents take turns, for as many as a Route holds.
  RelayParent take() {
    constexpr std::size_t extra_rounds = (Route::most_children / stripe_count) - 1;
    if (!fair_.empty()) {
      const RelayParent parent = fair_.front();
      fair_.pop_front();
      return parent;
    }
    if (extra_ >= extra_rounds * parents_.size()) return std::nullopt;
    return parents_[parents_.size() - 1 - (extra_++ % parents_.size())];
  }

 private:
  std::deque<RelayParent> fair_;
  std::vector<RelayParent> parents_;
  std::size_t extra_ = 0;
};

}  // namespace

std::vector<RelayParents> plan_relay_trees(std::span<const Unreached> unreached,
                                           std::span<const Position> feeders) {
  std::vector<RelayParents> parents(unreached.size());
  for (unsigned stripe = 0; stripe < stripe_count; ++stripe) {
    Vacancies vacancies;
    for (const Position each : feeders) vacancies.add(each, 1);
    if (feeders.empty()) vacancies.add(std::nullopt, 1);
    std::vector<std::size_t> leaves;
    std::size_t forwarders = 0;
    for (std::size_t i = 0; i < unreached.size(); ++i) {
      if (unreached[i].needs_the_sender) continue;
      if (unreached[i].can_forward && forwarders++ % stripe_count == stripe) {
        parents[i][stripe] = vacancies.take();
        vacancies.add(unreached[i].position, stripe_count);
      } else {
        leaves.push_back(i);
      }
    }
    for (const std::size_t each : leaves) parents[each][stripe] = vacancies.take();
  }
  return parents;
}

}  // namespace verbcast::detail
