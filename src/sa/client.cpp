// <verbcast/sa.hpp>.
#include <verbcast/sa.hpp>

#include "base/bounded_queue.hpp"
#include "runtime/log.hpp"
#include "sa/agent.hpp"
#include "sa/listing.hpp"

namespace verbcast {
namespace detail {

/// An SaClient's state. Memberships may keep it after the agent has gone.
struct SaClientState {
  void push(const Event& event) {
    events.push(event);
    has_events.set(true);
  }

  ForkStamp stamp;
  RdmaPort port;
  Poller poller;
  Flag has_events;
  BoundedQueue<Event> events;
  std::unique_ptr<sa::Agent> agent;
  std::shared_ptr<sa::Listing> listing;
  bool pruning = false;
  std::uint64_t last_id = 0;
};

struct SaMemberState {
  std::shared_ptr<SaClientState> client;
  std::uint64_t id = 0;
  sa::Join join;
};

}  // namespace detail

namespace {

bool is_open(const detail::SaClientState* client) noexcept {
  return client != nullptr && !client->stamp.inherited() && client->agent;
}

detail::sa::Agent& agent_of(const detail::SaClientState* client) {
  if (is_open(client)) return *client->agent;
  throw Error(Status::closed, "the client is closed, or was inherited through fork");
}

}  // namespace

SaMembership::SaMembership() noexcept = default;
SaMembership::SaMembership(SaMembership&& other) noexcept = default;

SaMembership& SaMembership::operator=(SaMembership&& other) noexcept {
  SaMembership previous(std::move(other));
  std::swap(state_, previous.state_);
  return *this;
}

SaMembership::~SaMembership() {
  leave();
  if (state_ && state_->client->stamp.inherited()) detail::abandon(std::move(state_));
}

std::uint64_t SaMembership::id() const noexcept { return state_ ? state_->id : 0; }
Group SaMembership::group() const noexcept { return state_ ? state_->join.group : Group{}; }
GroupRecord SaMembership::record() const noexcept {
  return state_ ? state_->join.record : GroupRecord{};
}

Membership::State SaMembership::state() const noexcept {
  return state_ && is_open(state_->client.get()) ? state_->join.state : Membership::State::left;
}

void SaMembership::wait(std::chrono::nanoseconds timeout) {
  detail::sa::Agent& agent = agent_of(state_ ? state_->client.get() : nullptr);
  const detail::sa::Join& join = state_->join;
  if (!agent.wait(timeout, [&] { return join.state != Membership::State::joining; })) {
    throw detail::make_error(Status::timed_out, "the join to {} is still pending",
                             join.group.to_string());
  }
  if (join.error) throw Error(*join.error);
  if (join.state == Membership::State::left) {
    throw detail::make_error(Status::not_joined, "{} was left", join.group.to_string());
  }
}

void SaMembership::leave() noexcept {
  if (state() == Membership::State::left) return;
  detail::SaClientState& client = *state_->client;
  state_->join.state = Membership::State::left;
  client.agent->leave(state_->join);
  client.push({.kind = EventKind::left, .id = state_->id, .group = state_->join.group});
  client.agent->progress();
}

SaClient::SaClient(const SaOptions& options) : state_(std::make_shared<detail::SaClientState>()) {
  using detail::require_within;
  detail::read_log_level();
  require_within<std::int64_t>("the timeout in ms", options.timeout.count(), 15, 600'000);
  require_within<std::int64_t>("the check interval in ms", options.check_interval.count(), 1,
                               86'400'000);
  require_within<std::int64_t>("the linger in ms", options.linger.count(), 0, 600'000);
  require_within<std::int64_t>("the window", options.window, 1, 1024);
  state_->poller.watch(state_->has_events.fd());
  state_->agent = std::make_unique<detail::sa::Agent>(detail::sa::find_port(options.interface),
                                                      options, state_->poller);
  state_->port = state_->agent->port();
}

SaClient::SaClient(SaClient&& other) noexcept = default;

SaClient& SaClient::operator=(SaClient&& other) noexcept {
  SaClient previous(std::move(other));
  std::swap(state_, previous.state_);
  return *this;
}

SaClient::~SaClient() {
  if (is_open(state_.get())) {
    state_->agent.reset();
  } else if (state_) {
    detail::abandon(std::move(state_));
  }
}

const RdmaPort& SaClient::port() const noexcept {
  static const RdmaPort none;
  return state_ ? state_->port : none;
}

int SaClient::fd() const noexcept { return state_ ? state_->poller.fd() : -1; }

SaMembership SaClient::join(const Group& group, const SaJoinOptions& options) {
  detail::sa::Agent& agent = agent_of(state_.get());
  auto member = std::make_unique<detail::SaMemberState>();
  member->client = state_;
  member->id = ++state_->last_id;
  member->join = {
      .group = group, .options = options, .observer = [&it = *member](EventKind kind) {
        const std::optional<Error>& error = it.join.error;
        it.client->push({kind, it.id, it.join.group, error ? error->status() : Status::ok,
                         error ? error->what() : ""});
      }};
  agent.join(member->join);
  SaMembership membership;
  membership.state_ = std::move(member);
  agent.progress();
  return membership;
}

std::optional<Event> SaClient::next_event(std::chrono::nanoseconds timeout) {
  if (!is_open(state_.get())) return std::nullopt;
  if (state_->events.empty()) state_->agent->wait(timeout, [&] { return !state_->events.empty(); });
  std::optional<Event> event = state_->events.pop();
  state_->has_events.set(!state_->events.empty());
  return event;
}

bool SaClient::flush(std::chrono::nanoseconds timeout) {
  detail::sa::Agent& agent = agent_of(state_.get());
  return agent.wait(timeout, [&] { return agent.settled(); });
}

std::optional<GroupTable> SaClient::list(std::chrono::nanoseconds timeout, std::uint64_t sm_key) {
  detail::sa::Agent& agent = agent_of(state_.get());
  std::shared_ptr<detail::sa::Listing>& pending = state_->listing;
  if (!pending || pending->sm_key != sm_key) pending = start_listing(agent.exchange(), sm_key);
  if (!agent.wait(timeout, [&] { return pending->done; })) return std::nullopt;
  detail::sa::Listing listing = std::move(*std::exchange(pending, nullptr));
  if (listing.error) throw Error(*listing.error);
  return std::move(listing.table);
}

std::optional<std::vector<Gid>> SaClient::prune(std::chrono::nanoseconds timeout) {
  detail::sa::Agent& agent = agent_of(state_.get());
  detail::sa::Groups& groups = agent.protocol().groups();
  if (!state_->pruning) groups.prune();
  std::optional<detail::sa::Groups::Pruning> result;
  agent.wait(timeout, [&] { return (result = groups.take_pruning()).has_value(); });
  state_->pruning = !result;
  if (!result) return std::nullopt;
  if (result->error) throw Error(*result->error);
  return std::move(result->left);
}

}  // namespace verbcast
