#include "relay.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

namespace pmpi {
namespace {

std::span<std::byte> bytes_of(Way& way) noexcept {
  return std::as_writable_bytes(std::span(&way, 1));
}

}  // namespace

Way Relay::judge(Operation operation, std::size_t bytes) {
  return channel_->judge(
      bytes, model_ != nullptr ? std::optional(model_->host_time(operation, bytes, places_.nodes()))
                               : std::nullopt);
}

Way Relay::accept(const Mailbox::Receive& letter) {
  const auto way = static_cast<Way>(letter.note);
  if (way == Way::multicast_stopped || way == Way::multicast_slowed) {
    channel_->give_up(way);
    return way;
  }
  if (letter.size == letter.into.size()) return Way::multicast;
  throw std::runtime_error(fmt::format("node {} sent {} bytes, where rank {} awaits {}",
                                       letter.origin.rank, letter.size, places_.rank,
                                       letter.into.size()));
}

// Only bytes travel, since a host MPI may choose its algorithm by counts, and ranks may differ in
// those. They go in pieces, so that nodes and their ranks work at once, and little goes the slow
// way after a fault.
Way Relay::broadcast(const Buffer& buffer, std::size_t root) {
  constexpr std::size_t piece_size = std::size_t{4} << 20;
  const Stage stage(buffer.plain(), buffer.bytes());
  // A root that is no leader would have to wait for its leader's verdict.
  const bool may_give_up = stage.bytes().size() >= Mailbox::eager_limit ||
                           places_.process[root] == places_.leaders[places_.node[root]];
  if (root == places_.rank && stage.is_a_copy()) buffer.pack(stage.bytes(), messenger_);
  Way way = Way::multicast;
  for (std::span<std::byte> rest = stage.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min(rest.size(), piece_size));
    rest = rest.subspan(piece.size());
    if (way == Way::multicast) {
      way = places_.is_leader() ? lead_broadcast(piece, root, may_give_up)
                                : follow_broadcast(piece, root, may_give_up);
    }
    if (way == Way::multicast) continue;
    check(host().bcast(piece.data(), static_cast<int>(piece.size()), host().byte,
                       static_cast<int>(root), comm_));
  }
  if (root != places_.rank && stage.is_a_copy()) buffer.unpack(stage.bytes(), messenger_);
  return way;
}

Way Relay::lead_broadcast(std::span<std::byte> piece, std::size_t root, bool may_give_up) {
  const bool sends = places_.node[root] == places_.own_node();
  Way way = Way::multicast;
  Mailbox::Send send{context_, piece};
  if (sends) {
    if (root != places_.rank) messenger_.receive(piece, places_.process[root]);
    messenger_.wait();
    const Way verdict = judge(Operation::bcast, piece.size());
    if (may_give_up) way = verdict;
    if (way != Way::multicast) send = {context_, {}, static_cast<std::uint8_t>(way)};
    channel_->post(&send, {});
  } else {
    std::array letter{Mailbox::Receive{{places_.node[root]}, context_, piece}};
    channel_->post(nullptr, letter);
    channel_->wait(nullptr, letter);
    way = accept(letter[0]);
  }
  for (const std::size_t rank : places_.neighbours) {
    if (may_give_up) messenger_.send(bytes_of(way), places_.process[rank]);
    if (way == Way::multicast && rank != root) messenger_.send(piece, places_.process[rank]);
  }
  if (sends) channel_->wait(&send, {});
  messenger_.wait();
  return way;
}

Way Relay::follow_broadcast(std::span<std::byte> piece, std::size_t root, bool may_give_up) {
  Way way = Way::multicast;
  if (root == places_.rank) messenger_.send(piece, leader());
  if (may_give_up) messenger_.receive(bytes_of(way), leader());
  messenger_.wait();
  if (way == Way::multicast && root != places_.rank) messenger_.receive(piece, leader());
  messenger_.wait();
  return way;
}

bool Relay::needs_a_copy(std::span<const Buffer> blocks) const {
  auto* next = static_cast<std::byte*>(blocks[places_.by_node.front()].start);
  return !blocks.front().plain() || std::ranges::any_of(places_.by_node, [&](std::size_t rank) {
    return blocks[rank].start != std::exchange(next, next + blocks[rank].bytes());
  });
}

