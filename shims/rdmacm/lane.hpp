// One endpoint of a queue pair.
#pragma once

#include <span>
#include <unordered_map>

#include <verbcast/endpoint.hpp>

#include "device.hpp"
#include "engine.hpp"

namespace standin {

/// What verbs lets each send choose, and an endpoint fixes.
struct Marking {
  IpAddress source;
  std::uint8_t hop_limit = 0;
  std::uint8_t traffic_class = 0;

  friend bool operator==(const Marking&, const Marking&) = default;
};

class Lane {
 public:
  /// `depth` is how many datagrams may wait.
  Lane(const Device& device, const Marking& marking, verbcast::QKey qkey, std::uint32_t depth,
       std::weak_ptr<Served> owner);

  [[nodiscard]] const Marking& marking() const noexcept { return marking_; }
  /// The source that receivers see.
  [[nodiscard]] const verbcast::Peer& self() const noexcept { return self_; }
  /// The Q_Key to receive with.
  void set_qkey(verbcast::QKey qkey) noexcept { qkey_ = qkey; }

  /// Throws if the join fails.
  verbcast::Membership join(const IpAddress& group, verbcast::Role role);
  /// To a group, or else to that queue pair. Throws if the group cannot be joined.
  verbcast::SendResult send(const IpAddress& destination, verbcast::Qpn qpn, verbcast::QKey qkey,
                            std::span<const verbcast::Message> batch);
  std::span<const verbcast::Datagram> receive(std::size_t limit) {
    use(qkey_);
    return endpoint_.receive_batch({}, limit);
  }

  /// Reads the endpoint's events.
  void read_events();
  void watch_again() const noexcept { watch_.renew(); }

 private:
  void use(verbcast::QKey qkey);

  Marking marking_;
  verbcast::QKey qkey_;
  verbcast::QKey in_use_;  // The endpoint's Q_Key, which counts as a datagram is sent or read.
  verbcast::Endpoint endpoint_;
  verbcast::Membership anchor_;  // An endpoint tells its number only through a join.
  verbcast::Peer self_;
  std::unordered_map<verbcast::Gid, verbcast::Membership> destinations_;
  Watch watch_;
};

}  // namespace standin
