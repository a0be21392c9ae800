// A StreamSender's state, behind its handle.
#pragma once

#include <optional>

#include "driver/driver.hpp"
#include "stream/send/coalescer.hpp"

namespace verbcast::detail {

/// The calls are StreamSender's.
class SenderDriver {
 public:
  /// With a label, if only `none`, the stream carries rounds.
  SenderDriver(const Group& group, const SenderOptions& options,
               std::optional<LabelHash> label = {});

  [[nodiscard]] Driver& driver() noexcept { return driver_; }
  [[nodiscard]] StreamId id() const noexcept { return id_; }
  SendResult send(std::span<const Bytes> messages, bool in_place);
  void register_memory(Bytes memory);
  std::optional<SenderEvent> next_event(Duration timeout);
  std::uint64_t released();
  void finish();
  std::string diagnosis();
  bool wait_writable(Duration timeout);
  bool flush(Duration timeout);
  bool wait_finished(Duration timeout);

  /// Does what is due, and then runs `action` on the protocol, if there is one yet.
  template <typename Action>
  void with_protocol(Action action) {
    const Driver::UserCall call(driver_);
    if (!call.locked() || protocol_ == nullptr) return;
    if (call) driver_.run();
    action(*protocol_);
  }

 private:
  /// The message that a send had no room for.
  struct Refused {
    std::size_t size = 0;
    bool in_place = false;
  };

  std::unique_ptr<Protocol> make_protocol();
  Status append(Bytes message, bool in_place);
  [[nodiscard]] bool has_room() const noexcept;
  [[nodiscard]] bool has_event();
  std::optional<SenderEvent> pop_event();

  SenderOptions options_;
  StreamId id_;
  bool carries_rounds_;
  SenderProtocol* protocol_ = nullptr;  // The driver's, once the group is joined.
  SendCoalescer coalescer_;
  Time sent_at_{};  // When the last send ended, if it ran the protocol.
  bool finishing_ = false;
  bool failure_raised_ = false;
  std::optional<Refused> refused_;
  Driver driver_;
};

}  // namespace verbcast::detail
