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

  struct Departure {
    Time time{};
    std::uint64_t bytes_so_far = 0;  ///< In this packet and all before it.
    std::uint64_t heartbeats_so_far = 0;
  };

  /// `slots` is the window's.
  Emitter(StreamId stream, PacketSink& sink, std::size_t slots) : stream_(stream), sink_(sink) {
    if (const std::uint32_t mbps = sink.link().ceiling_mbps()) ns_per_byte_ = 8000.0 / mbps;
    fit_window(slots);
    batch_.reserve(max_batch);
  }
  /// Four windows of departures cover the data in flight and its repairs.
  void fit_window(std::size_t slots) {
    std::vector<Departure> larger(std::bit_ceil(4 * slots));
    for (Serial each = serial_ - departures_.size(); each < serial_; ++each)
      larger[each & (larger.size() - 1)] = departures_[each & (departures_.size() - 1)];
    departures_ = std::move(larger);
  }

  /// Asks for a report after every so many packets; 0 leaves that to the clock.
  void set_stride(std::size_t packets) noexcept {
    stride_units_ = static_cast<std::uint8_t>(
        std::min<std::size_t>(packets / PacketHeader::stride_unit, UINT8_MAX));
  }
  [[nodiscard]] std::size_t stride() const noexcept {
    return stride_units_ * PacketHeader::stride_unit;
  }

  /// The header of the packet that is added next.
  [[nodiscard]] PacketHeader next_header(PacketType type, Sequence sequence) const noexcept {
    PacketHeader header = PacketHeader::of(type, stream_);
    header.row_or_stride = stride_units_;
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
      link_free_at_ =
          std::max(link_free_at_, now) +
          Duration(static_cast<Duration::rep>(static_cast<double>(packet.size()) * ns_per_byte_));
      departures_[serial_++ & (departures_.size() - 1)] = {
          link_free_at_, counters_.packet_bytes + bytes, heartbeats_};
    }
    pacer_.spend(bytes);
    counters_.packets += taken;
    counters_.packet_bytes += bytes;
    blocked_ = taken < batch_.size();
    batch_.clear();
    return taken;
  }
  /// The same for one heartbeat.
  bool emit_heartbeat(Bytes packet, Time now) {
    add({.payload = packet});
    ++heartbeats_;
    const bool taken = emit(now) == 1;
    if (!taken) --heartbeats_;
    if (taken) pacer_.forgive(packet.size());
    return taken;
  }

  /// Whether the sink has refused a packet since unblock().
  [[nodiscard]] bool is_blocked() const noexcept { return blocked_; }
  void unblock() noexcept { blocked_ = false; }

  [[nodiscard]] Serial next_serial() const noexcept { return serial_; }
  /// Requires serial < next_serial(). Empty if that packet is too old.
  [[nodiscard]] std::optional<Departure> departure(Serial serial) const noexcept {
    const Departure& found = departures_[serial & (departures_.size() - 1)];
    if (serial_ - serial > departures_.size() || found.time == Time{}) return std::nullopt;
    return found;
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
  std::uint64_t heartbeats_ = 0;
  std::vector<Departure> departures_;  // A ring, by serial.
  // Where the link's rate is known, so is the time that a packet waits in the send queue.
  double ns_per_byte_ = 0;
  Time link_free_at_{};
  std::vector<Message> batch_;
  std::uint8_t stride_units_ = 0;
  bool blocked_ = false;
};

}  // namespace verbcast::detail
