// IGMP and MLD memberships, without the kernel's limit on how many a socket may hold.
#pragma once

#include <functional>
#include <list>
#include <map>

#include <verbcast/interface.hpp>

#include "runtime/poller.hpp"

namespace verbcast::detail {

Fd open_udp_socket(int family);

/// Spreads memberships over as many sockets as it takes, and closes those that hold none.
class IpMemberships {
 public:
  /// Called with a new socket and its family, and with one that is about to be closed.
  using Opened = std::function<void(int fd, int family)>;
  using Closing = std::function<void(int fd)>;

  explicit IpMemberships(const Interface& interface, Opened opened = {}, Closing closing = {})
      : interface_(interface.index),
        has_switch_(!interface.loopback),
        opened_(std::move(opened)),
        closing_(std::move(closing)) {}

  /// Readable when refresh() is due.
  [[nodiscard]] int fd() const noexcept { return timer_.fd(); }
  /// A snooping switch forgets the members that no query has reached. So they report unasked.
  void refresh() noexcept;

  /// Holds a membership for as long as it lives. Several may hold the same group.
  class Hold {
   public:
    /// With a `source`, the join is source-specific. Throws Error.
    Hold(IpMemberships& owner, const IpAddress& group, const std::optional<IpAddress>& source)
        : owner_(owner), group_(group) {
      owner.add(group, source);
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { owner_.drop(group_); }

    /// As in GroupJoin, for a group that nothing else holds.
    void listen_to(std::span<const IpAddress> sources) { owner_.set_sources(group_, sources); }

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
    std::vector<IpAddress> sources{};  ///< Empty is all.
  };

  void add(const IpAddress& group, const std::optional<IpAddress>& source);
  void set_sources(const IpAddress& group, std::span<const IpAddress> sources);
  void plan_refresh(Time now) noexcept;
  void drop(const IpAddress& group) noexcept;
  Sockets::iterator socket_with_room(int family);
  void close_if_unused(Sockets::iterator socket) noexcept;
  // These two return an errno.
  [[nodiscard]] int change(const Socket& socket, int option, const IpAddress& group,
                           const std::optional<IpAddress>& source = {}) const noexcept;
  [[nodiscard]] int filter(const IpAddress& group, const Held& held) const;

  unsigned interface_;
  bool has_switch_;
  Opened opened_;
  Closing closing_;
  Sockets sockets_;
  std::map<IpAddress, Held> groups_;
  Timer timer_;
  Time joined_at_{};
  Time refresh_due_ = never;
  bool is_refreshing_ = false;
};

}  // namespace verbcast::detail
