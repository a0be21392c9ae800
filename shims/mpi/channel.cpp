#include "channel.hpp"

#include <sched.h>

#include "network.hpp"
#include "settings.hpp"
#include "team/formation.hpp"

namespace pmpi {
namespace {

using namespace std::chrono_literals;
using verbcast::detail::TeamProtocol;

/// The host MPI moves only while it is called, and another rank may need a message of ours before
/// it joins this collective. A test of a receive that never matches always moves it, where a probe
/// over UCX does so once in a hundred times.
class HostProgress {
 public:
  explicit HostProgress(Handle comm) {
    constexpr int unused_tag = 0;
    check_own(host().irecv(nullptr, 0, host().byte, rank_in(comm), unused_tag, comm, &request_));
  }
  HostProgress(const HostProgress&) = delete;
  HostProgress& operator=(const HostProgress&) = delete;
  ~HostProgress() {
    host().cancel(&request_);
    host().wait(&request_, &status_);
  }

  void step() {
    int complete = 0;
    check_own(host().test(&request_, &complete, &status_));
  }

 private:
  Handle request_ = 0;
  StatusRoom status_;
};

}  // namespace

Channel::Channel(std::span<const int> leaders, std::size_t own, Messenger messenger,
                 const std::function<void()>& meanwhile)
    : own_comm_(messenger.comm()) {
  const verbcast::Exchange exchange = [&](verbcast::Bytes mine, std::span<std::byte> all) {
    messenger.allgather(mine, all, leaders, own);
  };
  team_ = verbcast::detail::form_team(
      {own, leaders.size()}, exchange,
      {.endpoint = {.interface = choose_interface(own, leaders.size(), exchange)},
       .timeout = 1ms * settings().timeout_ms},
      {true, meanwhile});
}

verbcast::detail::AllgatherLimits Channel::allgather_limits() {
  const std::scoped_lock lock(mutex_);
  return team_->get(&TeamProtocol::allgather_limits);
}

void Channel::post(Mailbox::Send* send, std::span<Mailbox::Receive> receives) {
  const std::scoped_lock lock(mutex_);
  team_->post(send, receives);
}

// It spins as the host MPI would, for the sake of other messages. But while data flows it sleeps
// between packets, and leaves the core to the kernel that carries them.
void Channel::wait(const Mailbox::Send* send, std::span<const Mailbox::Receive> receives) {
  constexpr std::uint64_t more_than_a_heartbeat = 256;
  std::optional<HostProgress> host_progress;
  std::optional<std::uint64_t> bytes;
  Clock::time_point flowed{};
  Clock::time_point napped = Clock::now();
  while (true) {
    const Clock::time_point now = Clock::now();
    std::chrono::nanoseconds nap = now - flowed < 3ms ? 1ms : 0ms;
    // News of the link is read only after a sleep.
    if (now - napped > 100ms) nap = std::max<std::chrono::nanoseconds>(nap, 20us);
    if (nap > 0ns) napped = now;
    {
      const std::scoped_lock lock(mutex_);
      if (team_->wait(send, receives, nap)) return;
      const std::uint64_t total = team_->get(&TeamProtocol::traffic).bytes;
      if (total - bytes.value_or(total) > more_than_a_heartbeat) flowed = Clock::now();
      bytes = total;
    }
    if (!host_progress) host_progress.emplace(own_comm_);
    host_progress->step();
    if (nap == 0ns) sched_yield();
  }
}

Way Channel::judge(std::size_t bytes, std::optional<Seconds> host_time) {
  constexpr Seconds patience = 500ms;
  constexpr Seconds acknowledgement = 5ms;
  const std::scoped_lock lock(mutex_);
  const verbcast::detail::TeamTraffic traffic = team_->get(&TeamProtocol::traffic);
  credit_ -= traffic.sending_time - std::exchange(charged_, traffic.sending_time);
  if (way_ == Way::multicast && traffic.by_unicast) way_ = Way::multicast_stopped;
  if (!host_time) {
    credit_ = {};
    return way_;
  }
  if (way_ == Way::multicast && credit_ < -patience) way_ = Way::multicast_slowed;
  // Credit from the past must not hide the present, but a window of data may still be on its way.
  const double windows =
      static_cast<double>(traffic.window) / static_cast<double>(std::max<std::size_t>(bytes, 1));
  credit_ = std::min(credit_, windows * *host_time) + *host_time + acknowledgement;
  return way_;
}

void Channel::give_up(Way why) {
  const std::scoped_lock lock(mutex_);
  way_ = why;
}

}  // namespace pmpi
