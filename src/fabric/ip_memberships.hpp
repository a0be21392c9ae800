// IGMP and MLD memberships, without the kernel's limit on how many a socket may hold.
#pragma once

#include <functional>
#include <list>
#include <map>

#include <verbcast/address.hpp>

#include "runtime/fd.hpp"

namespace verbcast::detail {

Fd open_udp_socket(int family);

/// Spreads memberships over as many sockets as it takes, and closes those that hold none.
class IpMemberships {
 public:
  /// Called with a new socket and its family, and with one that is about to be closed.
  using Opened = std::function<void(int fd, int family)>;
  using Closing = std::function<void(int fd)>;

  explicit IpMemberships(unsigned interface, Opened opened = {}, Closing closing = {})
      : interface_(interface), opened_(std::move(opened)), closing_(std::move(closing)) {}

  /// Holds a membership for as long as it lives. Several may hold the same group.
  class Hold {
   public:
    /// Throws Error.
    Hold(IpMemberships& owner, const IpAddress& group) : owner_(owner), group_(group) {
      owner.add(group);
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { owner_.drop(group_); }

   private:
    IpMemberships& owner_;
    IpAddress group_;
  };

 private:
  struct Socket {
    Fd fd;
    int family = 0;
    std::size_t groups = 0;
    bool full = false;
  };
  using Sockets = std::list<Socket>;
  struct Held {
    Sockets::iterator socket;
    std::size_t holds = 0;
  };

  void add(const IpAddress& group);
  void drop(const IpAddress& group) noexcept;
  Sockets::iterator socket_with_room(int family);
  void close_if_unused(Sockets::iterator socket) noexcept;
  [[nodiscard]] int change(const Socket& socket, int option, const IpAddress& group) const noexcept;

  unsigned interface_;
  Opened opened_;
  Closing closing_;
  Sockets sockets_;
  std::map<IpAddress, Held> groups_;
};

}  // namespace verbcast::detail
