#include "team/team_protocol.hpp"

#include "stat/counters.hpp"

namespace verbcast::detail {

void TeamProtocol::handle(Bytes packet, const Peer& source, Way way, Time now) {
  // The buffers of a failed team are the program's again.
  if (error() && !std::exchange(memory_recalled_, true)) [[unlikely]]
    transport_.inbound().recall_memory();
  const auto [from, notice] = transport_.handle(packet, source, way, now);
  if (notice != nullptr && !deaths_.handle(from, *notice)) notices_.handle(from, *notice);
}

void TeamProtocol::transmit(Time now) {
  // The program starts nothing before every rank has passed the probe.
  if (started() > 1 || mailbox_.has_sent()) transport_.allow_relays();
  try {
    if (!error()) {
      carries_mail() ? mailbox_.advance(now) : queue_.advance(now);
      deaths_.transmit(!flushed() || mailbox_.is_waiting(), completed() + mailbox_.finished(), now);
    }
  } catch (const Error& cause) {
    notices_.fail(cause);
  }
  // A failed rank acknowledges nothing, so that the others' flush waits until its notice has come.
  if (!error()) transport_.send_reports(now);
  notices_.transmit(now);
}

Time TeamProtocol::deadline() noexcept {
  if (error()) return notices_.deadline();
  const bool can_append = carries_mail() ? mailbox_.can_append() : queue_.can_append();
  if (can_append && !transport_.is_flowing()) return {};
  return std::min({transport_.deadline(), notices_.deadline(), deaths_.deadline()});
}

Time TeamProtocol::coalesce_until() const noexcept {
  if (error()) return {};
  return carries_mail() ? transport_.inbound().coalesce_until() : queue_.coalesce_until();
}

void TeamProtocol::close(Time now) {
  notices_.close();
  transport_.close(now);
}

std::size_t TeamProtocol::resume(Time now) {
  transport_.introduce(now);
  return transport_.terms().packet_size;
}

std::string TeamProtocol::diagnosis() const {
  if (const auto& failure = error()) return failure->what();
  for (const Collective::Receive& each : queue_.receives()) {
    if (each.done) continue;
    const RankStream* const from = transport_.inbound().find(each.origin);
    if (from != nullptr && from->stream.awaits_repair()) {
      return fmt::format(
          "small packets come from rank {}, but not the large ones that this rank has asked for; "
          "look for loss, or for a switch port with a small MTU",
          each.origin.rank);
    }
    return fmt::format(
        "nothing more has come from rank {}, by multicast or by unicast; it has not come so far in "
        "this collective, is stopped, or is cut off",
        each.origin.rank);
  }
  const auto root = transport_.self().rank;
  for (const bool upward : {false, true}) {
    for (const Branch& each : transport_.sender(upward).receiver_table().branches()) {
      if (each.acknowledged >= transport_.sender(upward).window().built()) continue;
      return fmt::format("rank {} {}",
                         upward ? transport_.self().parent_of(root)
                                : transport_.self().rank_at(each.laggard, root),
                         each.silent
                             ? "does not answer; it is stopped, or unicast from it does not arrive"
                             : "answers, but has not taken all that this rank has sent");
    }
  }
  return "this rank waits for no other";
}

TeamCounters TeamProtocol::counters() const noexcept {
  return {sum(sender().counters(), transport_.sender(true).counters()),
          transport_.inbound().counters()};
}

// The whole team shows under one id, at every rank.
std::vector<StreamSnapshot> TeamProtocol::snapshot() const {
  const RankInfo self = transport_.self();
  std::vector<ReceiverStatus> ranks = sender().receivers();
  for (ReceiverStatus& each : ranks) {
    const std::size_t rank = self.rank_at(static_cast<Position>(each.receiver), self.rank);
    each.name = fmt::format("rank {}", rank);
    each.address = transport_.inbound().rank(rank).address;
  }
  const std::uint64_t id = transport_.terms().identity;
  return {{id, counters().sent, std::move(ranks)}, {id, counters().received}};
}

}  // namespace verbcast::detail
