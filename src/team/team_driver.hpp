// A Team's state, behind its handle.
#pragma once

#include "driver/driver.hpp"
#include "team/lifelines.hpp"
#include "team/team_protocol.hpp"

namespace verbcast::detail {

class TeamDriver {
 public:
  /// How the other ranks reach this one.
  struct Contact {
    Peer address{};
    Lifelines::Contact lifelines{};
    std::uint32_t ceiling_mbps = 0;  ///< As in LinkFacts.

    static constexpr void fields(auto& wire, auto& self) {
      wire(self.address.gid.bytes, self.address.qpn, self.address.lid, self.lifelines,
           self.ceiling_mbps);
    }
  };

  /// Starts the join to `group`, which need not be that of `options`.
  TeamDriver(RankInfo self, const Group& group, const TeamOptions& options);

  [[nodiscard]] Driver& driver() noexcept { return driver_; }
  [[nodiscard]] RankInfo self() const noexcept { return self_; }
  /// Once joined.
  Contact open_contact();
  /// After that. `contacts` has one for each rank. Nothing below may be called before this.
  void begin(const TeamTerms& terms, std::span<const Contact> contacts);
  /// Works on the probe for up to `timeout`.
  ProbeFailure probe(Duration timeout);

  Ticket start(Collective collective);
  bool wait(Ticket ticket, Duration timeout);
  bool flush(Duration timeout);
  std::string diagnosis() {
    return driver_.diagnosis([this] { return protocol_->diagnosis(); });
  }

  /// For a team that carries mail. `send` may be null.
  void post(Mailbox::Send* send, std::span<Mailbox::Receive> receives);
  bool wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives,
            Duration timeout);

  /// What `getter` gives of the protocol; in a forked child, nothing.
  template <typename Result>
  Result get(Result (TeamProtocol::*getter)() const noexcept) {
    Driver::UserCall call(driver_);
    call.skip_update();
    return call.locked() ? (protocol_->*getter)() : Result{};
  }

 private:
  /// Throws the error of the driver or of the team. A team that has failed is still run, since the
  /// other ranks must be told.
  void check(const Driver::UserCall& call) const;
  void transmit_now();
  template <typename Done>
  bool wait_until(Duration timeout, Done done);

  RankInfo self_;
  TeamProtocol* protocol_ = nullptr;  // The driver's.
  std::uint64_t seen_ = 1;            // The program knows that the tickets below this are complete.
  std::uint64_t agreed_ = 1;  // flush() has waited for the others to start those below this.
  Lifelines lifelines_;
  Driver driver_;
};

}  // namespace verbcast::detail
