#include <verbcast/ping.hpp>

#include <deque>

#include "base/random.hpp"
#include "endpoint/access.hpp"
#include "endpoint/core.hpp"

namespace verbcast {
namespace detail {
namespace {

Endpoint open_for_pings(const Group& group, EndpointOptions options) {
  if (!group.address().is_multicast())
    throw make_error(Status::invalid_argument, "a ping needs a group's address, and '{}' has none",
                     group.to_string());
  // All members answer at once. A stock kernel's socket holds 100 to 500 answers.
  constexpr std::uint32_t room_for_a_crowd = 1024;
  constexpr std::uint32_t sockets_for_a_crowd = 32;
  options.qkey.reset();
  options.loopback = options.answer_pings = false;
  options.receive_depth = std::max(options.receive_depth, room_for_a_crowd);
  Settings settings = settle(options);
  settings.pinger = settings.fabric.own_protocol = true;
  settings.fabric.extra_unicast_sockets = sockets_for_a_crowd - 1;
  return Access::make_endpoint(std::make_shared<Core>(std::move(settings)));
}

}  // namespace

struct PingerState {
  PingerState(const Group& group, const EndpointOptions& options)
      : endpoint(open_for_pings(group, options)) {
    Core* const core = Access::core(endpoint);
    mgid = Call(core).require_open().fabric().mgid_of(group);
    // Every member can answer a device by unicast, so it takes no place on the group.
    control = endpoint.join(
        Group(control_group_for(core->settings().fabric, group)).with_pkey(group.pkey()),
        {.role = endpoint.fabric() == FabricKind::verbs ? Role::send_only : Role::full});
  }

  void take(const Datagram& datagram, Time now) {
    const std::optional<Pong> pong = read_pong(datagram.payload);
    const std::uint64_t sequence = pong ? pong->token - first_token : 0;
    if (!pong || sequence == 0 || sequence > sent || sent - sequence >= sent_at.size()) return;
    const auto& [group, source, role, qkey, max_payload] = pong->presence;
    answers.push_back({sequence, now - sent_at.at(sequence % sent_at.size()), source, role, qkey,
                       pong->pid, pong->host, pong->program, max_payload});
  }

  Endpoint endpoint;
  Membership control;
  Gid mgid;
  std::uint64_t first_token = random_value<std::uint64_t>();
  std::uint64_t sent = 0;
  std::array<Time, 1024> sent_at{};
  std::deque<PingAnswer> answers;
};

}  // namespace detail

Pinger::Pinger(const Group& group, const EndpointOptions& options)
    : state_(std::make_unique<detail::PingerState>(group, options)) {}
Pinger::Pinger(Pinger&& other) noexcept = default;
Pinger& Pinger::operator=(Pinger&& other) noexcept = default;
Pinger::~Pinger() = default;

void Pinger::wait_ready(std::chrono::nanoseconds timeout) { state_->control.wait(timeout); }

std::uint64_t Pinger::send(std::size_t count) {
  detail::require_within<std::size_t>("the pings in a batch", count, 1, 64);
  std::vector<std::vector<std::byte>> packets;
  std::vector<Message> batch;
  std::uint64_t sequence = state_->sent;
  while (batch.size() < count) {
    packets.push_back(detail::write_ping({state_->first_token + ++sequence, state_->mgid}));
    batch.push_back({.payload = packets.back()});
    state_->sent_at.at(sequence % state_->sent_at.size()) = detail::Clock::now();
  }
  if (const SendResult result = state_->control.send(batch); !result) {
    const std::string reason = state_->control.reason();
    throw Error(result.status,
                "cannot send a ping: " + (reason.empty() ? result.message() : reason));
  }
  return state_->sent = sequence;
}

std::optional<PingAnswer> Pinger::next_answer(std::chrono::nanoseconds timeout) {
  const detail::Time deadline = detail::deadline_after(timeout);
  for (detail::Time now = detail::Clock::now(); state_->answers.empty();) {
    const auto batch = state_->endpoint.receive_batch(deadline - now);
    now = detail::Clock::now();
    for (const Datagram& datagram : batch) state_->take(datagram, now);
    if (state_->answers.empty() && (batch.empty() || now >= deadline)) return std::nullopt;
  }
  PingAnswer answer = std::move(state_->answers.front());
  state_->answers.pop_front();
  return answer;
}

}  // namespace verbcast
