// Runs the protocol on a real port, with the real clock and the host's ledger.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/poller.hpp"
#include "sa/port.hpp"
#include "sa/protocol.hpp"

namespace verbcast::detail::sa {

/// Observers are called only from progress() and wait(). Nothing is thread-safe.
class Agent {
 public:
  /// `poller` is readable whenever progress() has work. Throws Error.
  Agent(const RdmaPort& port, const SaOptions& options, Poller& poller);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  /// Leaves every group, without calling the observers, and lingers for the SA's answers.
  ~Agent();

  /// progress() or wake() must follow join() and leave(). join() throws Error, and then keeps
  /// nothing.
  void join(Join& join);
  void leave(Join& join);

  void forgo_lingering() noexcept { options_.linger = {}; }

  /// Makes the poller readable.
  void wake() noexcept { timer_.set(Time{}); }
  void progress();
  /// Makes progress until `done()`, or returns false at the timeout.
  bool wait(Duration timeout, const std::function<bool()>& done);
  [[nodiscard]] bool settled() const noexcept { return !protocol_ || protocol_->settled(); }

  [[nodiscard]] const RdmaPort& port() const noexcept { return port_.description(); }
  [[nodiscard]] Exchange& exchange() noexcept { return exchange_; }
  /// Made on first use, since listing needs no ledger. Throws Error.
  Protocol& protocol();

 private:
  void receive();
  [[nodiscard]] Time deadline() const noexcept;

  SaOptions options_;
  Poller& poller_;
  Port port_;
  Timer timer_;
  Exchange exchange_;
  std::unique_ptr<Ledger> ledger_;
  std::optional<Protocol> protocol_;
  std::uint64_t silences_ = 0;
  std::optional<Error> broken_;
};

}  // namespace verbcast::detail::sa
