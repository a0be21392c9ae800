// One multicast group, which all communicators share that have the same leaders.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "host.hpp"
#include "report.hpp"
#include "team/team_driver.hpp"

namespace pmpi {

using verbcast::detail::Mailbox;

/// Any thread may use it. Failures throw verbcast::Error.
class Channel {
 public:
  /// Collective over `leaders`, of which this process is number `own`. All throw the same Error.
  /// `meanwhile` is as in FormationExtras.
  Channel(std::span<const int> leaders, std::size_t own, Messenger messenger,
          const std::function<void()>& meanwhile);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { verbcast::detail::dispose(team_); }

  verbcast::detail::AllgatherLimits allgather_limits();
  void post(Mailbox::Send* send, std::span<Mailbox::Receive> receives);
  /// Keeps the host MPI going meanwhile.
  void wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives);

  /// Before this process sends what the host MPI would need `host_time` for: Way::multicast, or why
  /// that is to be given up. With no time, it is given up only if it has stopped.
  Way judge(std::size_t bytes, std::optional<Seconds> host_time);
  /// Another leader has given it up.
  void give_up(Way why);

 private:
  Handle own_comm_;
  std::mutex mutex_;
  std::unique_ptr<verbcast::detail::TeamDriver> team_;
  Way way_ = Way::multicast;
  Seconds credit_{};  // By how much the host MPI would have been slower, lately.
  Seconds charged_{};
};

}  // namespace pmpi
