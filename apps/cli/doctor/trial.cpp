#include "trial.hpp"

#include <fmt/core.h>

#include "../console.hpp"
#include "../stop.hpp"

namespace cli::doctor {
namespace {

using namespace std::chrono_literals;
using verbcast::Status;

/// Repeats `attempt`, which waits a little itself, until it succeeds or the time is up.
bool keep_trying(std::chrono::milliseconds patience, auto attempt) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!attempt()) {
    if (stop::requested()) throw CutShort("before the checks were done");
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

Cure clear_the_way(const Subject& subject) {
  if (subject.uses_ip_stack()) {
    return {
        fmt::format("Let UDP port {} and IGMP through this host's firewall, both ways; `nft "
                    "list ruleset` shows its rules.",
                    subject.udp_port)};
  }
  if (subject.port() == nullptr) return {"Make room in /dev/shm."};
  if (subject.on_infiniband())
    return {"Check the subnet manager's log, and that this port is in the partition."};
  return {"Check that the driver loops multicast back, and look in `dmesg` for its complaints."};
}

Cure cure_of_join(Status status, const Subject& subject) {
  if (status == Status::range_full) return {"Give another or a wider --range."};
  if (status == Status::no_resources && subject.port() != nullptr) {
    return {
        "Raise `ulimit -l`, or end some of the processes whose queue pairs and groups fill "
        "the device; `rdma resource show qp` lists them."};
  }
  if (status == Status::no_resources && subject.fabric == verbcast::FabricKind::udp) {
    return {
        "Raise whichever is short: `ulimit -n`, net.ipv4.igmp_max_memberships or "
        "net.core.optmem_max."};
  }
  if (status == Status::network_down || status == Status::unsupported)
    return {"Choose an interface, a --fabric and a --range that suit one another."};
  return clear_the_way(subject);
}

struct Echo {
  bool heard = false;
  std::string refusal{};  // Of the last send, if it was not taken.
};

Echo await_echo(verbcast::Endpoint& endpoint, verbcast::Membership& member, std::size_t size) {
  const std::string payload(size, 'd');
  Echo echo;
  // Sent again and again, since switches learn of a member some time after its join.
  keep_trying(2s, [&] {
    const verbcast::SendResult result = member.send(verbcast::as_bytes(payload));
    echo.refusal = result ? "" : result.message();
    endpoint.receive(
        [&](const verbcast::Datagram& datagram) {
          echo.heard |= verbcast::as_text(datagram.payload) == payload;
        },
        100ms);
    return echo.heard;
  });
  return echo;
}

}  // namespace

Finding Trial::join() try {
  verbcast::Endpoint& endpoint = endpoint_.emplace(subject_.options);
  member_ = endpoint.join(verbcast::Group::any(), {.loopback = true});
  keep_trying(10s + subject_.options.claim_time, [&] {
    endpoint.next_event(50ms);
    return member_.state() != verbcast::Membership::State::joining;
  });
  member_.wait({});  // Throws the cause, unless it has joined.
  return Finding::ok("joined " + member_.group().to_string());
} catch (const verbcast::Error& error) {
  if (error.status() == Status::invalid_argument) throw;  // Wrong usage is not the host's fault.
  return Finding::failed(error.what(), cure_of_join(error.status(), subject_));
}

Finding Trial::send() {
  if (!endpoint_) return Finding::skipped("nothing is joined");
  const std::size_t largest = member_.max_payload();
  if (const Echo echo = await_echo(*endpoint_, member_, 1); !echo.heard) {
    return Finding::failed(echo.refusal.empty() ? "datagrams are sent, but do not come back"
                                                : "cannot send: " + echo.refusal,
                           clear_the_way(subject_));
  }
  if (!await_echo(*endpoint_, member_, largest).heard) {
    return Finding::failed(
        fmt::format("small datagrams come back, but not those of {} bytes", largest),
        {"Lower the MTU to what the path carries, or add `,payload=BYTES` to your groups."});
  }
  return Finding::ok(fmt::format("datagrams of up to {} bytes come back to this host", largest));
}

}  // namespace cli::doctor
