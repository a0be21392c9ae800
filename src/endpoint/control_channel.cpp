#include "endpoint/control_channel.hpp"

#include <array>
#include <tuple>

#include "base/network_namespace.hpp"
#include "base/random.hpp"
#include "base/reserved.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

// The source address is a part of it, so that a channel never depends on an address that none of
// its endpoints uses.
using ChannelKey = std::tuple<ino_t, unsigned, IpAddress, FabricKind, std::uint16_t, std::uint8_t>;

struct Channels {
  std::mutex mutex;
  std::map<ChannelKey, std::weak_ptr<ControlChannel>> open;
};

ChannelKey key_of(const FabricConfig& config) {
  return {network_namespace(), config.interface.index, require_source(config, true),
          config.kind,         config.udp_port,        config.hop_limit};
}

FabricConfig control_config(FabricConfig config) {
  config.send_depth = 16;
  config.receive_depth = 128;
  config.retainable = 0;
  config.data_path = true;
  return config;
}

}  // namespace

std::shared_ptr<ControlChannel> ControlChannel::share(const FabricConfig& config,
                                                      Progress progress) {
  auto& channels = per_process<Channels>();
  const std::scoped_lock lock(channels.mutex);
  std::erase_if(channels.open, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<ControlChannel>& known = channels.open[key_of(config)];
  std::shared_ptr<ControlChannel> channel = known.lock();
  if (!channel) known = channel = std::make_shared<ControlChannel>(config);
  if (progress == Progress::automatic && !channel->service_) {
    channel->service_.emplace(channel->fds(), [self = channel.get()] {
      self->run();
      return true;
    });
  }
  return channel;
}

ControlChannel::ControlChannel(const FabricConfig& config)
    : fabric_(open_fabric(control_config(config))), protocol_(random_value<std::uint64_t>()) {}

template <typename Start>
ClaimToken ControlChannel::start(Mailbox& mailbox, Start start_protocol) {
  const std::scoped_lock lock(mutex_);
  if (!link_) link_ = fabric_->join(Group(IpAddress::from_ipv4(control_group)), Role::full);
  // A probe that is still unread may be the very one that won this address for a peer. To answer it
  // would look like a conflict.
  read_packets(Clock::now());
  const ClaimToken token = start_protocol();
  clients_[token] = {&mailbox};
  pump();
  return token;
}

ClaimToken ControlChannel::claim(const Prefix& range, Duration claim_time, Mailbox& mailbox) {
  return start(mailbox, [&] { return protocol_.claim(range, claim_time, Clock::now()); });
}

ClaimToken ControlChannel::hold(std::uint32_t address, Mailbox& mailbox) {
  return start(mailbox, [&] { return protocol_.hold(address); });
}

void ControlChannel::release(ClaimToken token) noexcept {
  const std::scoped_lock lock(mutex_);
  protocol_.release(token);
  clients_.erase(token);
}

std::vector<ClaimNotice> ControlChannel::collect(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  mailbox.flag_.set(false);
  return std::exchange(mailbox.notices_, {});
}

std::vector<int> ControlChannel::fds() const {
  return {fabric_->receive_fd(), fabric_->progress_fd(), timer_.fd()};
}

void ControlChannel::run() {
  const std::scoped_lock lock(mutex_);
  pump();
}

std::uint64_t ControlChannel::dropped() const {
  const std::scoped_lock lock(mutex_);
  return dropped_ + fabric_->counters().dropped_malformed;
}

void ControlChannel::pump() {
  std::vector<Link*> changed;
  fabric_->progress(changed);
  if (const std::optional<Error> error = link_ ? link_->error() : std::nullopt) {
    link_.reset();  // The next claim or hold tries again.
    fail_waiting(*error);
  }
  // Whatever has come by now is read before any claim is granted as of now.
  const Time now = Clock::now();
  const bool unread = !read_packets(now);
  if (!link_ || !link_->info()) {
    timer_.set(unread ? now : never);
    return;
  }

  write_packets();
  discount_unsent();
  if (outbox_.empty()) {
    const ClaimProtocol::Output output = protocol_.poll(now);
    for (auto& packet : write_claims(output.records)) outbox_.push_back(std::move(packet));
    write_packets();
    for (const ClaimOutcome& outcome : output.outcomes) notify({outcome});
  }
  const Time next = outbox_.empty() ? protocol_.deadline() : now + 1ms;
  timer_.set(unread ? now : next);
}

bool ControlChannel::is_from_another(const Packet& packet) const noexcept {
  if (!link_) return false;
  const auto& joined = link_->info();
  return joined && packet.source != joined->source;
}

// Returns whether it read all. The bound keeps a flood from holding the lock.
bool ControlChannel::read_packets(Time now) {
  constexpr int max_batches = 64;
  std::array<Packet, 32> packets;
  std::vector<ClaimRecord> records;
  for (int batch = 0; batch < max_batches; ++batch) {
    const std::size_t count = fabric_->receive(packets);
    if (count == 0 && fabric_->arm_receive()) return true;
    for (const Packet& packet : std::span(packets).first(count)) {
      if (!is_from_another(packet)) continue;
      if (!read_claims(packet.payload, records)) ++dropped_;
      protocol_.handle(records, now);
    }
  }
  return false;
}

void ControlChannel::write_packets() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const Message message{.payload = outbox_.front()};
    const SendResult result = link_->send({&message, 1}, nullptr);
    if (result.status == Status::queue_full) return;
    has_sent_ = true;
    // A probe that never left must not pass for one that nobody answered.
    if (!result) fail_waiting(Error(result.status, result.message()));
  }
}

// A send may succeed and its packet still be dropped on the way out of this host.
void ControlChannel::discount_unsent() {
  constexpr unsigned most_in_a_row = 50;
  if (!std::exchange(has_sent_, false) && fabric_->completed_mark() == unsent_checked_at_) return;
  unsent_checked_at_ = fabric_->completed_mark();
  const std::uint64_t unsent = fabric_->counters().dropped_unsent;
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
