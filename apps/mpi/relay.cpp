#include "relay.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include <fmt/core.h>

#include "network.hpp"
#include "process.hpp"

namespace pmpi {
namespace {

using namespace std::chrono_literals;

/// Blocks that lie end to end, as MPI wants them described.
struct Layout {
  explicit Layout(const std::vector<std::size_t>& sizes)
      : counts(sizes.begin(), sizes.end()), offsets(sizes.size()) {
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
  }

  std::vector<int> counts;
  std::vector<int> offsets;
};

void broadcast_by_host(std::span<std::byte> bytes, int root, MPI_Comm comm) {
  check(PMPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, root, comm));
}

}  // namespace

bool Farewell::is_complete() {
  int complete = 0;
  check(PMPI_Test(&request, &complete, MPI_STATUS_IGNORE));
  return complete != 0;
}

Relay::Relay(MPI_Comm comm) : rank_(rank_in(comm)) {
  check(PMPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, node_.out()));
  local_size_ = size_of(node_.get());
  place_.local_rank = rank_in(node_.get());
  check(PMPI_Comm_split(comm, place_.local_rank == 0 ? 0 : MPI_UNDEFINED, rank_,
                        farewell_.leaders.out()));
  struct {
    int node = 0;
    std::array<char, 400> trouble{};
  } outcome;
  if (place_.local_rank == 0) {
    outcome.node = rank_in(farewell_.leaders.get());
    form_team();
    trouble_.copy(outcome.trouble.data(), outcome.trouble.size() - 1);
  }
  broadcast_in_node(std::as_writable_bytes(std::span(&outcome, 1)), 0);
  trouble_ = outcome.trouble.data();
  place_.node = outcome.node;
  places_ = from_all(place_, comm);
  by_node_.resize(places_.size());
  std::iota(by_node_.begin(), by_node_.end(), 0);
  std::ranges::stable_sort(by_node_, {}, [this](std::size_t rank) { return places_[rank].node; });
}

void Relay::form_team() try {
  MPI_Comm leaders = farewell_.leaders.get();
  const std::string interface = choose_interface(leaders);
  team_ = std::make_unique<verbcast::Team>(
      static_cast<std::size_t>(rank_in(leaders)), static_cast<std::size_t>(size_of(leaders)),
      [leaders](verbcast::Bytes mine, std::span<std::byte> all) { exchange(mine, all, leaders); },
      verbcast::TeamOptions{.endpoint = {.interface = interface},
                            .timeout = 1ms * settings().timeout_ms});
} catch (const verbcast::Error& error) {
  // A team's ranks are our nodes.
  trouble_ = error.what();
  for (std::size_t at = 0; (at = trouble_.find("rank ", at)) != std::string::npos;)
    trouble_.replace(at, 4, "node");
}

// The host MPI moves only while it is called, and another rank may be waiting for a message of ours
// before it joins this collective.
template <typename Done>
void Relay::await(Done done) {
  constexpr auto spin = 200us;
  constexpr std::chrono::nanoseconds nap = 1ms;
  const auto start = std::chrono::steady_clock::now();
  while (!done(std::chrono::steady_clock::now() - start < spin ? 0ns : nap)) {
    int found = 0;
    check(PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, farewell_.leaders.get(), &found,
                      MPI_STATUS_IGNORE));
  }
}

void Relay::complete(verbcast::Ticket ticket) {
  await([&](std::chrono::nanoseconds timeout) { return team_->wait(ticket, timeout); });
  fallen_back_ = team_->degraded_at().has_value();
}

// Only bytes travel, since a host MPI may choose its algorithm by counts, and ranks may differ in
// those.
void Relay::broadcast(const Buffer& buffer, int root) {
  // In pieces, so that nodes and their ranks work at once, and little goes by unicast after a
  // fault.
  constexpr std::size_t piece_size = std::size_t{8} << 20;
  const Place from = places_[static_cast<std::size_t>(root)];
  const bool node_goes_first = from.node == place_.node && from.local_rank != 0;
  const Stage stage(buffer.plain(), buffer.bytes());
  if (root == rank_ && stage.is_a_copy()) buffer.pack(stage.bytes(), node_.get());
  for (std::span<std::byte> rest = stage.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min(rest.size(), piece_size));
    rest = rest.subspan(piece.size());
    if (node_goes_first) broadcast_in_node(piece, from.local_rank);
    if (is_leader()) broadcast_to_nodes(piece, from.node);
    if (!node_goes_first) broadcast_in_node(piece, 0);
  }
  if (root != rank_ && stage.is_a_copy()) buffer.unpack(stage.bytes(), node_.get());
}

void Relay::broadcast_in_node(std::span<std::byte> bytes, int local_root) const {
  if (local_size_ > 1) broadcast_by_host(bytes, local_root, node_.get());
}

