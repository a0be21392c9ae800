#include "control/channel.hpp"

#include <unistd.h>

#include <array>
#include <tuple>

#include "base/network_namespace.hpp"
#include "base/random.hpp"
#include "base/reserved.hpp"
#include "runtime/log.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// Endpoints with equal keys share a channel. The key has the interface's name as the user gave it,
// and not its index, which may change in an outage.
using ChannelKey =
    std::tuple<ino_t, std::string, PKey, IpAddress, FabricKind, std::uint16_t, std::uint8_t>;

struct Channels {
  std::mutex mutex;
  std::map<ChannelKey, std::weak_ptr<ControlChannel>> open;
};

ChannelKey key_of(const FabricConfig& config, bool ipv4) {
  const Interface& interface = config.interface;
  return {network_namespace(),
          config.given_name,
          interface.rdma ? interface.rdma->pkey : default_pkey,
          config.on_ip_network() ? require_source(config, ipv4) : IpAddress{},
          config.kind,
          config.udp_port,
          config.hop_limit};
}

Pong this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.pid = static_cast<std::uint32_t>(getpid()),
          .host = host.data(),
          .program = program_invocation_short_name};
}

FabricConfig control_config(FabricConfig config) {
  config.send_depth = config.kind == FabricKind::shm ? 16 : 64;
  config.receive_depth = 128;
  config.retainable = 0;
  config.unicast_port = 0;
  config.unicast_hop_limit = config.hop_limit;
  config.data_path = true;
  config.own_protocol = true;
  return config;
}

}  // namespace

// The loopback interface carries all its groups over IPv4.
IpAddress control_group_for(const FabricConfig& config, const Group& group) noexcept {
  const bool ipv4 =
      config.on_ip_network() && (group.address().is_ipv4() || config.interface.loopback);
  return ipv4 ? IpAddress::from_ipv4(control_group) : ipv6_twin(control_group);
}

