// A queue pair's place on the network.
//
// It has one lane, whose number is the queue pair's. A send that is marked otherwise leaves by a
// further lane, which also takes the replies to it.
#pragma once

#include <list>
#include <map>

#include "lane.hpp"

namespace standin {

/// Used under its queue pair's lock.
class Wire {
 public:
  Wire(const Device& device, const Marking& usual, std::uint32_t depth,
       std::weak_ptr<Served> owner);

  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  /// The Q_Key to receive with.
  [[nodiscard]] verbcast::QKey qkey() const noexcept { return qkey_; }
  void set_qkey(verbcast::QKey qkey);

  /// A second attachment to a group changes nothing.
  void attach(const IpAddress& group);
  void detach(const IpAddress& group) { require(groups_.erase(group) == 1); }
  [[nodiscard]] bool attached() const noexcept { return !groups_.empty(); }

  Lane& lane_for(const Marking& marking);
  [[nodiscard]] bool is_own(const verbcast::Peer& source) const noexcept;

  /// Gives `take` each lane's next datagrams with that lane's address, `limit` of them in all.
  template <typename Take>
  void receive(std::size_t limit, Take take) {
    for (Lane& lane : lanes_) {
      const std::span<const verbcast::Datagram> batch = lane.receive(limit);
      if (!batch.empty()) take(batch, lane.marking().source);
      limit -= batch.size();
    }
  }
  /// Drops all that has arrived.
  void discard();

  /// Reads the endpoints' events.
  void read_events();
  void watch_again() const noexcept;

 private:
  const Device& device_;
  std::weak_ptr<Served> owner_;
  std::uint32_t depth_;
  verbcast::QKey qkey_{0};
  std::list<Lane> lanes_;  // The first has the number and the attachments.
  std::uint32_t number_;
  std::map<IpAddress, verbcast::Membership> groups_;
};

}  // namespace standin
