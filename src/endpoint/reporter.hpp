// The socket on which an endpoint tells `verbcast stat` what it is doing. It costs nothing until
// somebody asks, and it leaves no file behind. docs/wire-formats.md has the exchange.
#pragma once

#include <list>
#include <string>

#include "base/json_object.hpp"
#include "base/poller.hpp"

namespace verbcast::detail {

class Reporter {
 public:
  /// Has `chores` watch fd(). Throws Error.
  explicit Reporter(Poller& chores);

  /// Counts the process's endpoints, from 1.
  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
  /// Readable when progress() has work.
  [[nodiscard]] int fd() const noexcept { return poller_.fd(); }
  void progress();

  [[nodiscard]] bool is_asked() const noexcept { return asked_; }
  void answer(const JsonObject& report);

  /// A stream has its own lock, which comes before its endpoint's. So it gives the answers.
  void delegate(bool delegated) noexcept { delegated_ = delegated; }
  [[nodiscard]] bool is_delegated() const noexcept { return delegated_; }

 private:
  struct Asker {
    Fd socket;
    std::string unsent{};  ///< Empty until it is answered.
  };

  void accept_one();
  void write();

  std::uint64_t number_;
  Poller poller_;
  Fd listener_;
  std::list<Asker> askers_;
  bool asked_ = false;
  bool delegated_ = false;
};

}  // namespace verbcast::detail
