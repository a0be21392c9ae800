#pragma once

#include <optional>

#include "base/json_object.hpp"
#include "base/poller.hpp"
#include "endpoint/inbox.hpp"
#include "endpoint/reporter.hpp"
#include "endpoint/roster.hpp"
#include "endpoint/settings.hpp"
#include "endpoint/transmitter.hpp"

namespace verbcast::detail {

/// All that ends when an endpoint is closed. Handles may keep the Core itself for longer.
struct Parts final : private Uplink::User {
  explicit Parts(const Settings& settings);

  void do_chores();
  /// During an outage: looks at once whether it is over.
  void hurry() { fabric.tend(*this, true); }
  /// Returns the program's descriptor. Throws Error.
  int open_outlet();
  [[nodiscard]] Counters counters();
  /// For `verbcast stat`.
  [[nodiscard]] JsonObject report();

  /// The program's one descriptor, once it has asked for it.
  struct Outlet {
    Poller poller;
    Flag work_waiting;  ///< For the work that no other descriptor shows.
    bool unread_datagrams = false;
    bool sends_armed = false;
  };

  Poller chores;  ///< Readable when do_chores() has work.
  Uplink fabric;
  EventQueue events;
  Transmitter transmitter;
  Roster roster;
  Inbox inbox;
  Reporter reporter;
  std::optional<Outlet> outlet;
  std::uint64_t last_id = 0;

 private:
  void on_outage(const Error& cause) override;
  void on_closing() override;
  void on_restored(bool reopened) override;
  void watch_fabric(Outlet& by);
};

}  // namespace verbcast::detail
