// A StreamSender's state, behind its handle.
#pragma once

#include <optional>

#include "stream/driver.hpp"
#include "stream/group_sink.hpp"

namespace verbcast::detail {

class SenderDriver final : public Driver {
 public:
  SenderDriver(const Group& group, const SenderOptions& options);
  SenderDriver(const SenderDriver&) = delete;
  SenderDriver& operator=(const SenderDriver&) = delete;
  ~SenderDriver() override;

  [[nodiscard]] StreamId id() const noexcept { return id_; }
  SendResult append(std::span<const Bytes> messages, bool in_place);
  void register_memory(Bytes memory);
  std::optional<SenderEvent> next_event(Duration timeout);

  /// Does what is due, and then runs `action` on the protocol, if there is one yet.
  template <typename Action>
  void with_protocol(Action action) {
    const Turn turn(*this);
    if (!turn.locked() || !protocol_) return;
    if (turn) pump();
    action(*protocol_);
  }
  void finish();
  bool wait_writable(Duration timeout);
  bool flush(Duration timeout);
  bool wait_finished(Duration timeout);

 private:
  struct Refused {
    std::size_t size = 0;
    bool in_place = false;
  };

  void on_joined() override;
  void on_rejoined() override;
  [[nodiscard]] std::vector<JsonObject> report() override;
  void on_failed(const Error& error) override;
  void handle(const Datagram& datagram) override;
  void transmit() override;
  [[nodiscard]] Time deadline() override { return protocol_ ? protocol_->deadline() : never; }
  [[nodiscard]] bool has_work() override;

  Status append_one(Bytes message, bool in_place);
  [[nodiscard]] bool has_room() const noexcept;

  std::optional<SenderEvent> pop_event();

  SenderOptions options_;
  StreamId id_;
  std::optional<SenderProtocol> protocol_;     // Once joined, when the packet size is known.
  GroupSink sink_{open_endpoint(), member()};  // It goes before the window that it has registered.
  Membership replies_;
  bool advertised_ = false;
  bool finishing_ = false;
  bool pushing_ = true;
  std::optional<Refused> refused_;
  std::optional<SenderEvent> failure_;
  Time last_send_{};
  std::size_t sends_waiting_ = 0;  // Since the last pump.
  Sequence built_at_last_pump_ = 0;
};

}  // namespace verbcast::detail