std::shared_ptr<ControlChannel> ControlChannel::share(const FabricConfig& config, bool ipv4,
                                                      Progress progress) {
  auto& channels = per_process<Channels>();
  const std::scoped_lock lock(channels.mutex);
  std::erase_if(channels.open, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<ControlChannel>& known = channels.open[key_of(config, ipv4)];
  std::shared_ptr<ControlChannel> channel = known.lock();
  if (!channel) known = channel = std::make_shared<ControlChannel>(config, ipv4);
  if (progress == Progress::automatic && !channel->service_) {
    channel->service_.emplace(std::vector{channel->fd()}, [self = channel.get()] {
      self->run();
      return true;
    });
  }
  return channel;
}

ControlChannel::ControlChannel(const FabricConfig& config, bool ipv4)
    : uplink_(control_config(config), work_),
      group_(ipv4 ? IpAddress::from_ipv4(control_group) : ipv6_twin(control_group)),
      protocol_(random_value<std::uint64_t>()),
      responder_(this_process()) {
  work_.watch(timer_.fd());
  work_.watch(uplink_.fabric().receive_fd());
}

template <typename Start>
ClaimToken ControlChannel::start(ControlMailbox& mailbox, Start start_protocol) {
  const std::scoped_lock lock(mutex_);
  uplink_.poll_link(*this);  // The first call may begin an outage, and the second end it.
  uplink_.poll_link(*this, true);
  if (const auto& outage = uplink_.outage()) throw Error(*outage);
  if (!join_) join(Clock::now());
  // A probe that is still unread may be the very one that won this address for a peer. To answer it
  // would look like a conflict.
  read_packets(Clock::now());
  const ClaimToken token = start_protocol();
  clients_[token] = {&mailbox};
  pump();
  return token;
}

ClaimToken ControlChannel::claim(const Prefix& range, Duration claim_time,
                                 ControlMailbox& mailbox) {
  return start(mailbox, [&] { return protocol_.claim(range, claim_time, Clock::now()); });
}

ClaimToken ControlChannel::hold(std::uint32_t address, ControlMailbox& mailbox) {
  return start(mailbox, [&] { return protocol_.hold(address); });
}

void ControlChannel::release(ClaimToken token) noexcept {
  const std::scoped_lock lock(mutex_);
  protocol_.release(token);
  clients_.erase(token);
}

std::vector<ClaimNotice> ControlChannel::collect(ControlMailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  mailbox.flag_.set(false);
  return std::exchange(mailbox.notices_, {});
}

void ControlChannel::show(const void* key, const Presence& presence) {
  const std::scoped_lock lock(mutex_);
  responder_.show(key, presence);
  if (!join_) pump();
}

void ControlChannel::withdraw(const Gid& mgid, const void* key) noexcept {
  const std::scoped_lock lock(mutex_);
  responder_.withdraw(mgid, key);
}

void ControlChannel::run() {
  const std::scoped_lock lock(mutex_);
  pump();
}

std::uint64_t ControlChannel::dropped() const {
  const std::scoped_lock lock(mutex_);
  return dropped_ + uplink_.counters().dropped_malformed;
}

void ControlChannel::on_outage(const Error& cause) {
  outbox_.clear();
  fail_waiting(cause);
}

void ControlChannel::on_closing() {
  leave();
  work_.forget(uplink_.fabric().receive_fd());
}

void ControlChannel::on_restored(bool /*reopened*/) {
  rejoins_.reset();
  unsent_ = uplink_.counters().dropped_unsent;
  work_.watch(uplink_.fabric().receive_fd());
}

void ControlChannel::join(Time now) try {
  join_ = uplink_.fabric().join(group_, Role::full);
} catch (const Error& cause) {
  if (!join_unattached(cause, now)) throw;
}

bool ControlChannel::join_unattached(const Error& cause, Time now) try {
  if (cause.status() != Status::no_resources || uplink_.config().kind != FabricKind::verbs ||
      unattached_)
    return false;
  join_ = uplink_.fabric().join(group_, Role::send_only);
  unattached_.emplace(cause, RelayClient(now));
  log_line(LogLevel::info, "other processes of this host relay the control group: {}",
           cause.what());
  return true;
} catch (const Error&) {
  return false;
}

void ControlChannel::leave() noexcept {
  join_.reset();
  unattached_.reset();
}

void ControlChannel::keep_joined(Time now) {
  std::vector<GroupJoin*> changed;
  uplink_.fabric().progress(changed);
  uplink_.poll_link(*this);
  // An address that goes undefended may be given away. A ping can wait.
  const Duration longest = clients_.empty() ? 4s : 250ms;
  std::optional<Error> error = join_ ? join_->error() : std::nullopt;
  if (unattached_ && unattached_->relays.is_hopeless(now)) {
    error = make_error(Status::no_resources, "{}, and no other process of this host relays for us",
                       unattached_->cause.what());
  }
  if (error && !join_unattached(*error, now)) {
    leave();
    fail_waiting(*error);
    rejoins_.plan(now, longest);
  }
  if (unattached_ && unattached_->relays.has_lost_all()) leave();
  if (join_ && join_->info() && (!unattached_ || unattached_->relays.hears())) rejoins_.reset();
  const bool due = rejoins_.due() == never || rejoins_.take(now);
  if (!due || join_ || uplink_.outage() || (clients_.empty() && responder_.empty())) return;
  try {
    join(now);
  } catch (const Error&) {
    rejoins_.plan(now, longest);
  }
}

void ControlChannel::pump() {
  keep_joined(Clock::now());
  // Whatever has come by now is read before any claim is granted as of now.
  const Time now = Clock::now();
  const bool unread = !read_packets(now);
  if (!join_ || !join_->info() || uplink_.outage()) {
    timer_.set(unread ? now : rejoins_.due());
    return;
  }

  if (unattached_) unattached_->relays.poll(now, outbox_);
  write_packets();
  discount_unsent();
  const bool hears = !unattached_ || unattached_->relays.hears();
  if (outbox_.empty() && hears) {
    const ClaimProtocol::Output output = protocol_.poll(now);
    for (auto& packet : write_claims(output.records))
      outbox_.push_back({.bytes = std::move(packet)});
    write_packets();
    for (const ClaimOutcome& outcome : output.outcomes) notify({outcome});
  }
  Time next = hears ? protocol_.deadline() : never;
  if (unattached_) next = std::min(next, unattached_->relays.deadline());
  if (unattached_ && unattached_->relays.has_lost_all()) next = now;
  if (!outbox_.empty()) next = now + 1ms;
  timer_.set(unread ? now : next);
}

// Returns whether the queue is empty. The bound keeps a flood from holding the lock.
bool ControlChannel::read_packets(Time now) {
  constexpr int max_batches = 64;
  std::array<Packet, 32> packets;
  for (int batch = 0; batch < max_batches; ++batch) {
    const std::size_t count = uplink_.fabric().receive(packets);
    if (count == 0 && uplink_.fabric().arm_receive()) return true;
    const auto joined = join_ ? join_->info() : std::nullopt;
    for (const Packet& packet : std::span(packets).first(count)) {
      if (!joined || packet.source == joined->source) continue;
      if (!unattached_) {
        relay_server_.handle(packet.payload, packet.source, joined->source.gid, now, outbox_);
        handle(packet.payload, packet.source, now);
      } else if (const auto heard =
                     unattached_->relays.handle(packet.payload, packet.source, now, outbox_)) {
        handle(heard->packet, heard->source, now);
      }
    }
  }
  return false;
}

void ControlChannel::handle(Bytes packet, const Peer& source, Time now) {
  if (const auto ping = read_ping(packet)) answer(*ping, source, now);
  if (!read_claims(packet, records_)) ++dropped_;
  protocol_.handle(records_, now);
}

// An answer that cannot be sent is not retried: the pinger sees it as loss.
void ControlChannel::answer(const Ping& ping, const Peer& pinger, Time now) {
  for (const auto& packet : responder_.answer(ping, now)) {
    const Message message{.payload = packet};
    if (uplink_.fabric().send_to(pinger, {&message, 1}).status == Status::unsupported)
      join_->send({&message, 1}, nullptr);
  }
}

void ControlChannel::write_packets() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const auto& [to, bytes] = outbox_.front();
    const Message message{.payload = bytes};
    const SendResult result =
        to ? uplink_.fabric().send_to(*to, {&message, 1}) : join_->send({&message, 1}, nullptr);
    if (result.status == Status::queue_full) return;
    if (to) continue;
    has_sent_ = true;
    if (const auto& joined = join_->info(); joined && !unattached_)
      relay_server_.pass_on(bytes, joined->source, Clock::now(), outbox_);
    // A probe that never left must not pass for one that nobody answered.
    if (!result) fail_waiting(Error(result.status, result.message()));
  }
}

