// Receives one file from the first sender that starts a transfer on a group.
#pragma once

#include <functional>

#include <verbcast/stream.hpp>

#include "transfer/destination.hpp"

namespace verbcast::transfer {

class FileReceiver {
 public:
  enum class Phase : std::uint8_t {
    searching,
    sender_gone,  ///< A sender went before it began, and another may yet come.
    welcomed,     ///< The sender waits for its other receivers.
    receiving,
    damaged,  ///< A chunk was. The rest of this stream is passed over.
    awaiting_repeat,
    verified,  ///< The End has come, and has the hash of what was written.
    done,
  };
  struct Callbacks {
    /// For `welcomed` and `sender_gone`.
    std::function<void(Phase)> on_phase;
    std::function<void(const Offer&)> on_offer;
    /// After each wake-up and each chunk, with the bytes written.
    std::function<void(std::uint64_t written)> on_progress;
    std::function<void(std::string_view)> on_warning;
    /// The file comes by relay from now on, or by multicast again.
    std::function<void(bool relayed)> on_path;
  };

  /// Starts the join. Of `options`, the endpoint, the name and the deadline count.
  FileReceiver(Destination& destination, const Group& group, ReceiverOptions options,
               const StopSource& stop, Callbacks callbacks);

  [[nodiscard]] StreamReceiver& stream() noexcept { return stream_; }

  /// True once the file is on the disk and confirmed; false if a stop came first. After a failure
  /// the sender has been told why. After a stop or an OutputBlocked, call leave().
  bool receive_file();
  /// Tells the sender, if there is one.
  void leave(std::string_view reason);

  [[nodiscard]] Phase phase() const noexcept { return phase_; }
  [[nodiscard]] std::uint64_t written() const noexcept { return digest_.size(); }

 private:
  void on_delivery(const Delivery& delivery);
  /// Has the chunks after message `done` received into the ring.
  void lend_chunks(std::uint64_t done, StreamId stream);
  void on_ended(StreamId stream);
  void on_sender_lost(const Delivery& delivery);
  void on_message(const Offer& offer);
  void on_message(const Repeat& repeat);
  void on_message(const Chunk& chunk);
  void on_message(const End& end);
  [[noreturn]] static void on_message(const Abort& abort);
  /// Throws unless the message that has come belongs in this phase.
  void require(Phase phase) const;
  [[noreturn]] void fail(const char* what, const Delivery& delivery) const;

  Destination& destination_;
  ReceiverOptions options_;
  // A ring by message number, which is lent to the stream and so outlives it.
  std::vector<ChunkBuffer> chunks_;
  std::uint64_t lent_until_ = 0;
  StreamReceiver stream_;
  StopSource stop_;
  Callbacks callbacks_;
  Phase phase_ = Phase::searching;
  std::optional<StreamId> sender_;
  Digest digest_;
  std::uint64_t offset_ = 0;  // Of the next chunk that comes.
  bool may_ask_again_ = false;
  StreamId first_stream_{};
  std::chrono::steady_clock::time_point repeat_due_;
  bool must_reopen_ = false;
  bool relayed_ = false;
  std::chrono::steady_clock::time_point path_seen_;
};

}  // namespace verbcast::transfer
