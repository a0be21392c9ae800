// The TCP connection between two ids. It carries what the kernel's connection managers would tell
// each other, and the messages of a connected queue pair.
#pragma once

#include <mutex>
#include <string>

#include "addresses.hpp"
#include "boundary.hpp"

namespace standin {

struct LinkFrame {
  enum class Kind : std::uint8_t {
    greeting = 1,  ///< The listener speaks first, so that its peer can wait for input alone.
    request = 2,
    accept = 3,
    reject = 4,
    ready = 5,
    message = 6,
    message_with_immediate = 7,
  };

  Kind kind = Kind::greeting;
  std::uint32_t qpn = 0;
  /// Of a request: the port space. Of an accept: the Q_Key. Of a message: its immediate.
  std::uint32_t value = 0;
  std::string bytes{};  ///< Private data, or the message.
};

class PeerLink {
 public:
  explicit PeerLink(Descriptor connected);
  /// Starts to connect, and does not wait.
  PeerLink(const SocketAddress& source, const SocketAddress& destination);

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  [[nodiscard]] SocketAddress own_address() const;
  [[nodiscard]] SocketAddress peer_address() const;

  /// Thread-safe. It waits for room, and is false if the connection has ended.
  bool send(const LinkFrame& frame);
  /// The next frame that is whole, without waiting. One thread at a time.
  std::optional<LinkFrame> receive();
  /// Whether receive() has met the end, or what is no frame.
  [[nodiscard]] bool has_ended() const noexcept { return ended_; }
  /// What was sent still arrives.
  void end() noexcept { shutdown(fd(), SHUT_RDWR); }

 private:
  Descriptor socket_;
  std::mutex send_order_;
  std::string unread_;
  bool ended_ = false;
};

/// Bound and listening. A wildcard of IPv6 takes IPv4 too.
Descriptor listen_on(const SocketAddress& address);

}  // namespace standin
