// Collectives among a fixed set of ranks: broadcast, allgather and barrier. No MPI is needed.
//
// A team opens an endpoint of its own, and follows its rules: one thread at a time, and a forked
// child finds it closed. With automatic progress, the service thread carries collectives on and
// serves repairs while the program computes. With manual progress, call wait() or flush() as soon
// as fd() is readable. One that was moved from may only be assigned to or destroyed.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include <verbcast/export.h>
#include <verbcast/endpoint.hpp>
#include <verbcast/stream.hpp>

namespace verbcast {

namespace detail {
class TeamDriver;
}

/// How ranks find each other: a blocking allgather by any other means. It puts every rank's `mine`
/// into `all`, in the order of ranks. All pass the same size. It may throw, if it does at all
/// ranks.
using Exchange = std::function<void(Bytes mine, std::span<std::byte> all)>;

struct TeamOptions {
  /// Ranks may differ in this, and in their fabric. Rank 0's `group` and `window` hold for all.
  EndpointOptions endpoint{};
  Group group = Group::any();
  /// For each step of forming: the joins, and the proof that packets arrive.
  std::chrono::milliseconds timeout{5'000};
  /// The bytes kept for repair; up to 1 GiB, and rounded up to at least 256 packets. 0: from 4 to
  /// 64 MiB, by the rate of rank 0's link, and at most 12 MiB in a large team.
  std::size_t window = 0;
  /// As in SenderOptions. The team does not form unless all ranks have the same key, or none has
  /// one. The key never passes through the Exchange.
  std::optional<Key> key{};
};

/// Names one collective. They count from 1, alike at every rank.
enum class Ticket : std::uint64_t {};

struct TeamCounters {
  StreamCounters sent{};
  StreamCounters received{};
};

/// All ranks start the same collectives in the same order, with the same sizes. Starting one never
/// waits, and they complete in order. The buffers are the team's until then. Whoever sends does not
/// wait for the others: it is done once the data has left, or is in its window.
///
/// A living rank is waited for however long it takes. If one has died, one that is needed has left,
/// or one has started another collective, size or root, the team fails at every rank: from then on
/// starting, waiting and flushing throw an Error that names it. A root waits for nobody, so it may
/// learn of that only in a later call. To notice a death takes a TCP connection between ranks.
class VERBCAST_API Team {
 public:
  static constexpr std::size_t max_size = 4096;

  /// Called by all ranks together. Blocks until multicast and unicast are proven to reach every
  /// rank. If that or anything else fails at one rank, all throw the same Error, which names it.
  Team(std::size_t rank, std::size_t size, const Exchange& exchange,
       const TeamOptions& options = {});
  Team(Team&& other) noexcept;
  Team& operator=(Team&& other) noexcept;
  /// Leaves at once. Call flush() first, or another rank may be left without a repair.
  ~Team();

  [[nodiscard]] std::size_t rank() const noexcept;
  [[nodiscard]] std::size_t size() const noexcept;
  /// The join that carries the team, for its group, MGID and limits.
  [[nodiscard]] const Membership& membership() const noexcept;
  [[nodiscard]] const Endpoint& endpoint() const noexcept;
  [[nodiscard]] TeamCounters counters() const;

  /// Each throws Error (invalid_argument) for a root or sizes that do not fit, and starts nothing.
  Ticket broadcast(std::span<std::byte> data, std::size_t root);
  /// Fills `all` with every rank's block, in the order of ranks. `mine` may be its place in `all`.
  Ticket allgather(Bytes mine, std::span<std::byte> all);
  /// The same with a size for each rank. `sizes` is not kept.
  Ticket allgather(Bytes mine, std::span<std::byte> all, std::span<const std::size_t> sizes);
  Ticket barrier();

  /// Whether it is complete here, waiting up to `timeout` for that. Zero only tests.
  bool wait(Ticket ticket, std::chrono::nanoseconds timeout = forever);
  /// Blocks until all that was started is complete and no rank needs a repair from this one, or
  /// returns false at the timeout. Within the timeout, it also gives the others up to half a second
  /// to start what this rank has sent them, so that a disagreement shows here.
  bool flush(std::chrono::nanoseconds timeout);
  /// Level-triggered: readable while wait() has work, or a collective has completed since it was
  /// last called. Throws Error.
  [[nodiscard]] int fd();

  /// After a timeout: which rank is waited for, and what has been heard of it, in words.
  [[nodiscard]] std::string diagnosis() const;

  /// Where a rank's multicast stops arriving, other ranks relay it, which takes longer for small
  /// data. This is the first collective in which it said so, once that is complete. It is the same
  /// at all ranks, so they can change to another way together.
  [[nodiscard]] std::optional<Ticket> degraded_at() const;

 private:
  std::unique_ptr<detail::TeamDriver> driver_;
};

}  // namespace verbcast
