// An idle TCP connection to each neighbour in the tree of rank 0. The kernel keeps it up while a
// rank is stopped, closes it when the rank's process ends, and gives it up when the host is gone.
// No datagram can tell those apart.
#pragma once

#include <functional>
#include <map>

#include <verbcast/interface.hpp>

#include "base/codec.hpp"
#include "runtime/poller.hpp"
#include "team/terms.hpp"

namespace verbcast::detail {

/// A team works without lifelines, as where a firewall forbids them or a port has no IP address. It
/// then waits for a dead rank as for a stopped one.
class Lifelines {
 public:
  /// What the ranks exchange.
  struct Contact {
    IpAddress address{};
    std::uint16_t port_for_children = 0;  ///< 0 if this rank has no lifelines.
    std::uint16_t port_to_parent = 0;

    static constexpr void fields(auto& wire, auto& self) {
      wire(self.address.gid.bytes, self.port_for_children, self.port_to_parent);
    }
  };
  /// `said_goodbye` if the rank has left the team in order.
  using OnBreak = std::function<void(std::size_t rank, bool said_goodbye)>;

  Lifelines() = default;
  Lifelines(const Lifelines&) = delete;
  Lifelines& operator=(const Lifelines&) = delete;
  /// Says goodbye.
  ~Lifelines();

  /// Throws Error.
  Contact open(const Interface& interface);
  /// Starts to connect, and never waits. `contacts` has one for each rank.
  void connect(RankInfo self, std::span<const Contact> contacts);

  /// Readable while poll() has work.
  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }
  void poll(const OnBreak& on_break);

 private:
  struct Line {
    Fd socket;
    std::size_t rank = 0;
    /// A connection counts once the parent has accepted it, which its greeting shows the child.
    bool established = false;
  };

  void add_listener(std::optional<Fd> socket);
  void accept_child(int listener);
  void watch(Fd socket, std::size_t rank, bool established);

  Poller poller_;
  unsigned interface_ = 0;
  // One keeps to the interface. The other is for a child that ARP has sent to another in its
  // subnet.
  std::vector<Fd> listeners_;
  std::optional<Fd> to_parent_;
  std::map<std::pair<IpAddress, std::uint16_t>, std::size_t> awaited_children_;
  std::map<int, Line> lines_;
};

}  // namespace verbcast::detail
