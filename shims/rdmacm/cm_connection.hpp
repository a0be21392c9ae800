// Listening and connecting. In the UDP port space that only tells the active side the other's queue
// pair, as InfiniBand's SIDR does. All is under the Manager's lock.
#pragma once

#include "cm_id.hpp"

namespace standin {

/// One id's side of a PeerLink.
class Connection final : public Served, public std::enable_shared_from_this<Connection> {
 public:
  /// The passive side has no id until the request has come. The active side has it ready.
  Connection(std::shared_ptr<PeerLink> to_peer, Id* id, std::optional<LinkFrame> request);
  void start() { watch_.emplace(link->fd(), weak_from_this()); }
  /// Its id is going, or has rejected the request.
  void end() noexcept;
  [[nodiscard]] bool has_ended() const noexcept { return stage_ == Stage::ended; }
  /// Fails unless a request waits for its answer.
  void answer(const LinkFrame& frame);

  const std::shared_ptr<PeerLink> link;

 private:
  enum class Stage : std::uint8_t { greeted, asked, accepted, asking, established, ended };

  Again serve() override;
  /// False if the frame has no place here.
  bool handle(LinkFrame frame);
  bool on_request(const LinkFrame& frame);
  void on_accept(const LinkFrame& frame);
  void on_end();
  void report(rdma_cm_event_type type, int status, const LinkFrame& frame, Id* listening = nullptr);

  Id* id_;
  std::optional<LinkFrame> request_;  // Until the listener's greeting.
  Stage stage_;
  std::optional<Watch> watch_;
};

/// The TCP port that stands for one port number in both port spaces.
class Listener final : public Served {
 public:
  static std::shared_ptr<Listener> share(const SocketAddress& address);
  explicit Listener(const SocketAddress& address) : socket_(listen_on(address)) {}

 private:
  Again serve() override;

  Descriptor socket_;
  std::optional<Watch> watch_;
  std::list<std::shared_ptr<Connection>> greeted_;  // They may have no id yet to keep them.
};

}  // namespace standin
