#include "envelope/packet_guard.hpp"

#include <verbcast/endpoint.hpp>

#include "base/random.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

std::byte* room_in(std::vector<std::byte>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(std::bit_ceil(size));
  return buffer.data();
}

}  // namespace

PacketGuard::PacketGuard(const std::optional<Key>& key) {
  if (!key) return;
  envelope_.emplace(*key, random_value<OriginId>());
  sealed_.reserve(largest_burst);
  admitted_.reserve(Endpoint::max_batch);
}

// The sealed packets keep their order and their equal sizes, so the kernel still sends them as one.
std::span<const Message> PacketGuard::seal_some(Lane lane, std::span<const Message> packets) {
  packets = packets.first(std::min(packets.size(), burst_));
  std::size_t total = 0;
  for (const Message& each : packets) total += each.size() + envelope_overhead;
  std::byte* out = room_in(sealed_bytes_, total);
  sealed_.clear();
  for (const Message& each : packets) {
    if (!envelope_ || !envelope_->seal(lane, each, out)) return {};
    const std::size_t size = each.size() + envelope_overhead;
    sealed_.push_back({.payload = {out, size}});
    out += size;
  }
  return sealed_;
}

// The fabric's buffers may be shared with other readers, so packets are not opened in place.
std::span<const Datagram> PacketGuard::admit(std::span<const Datagram> batch, Time now) {
  admitted_.clear();
  if (!envelope_) {
    for (const Datagram& each : batch) {
      const bool is_sealed = decode<Marker>(each.payload) == Marker::sealed;
      is_enveloped(each) ? drop(each, is_sealed ? Opening::other_key : Opening::malformed, now)
                         : admitted_.push_back(each);
    }
    return admitted_;
  }
  std::size_t total = 0;
  for (const Datagram& each : batch) total += each.payload.size();
  std::byte* out = room_in(opened_bytes_, total);
  for (const Datagram& each : batch) {
    if (const Opening opening = envelope_->open(each.payload, out, now); opening != Opening::opened)
        [[unlikely]] {
      drop(each, opening, now);
      continue;
    }
    const std::size_t size = each.payload.size() - envelope_overhead;
    admitted_.emplace_back(each).payload = {out, size};
    out += size;
  }
  return admitted_;
}

void PacketGuard::drop(const Datagram& packet, Opening cause, Time now) {
  const std::optional<Marker> marker = decode<Marker>(packet.payload);
  const bool is_refusal =
      packet.payload.size() == sizeof(Marker) &&
      (marker == Marker::has_other_key || (marker == Marker::has_no_key && encrypts()));
  if (is_refusal) {
    note_mismatch({packet.source, marker == Marker::has_other_key}, false, now);
  } else if (cause == Opening::other_key || cause == Opening::no_key) {
    note_mismatch({packet.source, cause == Opening::other_key}, true, now);
  } else if (cause == Opening::tampered) {
    ++drops_.dropped_tampered;
  } else if (cause == Opening::replayed) {
    ++drops_.dropped_replayed;
  } else {
    ++(cause == Opening::no_room ? drops_.dropped_foreign : drops_.dropped_malformed);
  }
}

// A refusal is never answered, so two members cannot keep each other sending.
void PacketGuard::note_mismatch(const Mismatch& mismatch, bool refuse, Time now) {
  constexpr Duration log_interval = std::chrono::seconds(10);
  ++drops_.dropped_wrong_key;
  mismatch_ = mismatch;
  if (refuse && now >= next_refusal_) {
    next_refusal_ = now + refusal_interval;
    refusal_ = {mismatch.peer, encode(encrypts() ? Marker::has_other_key : Marker::has_no_key)};
  }
  if (now >= next_log_line_ && logs(LogLevel::info)) {
    next_log_line_ = now + log_interval;
    log_line(LogLevel::info, "{}", key_mismatch());
  }
}

std::string PacketGuard::key_mismatch() const {
  if (!mismatch_) return {};
  const char* const difference = !encrypts()               ? "encrypts, and this member has no key"
                                 : mismatch_->peer_has_key ? "has another key"
                                                           : "has no key";
  return fmt::format("a member at {} was heard that {}; give all members the same key",
                     IpAddress{mismatch_->peer.gid}, difference);
}

std::string PacketGuard::explain(const std::string& heard) const {
  // A protocol that has been given nothing would blame the network.
  std::string text = has_admitted_ ? heard : "";
  const auto add = [&text](const std::string& more) {
    text += text.empty() ? more : "; also, " + more;
  };
  if (mismatch_) add(key_mismatch());
  if (drops_.dropped_tampered > 0)
    add(fmt::format("{} packets were altered on their way, or forged", drops_.dropped_tampered));
  if (text.empty() && drops_.dropped_malformed > 0)
    return "packets arrive, but they are no stream's or team's of this version";
  return text.empty() ? heard : text;
}

}  // namespace verbcast::detail