// All of it happens in one run of bytes, in which the blocks of a node lie together.
Way Relay::allgather(const std::optional<Buffer>& mine, std::span<const Buffer> blocks) {
  std::size_t total = 0;
  for (const Buffer& block : blocks) total += block.bytes();
  auto* const first = static_cast<std::byte*>(blocks[places_.by_node.front()].start);
  const Stage stage(needs_a_copy(blocks) ? std::nullopt : std::optional(std::span(first, total)),
                    total);
  std::vector<std::span<std::byte>> of_rank(blocks.size());
  std::vector<std::span<std::byte>> of_node(places_.nodes());
  for (std::span<std::byte> rest = stage.bytes(); const std::size_t rank : places_.by_node) {
    of_rank[rank] = rest.first(blocks[rank].bytes());
    std::span<std::byte>& node = of_node[places_.node[rank]];
    node = {rest.data() - node.size(), node.size() + of_rank[rank].size()};
    rest = rest.subspan(of_rank[rank].size());
  }

  const std::size_t own = places_.rank;
  if (mine && mine->bytes() > of_rank[own].size()) {
    throw std::invalid_argument(fmt::format("rank {} sends {} bytes, where {} are to be received",
                                            own, mine->bytes(), of_rank[own].size()));
  }
  // First, since programs pass a block that lies where another rank's will go.
  // A short one, such as a string, leaves the rest of its place as it is.
  const bool is_short = mine && mine->bytes() < of_rank[own].size();
  if (!mine || is_short) blocks[own].pack(of_rank[own], messenger_);
  if (mine) mine->pack(of_rank[own].first(mine->bytes()), messenger_);
  Way way = Way::multicast;
  if (places_.is_leader()) {
    for (const std::size_t rank : places_.neighbours)
      messenger_.receive(of_rank[rank], places_.process[rank]);
    messenger_.wait();
    way = exchange_with_nodes(of_node, stage.bytes());
    for (const std::size_t rank : places_.neighbours) {
      messenger_.send(bytes_of(way), places_.process[rank]);
      messenger_.send(stage.bytes(), places_.process[rank]);
    }
  } else {
    messenger_.send(of_rank[own], leader());
    messenger_.wait();
    messenger_.receive(bytes_of(way), leader());
    messenger_.receive(stage.bytes(), leader());
  }
  messenger_.wait();
  for (std::size_t rank = 0; stage.is_a_copy() && rank < blocks.size(); ++rank)
    blocks[rank].unpack(of_rank[rank], messenger_);
  return way;
}

// The team's own schedule, in letters. Each passes on the worst way that its rank has heard of, so
// all come to the same.
Way Relay::exchange_with_nodes(std::span<const std::span<std::byte>> node_blocks,
                               std::span<std::byte> all) {
  std::vector<std::size_t> sizes;
  for (const std::span<std::byte> each : node_blocks) sizes.push_back(each.size());
  const auto schedule = verbcast::detail::allgather_schedule(
      {places_.own_node(), places_.nodes()}, channel_->allgather_limits(),
      node_blocks[places_.own_node()], all, sizes);
  Way way = judge(Operation::allgather, all.size());
  for (const auto& step : schedule.steps) {
    std::vector<Mailbox::Receive> letters;
    letters.reserve(step.receives.size());
    for (const auto& each : step.receives) letters.push_back({each.origin, context_, each.rest});
    std::optional<Mailbox::Send> send;
    for (const auto& each : step.sends)
      send = {context_, each.rest, static_cast<std::uint8_t>(way), step.share, each.upward};
    if (!send && letters.empty()) continue;
    Mailbox::Send* const to_send = send ? &*send : nullptr;
    const std::size_t before = step.turn - std::min(step.turn, step.roots_at_once - 1);
    channel_->post(before == 0 ? to_send : nullptr, letters);
    if (before > 0) {
      channel_->wait(nullptr, std::span(letters).first(before));
      channel_->post(to_send, {});
    }
    channel_->wait(to_send, letters);
    for (const Mailbox::Receive& letter : letters) way = std::max(way, accept(letter));
  }
  return way;
}

}  // namespace pmpi
