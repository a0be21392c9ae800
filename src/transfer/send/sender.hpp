// A FileSender's state, behind its handle: the rounds.
#pragma once

#include "transfer/send/file_reader.hpp"
#include "transfer/send/outbox.hpp"
#include "transfer/send/stragglers.hpp"

namespace verbcast::transfer {

class Sender {
 public:
  Sender(std::unique_ptr<Source> source, const Group& group, FileSenderOptions options);

  // As in FileSender.
  bool run();
  [[nodiscard]] StreamSender& stream() noexcept { return stream_; }
  [[nodiscard]] Members& members() noexcept { return members_; }
  [[nodiscard]] TransferProgress progress() const noexcept { return progress_; }

 private:
  /// The union of what receivers have asked for.
  struct Round {
    Index entries;  ///< They all have so much of the manifest.
    ChunkSet data{};
    ChunkSet chunks{};  ///< With those of which only the sums are wanted.
  };

  Round ask();
  /// Tells those to finish who have answered that they need nothing which can be sent.
  void finish_the_ready();
  /// Adds what a receiver needs, unless the last rounds have brought it nothing.
  void plan(Member& member, const Needs& needs, Round& round);
  void send_offer(std::uint32_t question);
  void send_manifest(Index first);
  void send_round(const Round& round);
  void send_file(Index index, const Round& round);
  void send_pipe();
  /// Lets those who have just come take the rest of this round, if that is worth a manifest.
  void greet_latecomers();
  void set_patience();

  /// Until an event, a pulse's period, or until `input` is readable, which it returns.
  bool sleep(int input = -1);
  void beat();

  std::unique_ptr<Source> source_;
  FileSenderOptions options_;
  Offer offer_;
  Pulse pulse_{[this] { beat(); }};
  Outbox outbox_;
  StreamSender stream_;
  Members members_{stream_, options_};
  StragglerWatch stragglers_{members_};
  FileReader reader_{*source_, offer_.seed, pulse_};
  TransferProgress progress_;
  Time greeted_at_{};
  bool owes_manifest_ = false;
};

}  // namespace verbcast::transfer
