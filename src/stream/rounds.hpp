// What a stream does besides, when it carries the rounds of a transfer. It is no part of the API.
//
// Its sender can read any message again, and so need wait for nobody: a straggler gets a gap, and
// asks for the data in a later round. It asks in an answer, which is a reliable message from one
// receiver to the sender.
#pragma once

#include <chrono>
#include <cstdint>

#include <verbcast/stream.hpp>

namespace verbcast::detail {

inline constexpr std::size_t max_answer_size = std::size_t{256} << 10;
/// The kind of SenderEvent whose `reason` holds an answer.
inline constexpr SenderEvent::Kind answered{128};

/// The upper half of a stream's id, by which receivers can pass over the streams of other labels
/// without joining them.
enum class LabelHash : std::uint32_t { none = 0 };
constexpr LabelHash label_of(StreamId stream) noexcept {
  return static_cast<LabelHash>(static_cast<std::uint64_t>(stream) >> 32);
}

/// What a branch's path is thought to carry, with the receiver that this was measured at.
struct Pace {
  ReceiverId receiver{};
  double bytes_per_second = 0;
};

/// The calls that the public handles lack.
struct Rounds {
  static StreamSender open_sender(const Group& group, const SenderOptions& options,
                                  LabelHash label);
  static SenderDriver& driver_of(StreamSender& sender) noexcept { return *sender.driver_; }

  /// With a label, it follows only the streams that have it.
  static StreamReceiver open_receiver(const Group& group, const ReceiverOptions& options,
                                      LabelHash label);
  /// Queues up to max_answer_size bytes for the sender of `stream`.
  static void answer(StreamReceiver& receiver, StreamId stream, Bytes message);
};

}  // namespace verbcast::detail