// A send may succeed and its packet still be dropped on the way out of this host.
void ControlChannel::discount_unsent() {
  constexpr unsigned most_in_a_row = 50;  // Far more than loss by chance would give.
  if (!std::exchange(has_sent_, false) && uplink_.fabric().completed_mark() == unsent_checked_at_)
    return;
  unsent_checked_at_ = uplink_.fabric().completed_mark();
  const std::uint64_t unsent = uplink_.counters().dropped_unsent;
  if (std::exchange(unsent_, unsent) == unsent) {
    unsent_in_a_row_ = 0;
  } else if (++unsent_in_a_row_ < most_in_a_row) {
    protocol_.discount_probe();
  } else {
    unsent_in_a_row_ = 0;
    fail_waiting(
        Error(Status::network_down, "its packets are dropped before they leave this host"));
  }
}

void ControlChannel::notify(const ClaimNotice& notice) {
  const auto client = clients_.find(notice.outcome.token);
  if (client == clients_.end()) return;
  if (!notice.error && notice.outcome.kind == ClaimOutcome::Kind::granted)
    log_line(LogLevel::debug, "defending {}", IpAddress::from_ipv4(notice.outcome.address));
  client->second.waiting = false;
  client->second.mailbox->notices_.push_back(notice);
  client->second.mailbox->flag_.set(true);
}

void ControlChannel::fail_waiting(const Error& cause) {
  const Error error = make_error(
      cause.status(),
      "cannot use the control group, on which each process claims and defends IPv4 groups: {}",
      cause.what());
  for (const auto& [token, client] : clients_) {
    if (!client.waiting) continue;
    protocol_.release(token);
    notify({{.token = token}, error});
  }
}

}  // namespace verbcast::detail
