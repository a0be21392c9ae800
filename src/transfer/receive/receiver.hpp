// A FileReceiver's state, behind its handle. It follows the first sender that takes it.
#pragma once

#include "transfer/receive/destination.hpp"
#include "transfer/receive/store.hpp"

namespace verbcast::transfer {

class Receiver {
 public:
  Receiver(const std::string& path, const Group& group, FileReceiverOptions options);

  // As in FileReceiver.
  bool run();
  void leave(std::string_view reason);
  [[nodiscard]] StreamReceiver& stream() noexcept { return stream_; }
  [[nodiscard]] bool writes_standard_output() const noexcept {
    return destination_.is_standard_output();
  }
  [[nodiscard]] TransferProgress progress() const;
  [[nodiscard]] TransferChanges changes() const {
    return store_ ? store_->changes() : TransferChanges{};
  }

 private:
  void receive();
  void on_delivery(const Delivery& delivery);
  void on_sender_lost(const Delivery& delivery);
  void on_message(const Offer& offer);
  void on_message(const ManifestPart& part);
  void on_message(const Pieces& pieces);
  void on_message(const Finish& finish);
  void begin(const Offer& offer);
  void open_store();
  /// Has the messages after `done` received into the ring.
  void lend_buffers(std::uint64_t done, StreamId stream);
  void note_gap();

  void beat();
  void answer(Bytes message);
  void raise(TransferEvent::Kind kind, std::string text = {}) const;
  [[noreturn]] void fail(const char* what, const Delivery& delivery) const;

  FileReceiverOptions options_;
  Destination destination_;
  // A ring by message number, which is lent to the stream and so outlives it.
  std::vector<std::vector<std::byte>> buffers_;
  std::uint64_t lent_until_ = 0;
  StreamReceiver stream_;
  bool must_reopen_ = false;
  bool relayed_ = false;

  std::optional<StreamId> sender_;
  bool has_missed_some_ = false;  // Of the stream's messages.
  bool missed_manifest_ = false;
  bool has_offer_ = false;
  Offer offer_{.pulse_ms = 400};
  Manifest manifest_;
  Pulse pulse_{[this] { beat(); }};
  StoreContext context_;
  std::unique_ptr<Store> store_;
  std::uint32_t answered_ = 0;  // The question; 0 if its answer may have to be given again.
  std::uint32_t round_ = 0;
  bool has_new_pieces_ = false;
  bool damaged_ = false;
  bool done_ = false;
  bool is_dismissed_ = false;

  Time pulse_due_ = detail::never;
  Time pulsed_at_{};
  Duration time_writing_{};  // Since the last pulse.
  std::uint64_t bytes_at_pulse_ = 0;
};

}  // namespace verbcast::transfer
