// A Team's state, behind its handle.
#pragma once

#include <optional>

#include "stream/driver.hpp"
#include "stream/group_sink.hpp"
#include "team/team_protocol.hpp"

namespace verbcast::detail {

class TeamDriver final : public Driver, private TeamSink {
 public:
  /// Starts the join.
  TeamDriver(Seat seat, const Group& group, const EndpointOptions& options);
  TeamDriver(const TeamDriver&) = delete;
  TeamDriver& operator=(const TeamDriver&) = delete;
  ~TeamDriver() override;

  using Driver::packet_size;
  /// Once joined. Nothing below may be called before this.
  void begin(const TeamTerms& terms);
  /// Works on the proof for up to `timeout`, and returns TeamProtocol::doubt().
  std::string prove(Duration timeout);

  [[nodiscard]] Seat seat() const noexcept { return seat_; }
  Ticket start(Collective collective);
  bool wait(Ticket ticket, Duration timeout);
  bool flush(Duration timeout);

  /// For a team that carries mail. `send` may be null.
  void post(Mailbox::Send* send, std::span<Mailbox::Receive> receives);
  bool wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives,
            Duration timeout);

  /// What `getter` gives of the protocol; in a forked child, nothing.
  template <typename Result>
  Result get(Result (TeamProtocol::*getter)() const noexcept) {
    Turn turn(*this);
    turn.keep_brief();
    return turn.locked() ? ((*protocol_).*getter)() : Result{};
  }

 private:
  void on_joined() override {}
  void on_rejoined() override;
  [[nodiscard]] std::vector<JsonObject> report() override;
  void on_failed(const Error& error) override {
    if (protocol_) protocol_->abort(error);
  }
  // Unicast may still serve.
  void on_group_lost(const Error& /*error*/) override {}
  void handle(const Datagram& datagram) override;
  void transmit() override;
  [[nodiscard]] Time deadline() override { return protocol_ ? protocol_->deadline() : never; }
  [[nodiscard]] Time restful_until() override {
    return protocol_ ? protocol_->restful_until() : Time{};
  }
  [[nodiscard]] bool has_work() override {
    return protocol_->error() || protocol_->completed() > seen_;
  }

  std::size_t send(std::span<const Message> packets) override { return group_.send(packets); }
  std::size_t queued() override { return group_.queued(); }
  bool unicast(const Peer& peer, std::span<const Message> packets) override;

  /// Throws the error of the driver or of the team. A team that has failed is still pumped, since
  /// the other ranks must be told.
  void check(const Turn& turn) const;
  template <typename Done>
  bool wait_until(Duration timeout, Done done);

  Seat seat_;
  std::unique_ptr<TeamProtocol> protocol_;
  GroupSink group_{open_endpoint(), member()};  // It goes before the window that it has registered.
  std::uint64_t seen_ = 1;    // The program knows that the tickets below this are complete.
  std::uint64_t agreed_ = 1;  // flush() has waited for the others to start those below this.
};

}  // namespace verbcast::detail
