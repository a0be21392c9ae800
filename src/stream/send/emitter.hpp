#pragma once

#include <bit>
#include <vector>

#include "driver/protocol.hpp"
#include "stream/send/pacer.hpp"
#include "stream/wire/packet.hpp"

namespace verbcast::detail {

/// Hands a sender's packets to the sink in batches. It gives each its serial, charges it to the
/// pacer, and remembers when it left, for the round trips.
class Emitter {
 public:
  /// A batch is at most a block, and about three offloaded sends.
  static constexpr std::size_t max_batch = block_size;

  /// `slots` is the window's. The times of four windows cover the data in flight and its repairs.
  Emitter(StreamId stream, PacketSink& sink, std::size_t slots)
      : stream_(stream), sink_(sink), sent_at_(std::bit_ceil(4 * slots)) {
    batch_.reserve(max_batch);
  }

  /// The header of the packet that is added next.
  [[nodiscard]] PacketHeader next_header(PacketType type, Sequence sequence) const noexcept {
    PacketHeader header = PacketHeader::of(type, stream_);
    header.serial = static_cast<std::uint32_t>(serial_ + batch_.size());
    header.sequence = static_cast<std::uint32_t>(sequence);
    return header;
  }
  void add(const Message& packet) { batch_.push_back(packet); }
  /// Multicasts the batch, and returns how many packets the sink took. The rest are forgotten.
  std::size_t emit(Time now) {
    const std::size_t taken = sink_.send({}, batch_).sent;
    std::size_t bytes = 0;
    for (const Message& packet : std::span(batch_).first(taken)) {
      bytes += packet.size();
      sent_at_[serial_++ & (sent_at_.size() - 1)] = now;
    }
    pacer_.spend(bytes);
    counters_.packets += taken;
    counters_.packet_bytes += bytes;
    blocked_ = taken < batch_.size();
    batch_.clear();
    return taken;
  }

  /// Whether the sink has refused a packet since unblock().
  [[nodiscard]] bool is_blocked() const noexcept { return blocked_; }
  void unblock() noexcept { blocked_ = false; }

  [[nodiscard]] Serial next_serial() const noexcept { return serial_; }
  /// Requires serial < next_serial(). Empty if that packet is too old.
  [[nodiscard]] std::optional<Time> sent_at(Serial serial) const noexcept {
    if (serial_ - serial > sent_at_.size()) return std::nullopt;
    return sent_at_[serial & (sent_at_.size() - 1)];
  }

  [[nodiscard]] StreamId stream() const noexcept { return stream_; }
  [[nodiscard]] PacketSink& sink() const noexcept { return sink_; }
  [[nodiscard]] Pacer& pacer() noexcept { return pacer_; }
  [[nodiscard]] StreamCounters& counters() noexcept { return counters_; }
  [[nodiscard]] const StreamCounters& counters() const noexcept { return counters_; }

 private:
  StreamId stream_;
  PacketSink& sink_;
  Pacer pacer_;
  StreamCounters counters_;
  Serial serial_ = first_serial;
  std::vector<Time> sent_at_;  // A ring, by serial.
  std::vector<Message> batch_;
  bool blocked_ = false;
};

}  // namespace verbcast::detail
