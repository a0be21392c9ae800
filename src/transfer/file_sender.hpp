// Sends one file to a given number of receivers.
//
// Each chunk has a hash, so a file that can be read again goes without the stream's checksums. If
// damage gets past the network's, a second stream that has them repeats the file from there.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include <verbcast/stream.hpp>

#include "transfer/source.hpp"

namespace verbcast::transfer {

class FileSender {
 public:
  struct Callbacks {
    /// After each wake-up, with the bytes that have arrived at every receiver.
    std::function<void(std::uint64_t arrived)> on_progress;
    /// A receiver has confirmed, left or been evicted, after the start or before it.
    std::function<void(const SenderEvent& receiver, bool started)> on_parting;
    /// The source has failed, or a receiver has another wire version or damaged data.
    std::function<void(std::string_view)> on_warning;
    /// A receiver is relayed, or is reached by multicast again.
    std::function<void(const SenderEvent& receiver)> on_path;
  };

  /// Starts the join. The transfer is for `options.min_receivers`.
  FileSender(Source& source, const Group& group, const SenderOptions& options,
             const StopSource& stop, Callbacks callbacks)
      : source_(source),
        options_(options),
        stream_(group, for_first_stream()),
        wanted_(options.min_receivers),
        stop_(stop),
        callbacks_(std::move(callbacks)) {}

  [[nodiscard]] StreamSender& stream() noexcept { return stream_; }

  /// False if a stop came first.
  bool await_receivers();
  /// Returns once every receiver has parted, or a stop has come.
  void send_file();

  /// The receivers that have joined, and not parted.
  [[nodiscard]] const std::map<ReceiverId, SenderEvent>& present() const noexcept {
    return present_;
  }
  /// Those that have been relayed at any time.
  [[nodiscard]] const std::set<ReceiverId>& relayed() const noexcept { return relayed_; }
  /// Of all its streams.
  [[nodiscard]] std::uint64_t sent_bytes() const {
    return earlier_.packet_bytes + stream_.counters().packet_bytes;
  }
  [[nodiscard]] std::uint64_t repairs() const;
  [[nodiscard]] std::size_t confirmed() const noexcept { return confirmed_; }
  [[nodiscard]] std::uint64_t arrived() const noexcept {
    return confirmed_ > 0 ? source_.offer().known_size().value_or(source_.digest().size())
                          : arrived_;
  }

 private:
  /// So many messages of the stream hold so many bytes of the file.
  struct Mark {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
    std::unique_ptr<ChunkBuffer> buffer;  ///< The last of them is sent from here, in place.
  };

  [[nodiscard]] bool is_over() const noexcept {
    return stop_.requested() || (started_ && following_.empty());
  }
  [[nodiscard]] SenderOptions for_first_stream() const;
  /// `opening` is the Offer or the Repeat. The chunks before `offset` are left out.
  void send_stream(Bytes opening, std::uint64_t offset);
  void repeat(std::uint64_t offset);
  void note_path(const SenderEvent& event);
  void part(const SenderEvent& event);
  /// Returns whether `input` is readable. -1 is none.
  bool sleep(int input = -1, int timeout_ms = -1);
  /// False if the transfer is over.
  bool send(Bytes message, bool in_place = false);
  /// Returns the End, or an Abort.
  std::vector<std::byte> send_chunks(std::uint64_t offset);
  void read_events();
  void note_released(std::uint64_t released);
  void on_event(const SenderEvent& event);

  Source& source_;
  SenderOptions options_;
  // These two outlive the stream, which repairs from their buffers.
  std::deque<Mark> under_way_;
  std::vector<std::unique_ptr<ChunkBuffer>> free_buffers_;
  StreamSender stream_;
  std::size_t wanted_;
  StopSource stop_;
  Callbacks callbacks_;
  std::uint64_t released_bytes_ = 0;
  std::uint64_t arrived_ = 0;  // At every receiver; the window holds far more than that.
  std::map<ReceiverId, SenderEvent> present_;
  std::set<ReceiverId> following_;  // Those of them that take the present stream.
  std::set<ReceiverId> relayed_;
  std::optional<std::uint64_t> first_damage_;
  bool repeating_ = false;
  StreamCounters earlier_{};
  std::size_t confirmed_ = 0;
  bool started_ = false;
  bool finished_ = false;
};

}  // namespace verbcast::transfer
