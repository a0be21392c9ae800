#include "team/team_protocol.hpp"

namespace verbcast::detail {

void TeamProtocol::handle(Bytes packet, const Peer& source, Time now) {
  // The buffers of a failed team are the program's again.
  if (error() && !std::exchange(memory_recalled_, true)) [[unlikely]]
    transport_.recall_memory();
  const auto [from, notice] = transport_.handle(packet, source, now);
  if (notice != nullptr) notices_.handle(*from, *notice);
}

void TeamProtocol::transmit(Time now) {
  // The program starts nothing before every rank has passed the probe.
  if (started() > 1 || mailbox_.has_sent()) transport_.allow_fallback();
  try {
    if (!error()) carries_mail() ? mailbox_.advance(now) : queue_.advance(now);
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
  if (can_append && transport_.sender().backlog() == 0) return {};
  return std::min(transport_.deadline(), notices_.deadline());
}

Time TeamProtocol::coalesce_until() const noexcept {
  if (error()) return {};
  return carries_mail() ? mailbox_.coalesce_until() : queue_.coalesce_until();
}

void TeamProtocol::close(Time now) {
  notices_.close();
  transport_.close(now);
}

std::size_t TeamProtocol::resume(Time now) {
  transport_.introduce(now);
  return transport_.terms().packet_size;
}

std::vector<StreamSnapshot> TeamProtocol::snapshot() const {
  const std::size_t rank = transport_.self().rank;
  return {{rank, sender().counters(), sender().receivers()}, {rank, transport_.received()}};
}

}  // namespace verbcast::detail
