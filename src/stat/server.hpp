// The socket on which an endpoint answers `verbcast stat`. It costs nothing until a client
// connects. docs/wire-formats.md has the exchange.
#pragma once

#include <list>
#include <string>

#include "runtime/poller.hpp"
#include "stat/snapshot.hpp"

namespace verbcast::detail {

class StatServer {
 public:
  /// Has `housekeeping` watch fd(). Throws Error.
  explicit StatServer(Poller& housekeeping);

  /// Readable when progress() has work.
  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }
  /// Accepts clients, and sends what is left of earlier answers.
  void progress();

  /// Whether a client waits for answer().
  [[nodiscard]] bool has_request() const noexcept { return has_request_; }
  void answer(const EndpointSnapshot& snapshot);

 private:
  struct Client {
    Fd socket;
    std::string unsent{};  ///< Empty until the client is answered.
  };

  void accept_one();
  void write();

  std::uint64_t number_;  // Counts the endpoints of the process, from 1.
  Poller poller_;
  Fd listener_;
  std::list<Client> clients_;
  bool has_request_ = false;
};

}  // namespace verbcast::detail
