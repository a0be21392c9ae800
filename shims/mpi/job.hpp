// What holds for the whole job. MPI_Init agrees on it, and nothing but the routes changes later.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "channel.hpp"
#include "cost_model.hpp"
#include "placement.hpp"

namespace pmpi {

/// A channel, as any rank of a communicator knows it.
struct Route {
  std::vector<int> leaders;
  long long id = 0;
  std::unique_ptr<Channel> channel{};  ///< Only at the leaders.
};

/// The channels that this process holds. They last until MPI_Finalize, so that freeing a
/// communicator waits for nobody, and the next one with the same leaders needs no set-up.
class Routes {
 public:
  struct Found {
    std::shared_ptr<Route> route{};
    Way way = Way::multicast;  ///< Otherwise why there is none.
  };

  /// Collective over `comm`. `id` is a number that its ranks have agreed on, and that no route has.
  /// If a channel is to be formed, every rank calls `meanwhile` once during that.
  Found find(Handle comm, const Placement& places, long long id, bool may_form,
             const Messenger& messenger, const std::function<void()>& meanwhile);
  void close_all();

 private:
  Found form(Handle comm, const Placement& places, long long id, const Messenger& messenger,
             const std::function<void()>& meanwhile);

  std::mutex mutex_;  // No MPI call is made under it.
  std::vector<std::shared_ptr<Route>> held_;
  std::atomic<std::size_t> groups_;
  std::atomic<bool> broken_;  // So that a broken network costs one timeout, and one message.
};

struct Job {
  /// Messages for the communicator that has this context.
  [[nodiscard]] Messenger messenger(std::uint64_t context) const noexcept {
    return {own_comm, 1 + static_cast<int>(context % static_cast<std::uint64_t>(largest_tag))};
  }

  std::optional<Way> host_only;  ///< Why no call of the job uses multicast.
  bool always = false;
  std::optional<std::size_t> min_bytes_by_hand;  ///< With `always`, 0 unless another is set.
  std::size_t min_bytes = 0;                     ///< No smaller call uses multicast.
  bool reports = false;

  std::vector<std::uint64_t> node_names;  ///< For each process.
  Handle own_comm = 0;                    ///< A duplicate of MPI_COMM_WORLD.
  int largest_tag = 0;
  int key = 0;  ///< Of the attribute that holds a Communicator.
  CostModel model;
  Routes routes;
  std::shared_ptr<Route> world_route;
  std::atomic<bool> said_given_up;
};

}  // namespace pmpi