void Relay::broadcast_to_nodes(std::span<std::byte> bytes, int root_node) {
  if (fallen_back_) return broadcast_by_host(bytes, root_node, farewell_.leaders.get());
  complete(team_->broadcast(bytes, static_cast<std::size_t>(root_node)));
}

bool Relay::needs_a_copy(std::span<const Buffer> blocks) const {
  auto* next = static_cast<std::byte*>(blocks[by_node_.front()].start);
  return !blocks.front().plain() || std::ranges::any_of(by_node_, [&](std::size_t rank) {
    return blocks[rank].start != std::exchange(next, next + blocks[rank].bytes());
  });
}

// All of it happens in one run of bytes, in which the blocks of a node lie together.
void Relay::allgather(const std::optional<Buffer>& mine, std::span<const Buffer> blocks) {
  std::vector<std::size_t> offsets(blocks.size());
  std::vector<std::size_t> local_sizes;
  std::vector<std::size_t> node_sizes(static_cast<std::size_t>(places_[by_node_.back()].node) + 1);
  auto* const first = static_cast<std::byte*>(blocks[by_node_.front()].start);

  std::size_t total = 0;
  std::size_t node_offset = 0;
  for (const std::size_t rank : by_node_) {
    const std::size_t size = blocks[rank].bytes();

    offsets[rank] = total;
    total += size;
    node_sizes[static_cast<std::size_t>(places_[rank].node)] += size;
    if (places_[rank].node < place_.node) node_offset = total;
    if (places_[rank].node == place_.node) local_sizes.push_back(size);
  }
  const Stage stage(needs_a_copy(blocks) ? std::nullopt : std::optional(std::span(first, total)),
                    total);
  const auto place_of = [&](std::size_t rank) {
    return stage.bytes().subspan(offsets[rank], blocks[rank].bytes());
  };

  const auto own = static_cast<std::size_t>(rank_);
  if (mine && mine->bytes() != blocks[own].bytes()) {
    throw std::invalid_argument(fmt::format("rank {} sends {} bytes, where {} are to be received",
                                            rank_, mine->bytes(), blocks[own].bytes()));
  }
  mine.value_or(blocks[own]).pack(place_of(own), node_.get());
  gather_in_node(stage.bytes().subspan(node_offset), local_sizes);
  if (is_leader()) allgather_of_nodes(stage.bytes(), node_sizes);
  broadcast_in_node(stage.bytes(), 0);
  for (std::size_t rank = 0; stage.is_a_copy() && rank < blocks.size(); ++rank)
    blocks[rank].unpack(place_of(rank), node_.get());
}

void Relay::gather_in_node(std::span<std::byte> block,
                           const std::vector<std::size_t>& sizes) const {
  if (local_size_ == 1) return;
  const Layout layout(sizes);
  const auto own = static_cast<std::size_t>(place_.local_rank);
  check(PMPI_Gatherv(own == 0 ? MPI_IN_PLACE : block.data() + layout.offsets[own],
                     layout.counts[own], MPI_BYTE, own == 0 ? block.data() : nullptr,
                     layout.counts.data(), layout.offsets.data(), MPI_BYTE, 0, node_.get()));
}

void Relay::allgather_of_nodes(std::span<std::byte> all, const std::vector<std::size_t>& sizes) {
  const Layout layout(sizes);
  if (fallen_back_) {
    return check(PMPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all.data(), layout.counts.data(),
                                 layout.offsets.data(), MPI_BYTE, farewell_.leaders.get()));
  }
  const auto own = static_cast<std::size_t>(place_.node);
  complete(team_->allgather(all.subspan(static_cast<std::size_t>(layout.offsets[own]), sizes[own]),
                            all, sizes));
}

void Relay::barrier() {
  if (local_size_ > 1) check(PMPI_Barrier(node_.get()));
  if (fallen_back_) {
    check(PMPI_Barrier(farewell_.leaders.get()));
  } else if (team_) {
    complete(team_->barrier());
  }
  if (local_size_ > 1) check(PMPI_Barrier(node_.get()));
}

void Relay::say_farewell() {
  if (is_leader()) check(PMPI_Ibarrier(farewell_.leaders.get(), &farewell_.request));
}

// The last word of a leader that has left may be lost, but then the barrier tells.
Farewell Relay::drain() {
  try {
    await([this](std::chrono::nanoseconds timeout) {
      return !team_ || team_->flush(timeout) || farewell_.is_complete();
    });
  } catch (const verbcast::Error&) {  // NOLINT(bugprone-empty-catch): a collective has reported it
  }
  team_.reset();
  return std::move(farewell_);
}

}  // namespace pmpi
