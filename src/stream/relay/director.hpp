// The sender's side of relaying. It keeps account of the receivers that multicast does not reach,
// has others pass the stream on to them, and mends the trees when a relay fails.
#pragma once

#include <functional>

#include "stream/relay/callers.hpp"
#include "stream/relay/forwarder.hpp"
#include "stream/relay/trees.hpp"
#include "stream/send/receiver_table.hpp"

namespace verbcast::detail {

/// It stands between the sender and the network, and to the rest of the sender the trees are just a
/// network. So losses in them are repaired from end to end, and a relay can cost time but no data.
class RelayDirector final : public PacketSink {
 public:
  struct Contact {
    Peer address{};
    bool on_rdma = false;  ///< It cannot send unicast to a member that is not.
  };
  /// Is given the position of a receiver.
  using Locate = std::function<Contact(Position)>;

  RelayDirector(StreamId stream, std::size_t packet_size, ReceiverTable& receivers, Locate locate,
                PacketSink& network);

  SendResult send(const PacketDestination& to, std::span<const Message> packets) override;
  std::size_t queued_bytes() override { return network_.queued_bytes(); }
  IpAddress reply_group() override { return network_.reply_group(); }
  [[nodiscard]] LinkFacts link() const override { return network_.link(); }
  void will_send_from(Bytes memory) override { network_.will_send_from(memory); }

  /// `position` is empty unless it is from a receiver. `packet_size` is the stream's.
  void on_reach(const Reach& reach, std::optional<Position> position, const Peer& source,
                std::size_t packet_size, Time now);
  /// That receiver hears heartbeats, and no data. So it is relayed, in ever smaller pieces.
  void on_large_packets_lost(Position position, Time now);
  /// Call it after each heartbeat.
  void repeat(const Heartbeat& heartbeat, Bytes packet, Time now);

  /// Returns whether the paths to those that are relayed have just been changed.
  bool transmit(Time now) { return (!members_.empty() || !callers_.all().empty()) && review(now); }
  [[nodiscard]] Time deadline() const noexcept;

  /// Whether every receiver that answers has been given a way to get the stream.
  [[nodiscard]] bool is_settled() const noexcept { return plan_due_ == never && !is_changing_; }
  [[nodiscard]] bool is_relayed(Position position) const noexcept;
  /// The same for one that is about to be welcomed.
  [[nodiscard]] bool awaits_relay(ReceiverId id) const noexcept {
    const auto found = callers_.all().find(id);
    return found != callers_.all().end() && !found->second.hears_multicast;
  }
  [[nodiscard]] bool has_relayed() const noexcept { return has_relayed_; }
  /// A relay or a relayed receiver that has stopped answering, and whose host says that its port is
  /// closed. Each is given once.
  std::optional<Position> take_ended() noexcept { return std::exchange(ended_, std::nullopt); }

 private:
  /// A receiver that is relayed, or has been asked to relay.
  struct Member {
    ReceiverId id{};
    Contact contact{};
    bool relayed = false;
    std::uint16_t piece_size = 0;
    RelayParents parents{};

    Route route{};
    bool has_route = true;  ///< It has acknowledged that version.
    Time asked_since{};
    Time asked_at{};
    bool has_answered = false;
    bool is_absent = false;  ///< It is left out of the trees until it answers.

    Stripes starved = 0;
    unsigned complaints = 0;  ///< How often it has been starved by a parent that had the stripe.
    unsigned failures = 0;    ///< How often it has been that parent.
    Time blamed_at{};
    Time may_forward_at{};
  };

  Member& member_at(Position position);
  void set_relayed(Position position, bool relayed, const char* reason, Time now);
  void plan_soon(Time now) noexcept;
  bool review(Time now);
  void follow_roster(Time now);
  void blame_for_starvation(Time now);
  void plan(Time now);
  [[nodiscard]] std::vector<Position> choose_feeders(std::size_t most, bool for_sockets, Time now);
  [[nodiscard]] static bool can_forward(const Member& member, bool to_sockets, Time now) noexcept;
  void send_routes(Time now);
  void ask_the_silent(Time now);
  [[nodiscard]] bool is_multicast_wanted() const noexcept;

  StreamId stream_;
  ReceiverTable& receivers_;
  Locate locate_;
  PacketSink& network_;
  std::pmr::unsynchronized_pool_resource pool_{
      std::pmr::pool_options{.max_blocks_per_chunk = 0, .largest_required_pool_block = 16384}};
  Forwarder forwarder_;
  Callers callers_;
  std::map<Position, Member> members_;
  ControlEncoder encoder_;

  Time now_{};
  std::uint64_t roster_changes_ = 0;
  std::uint32_t version_ = 0;
  Time plan_due_ = never;
  Time planned_at_{};
  Time routes_due_ = never;
  Time reviewed_at_{};
  Time probed_at_{};
  bool is_changing_ = false;  // Some that are not absent have yet to acknowledge their routes.
  bool multicasts_data_ = true;
  bool has_relayed_ = false;
  std::optional<Position> ended_;
};

}  // namespace verbcast::detail
