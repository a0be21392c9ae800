// The receiving side of all the streams on a group.
#pragma once

#include <list>
#include <random>
#include <span>
#include <vector>

#include "stream/relay/inlet.hpp"
#include "stream/rounds.hpp"

namespace verbcast::detail {

class ReceiverProtocol final : public Protocol {
 public:
  /// The most deliveries from one take(): 32 KiB, which stay in the first-level cache.
  static constexpr std::size_t max_batch = 512;
  /// A receive() takes what is here without reading the network, unless that has gone unread for so
  /// long. At a quarter of a report period, reports stay on time.
  static constexpr Duration longest_unread = report_period / 4;

  ReceiverProtocol(ReceiverId id, const ReceiverOptions& options, std::size_t packet_size,
                   PacketSink& sink);

  /// Asks the sender at that address for the stream of `group`, while none is heard from there.
  void knock_at(const Peer& sender, const Gid& group) noexcept { door_ = {sender, group}; }

  /// As in Rounds.
  void follow_only(LabelHash label) noexcept { label_ = label; }
  void answer(StreamId stream, Bytes message);

  /// The deliveries are valid until the next call.
  std::span<const Delivery> take();
  [[nodiscard]] bool has_work() const noexcept {
    return std::ranges::any_of(streams_, &InboundStream::has_work);
  }
  /// As in StreamReceiver.
  [[nodiscard]] std::string reason(StreamId stream);
  [[nodiscard]] bool is_relayed(StreamId stream) noexcept {
    const Followed* const found = find(stream);
    return found != nullptr && found->inlet.is_relayed();
  }
  Status receive_into(StreamId stream, std::uint64_t number, std::span<std::byte> memory);
  void confirm(StreamId stream) noexcept;
  void leave(StreamId stream, std::string_view reason);

  void handle(Bytes packet, const Peer& source, Time now) override {
    handle(packet, source, Way::multicast, now);
  }
  void handle_unicast(Bytes packet, const Peer& source, Time now) override {
    handle(packet, source, Way::unicast, now);
  }
  std::size_t handle_run(std::span<const Datagram> packets, Time now) override;
  /// Sends the reports that are due.
  void transmit(Time now) override;
  [[nodiscard]] Time deadline() noexcept override;
  [[nodiscard]] Time coalesce_until() const noexcept override;
  /// Leaves every stream that is not confirmed, and says so at once.
  void close(Time now) override;
  [[nodiscard]] std::vector<StreamSnapshot> snapshot() const override;

  [[nodiscard]] bool flushed() const noexcept {
    return std::ranges::none_of(streams_, &InboundStream::owes_final_report);
  }
  [[nodiscard]] StreamCounters counters() const noexcept;
  [[nodiscard]] bool has_heard_another_label() const noexcept { return heard_another_label_; }
  /// As given to knock_at().
  [[nodiscard]] std::optional<Peer> door() const noexcept {
    return door_ ? std::optional(door_->sender) : std::nullopt;
  }
  /// Calls `visit(stream, inlet)`, also for those that are over.
  void for_each_stream(auto visit) const {
    for (const Followed& each : streams_) visit(each, each.inlet);
  }

 private:
  struct Counted {
    StreamCounters counters;
  };
  /// The counters come first, since the stream refers to them.
  struct Followed : Counted, InboundStream {
    Followed(ReceiverContext& context, StreamId id, double jitter, Time now)
        : InboundStream(context, counters, id, jitter, now), inlet(context, *this, false) {}

    Inlet inlet;
  };
  struct Door {
    Peer sender;
    Gid group;
    Time first_knock = never;
    Time next_knock{};
  };

  Followed* find(StreamId stream) noexcept;
  void forget(std::list<Followed>::iterator stream) noexcept;
  /// Null if there is no room for another stream.
  Followed* add(StreamId stream, Time now);
  void handle(Bytes packet, const Peer& source, Way way, Time now);
  /// The stream that the decoded packet is for, or null. A heartbeat may begin one.
  Followed* addressee(PacketType type, Time now);
  void knock(Door& door, Time now);
  void on_other_version(std::string reason, Time now);
  void send_report(Followed& stream, Time now, bool at_once);

  ReceiverContext context_;
  PacketSink& sink_;
  Time link_read_at_{};
  std::mt19937_64 random_;
  // Streams that are over stay for a while, so that none is joined a second time.
  std::list<Followed> streams_;
  StreamCounters counters_;  // Of no stream, or of one that is forgotten.
  std::vector<Delivery> batch_;
  std::optional<Door> door_;
  LabelHash label_ = LabelHash::none;
  bool heard_another_label_ = false;
  Decoder decoder_;
  Report report_;
  Answer answer_;
  ControlEncoder encoder_;
};

}  // namespace verbcast::detail
