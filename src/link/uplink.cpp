#include "link/uplink.hpp"

#include <algorithm>

#include "base/socket_address.hpp"
#include "discovery/topology.hpp"
#include "fabric/idle_fabric.hpp"
#include "fabric/verbs/device_watch.hpp"
#include "runtime/log.hpp"
#include "stat/counters.hpp"

namespace verbcast::detail {
namespace {

using Change = NetdevChange::Kind;

bool has_address(const Interface& interface, const IpAddress& address) noexcept {
  return std::ranges::count(interface.addresses, address, &Prefix::address) > 0;
}

}  // namespace

Uplink::Uplink(FabricConfig config, Poller& housekeeping)
    : config_(std::move(config)), housekeeping_(housekeeping) {
  if (config_.kind != FabricKind::shm) housekeeping_.watch(timer_.emplace().fd());
  if (config_.watched) housekeeping_.watch(monitor_.emplace().fd());
  open(config_);
  // The interface was found before the monitor began to listen.
  if (const auto cause = monitor_ ? compare_with_host() : std::nullopt) throw Error(*cause);
}

Uplink::~Uplink() = default;

Counters Uplink::counters() const noexcept {
  Counters total = fabric_->counters();
  for (const auto& [name, field] : endpoint_counters) total.*field += closed_counters_.*field;
  return total;
}

void Uplink::poll_link(User& user, bool retry_now) {
  if (!timer_) return;
  std::optional<Error> cause = take_changes();
  if (auto of_device = device_watch_ ? device_watch_->poll() : std::nullopt) cause = of_device;
  if (!cause) cause = fabric_->fault();
  if (cause && !outage_) {
    log_line(LogLevel::info, "outage on {}: {}", config_.interface.name, cause->what());
    outage_ = cause;
    attempts_.reset();
    sources_.clear();
    for (const Prefix& each : config_.interface.addresses) {
      if (fabric_->sends_from(each.address)) sources_.push_back(each.address);
    }
    user.on_outage(*cause);
    // Sockets keep what they have received, and may serve again. A device must be let go.
    if (config_.kind == FabricKind::verbs) close(user);
  } else if (outage_ && (attempts_.take(Clock::now()) || retry_now)) {
    try {
      restore(user);
    } catch (const Error& obstacle) {
      outage_ = obstacle;
    }
  }
  if (outage_) attempts_.plan(Clock::now());
  timer_->set(outage_ ? attempts_.due() : never);
}

// Returns the first change that amounts to an outage.
std::optional<Error> Uplink::take_changes() {
  std::vector<NetdevChange> changes;
  if (monitor_ && !monitor_->read(changes)) missed_changes_ = true;
  std::optional<Error> cause;
  for (const NetdevChange& change : changes) {
    if (change.interface.index != config_.interface.index) {
      // Our interface may have been created again, with another index.
      if (outage_ && change.interface.name == config_.interface.name) attempts_.reset();
      continue;
    }
    link_deleted_ = link_deleted_ || change.kind == Change::deleted;
    if (outage_) attempts_.reset();
    if (!outage_ && !cause) cause = apply(change);
  }
  if (!missed_changes_ || outage_ || cause || network_namespace() != network_namespace_)
    return cause;
  missed_changes_ = false;
  return compare_with_host();
}

std::optional<Error> Uplink::apply(const NetdevChange& change) {
  Interface& ours = config_.interface;
  const Interface& told = change.interface;
  if (change.kind == Change::deleted)
    return make_error(Status::network_down, "{} was deleted", ours.name);
  if (change.kind == Change::link) {
    if (!told.up) return make_error(Status::network_down, "{} is down", ours.name);
    if (told.mtu == 0 || told.mtu == ours.mtu) return std::nullopt;
    return make_error(Status::network_down, "the MTU of {} is now {}", ours.name, told.mtu);
  }

  const Prefix& prefix = told.addresses.front();
  if (change.kind == Change::address_added) {
    if (has_address(ours, prefix.address)) return std::nullopt;
    if (is_better_source(prefix.address)) {
      return make_error(Status::network_down, "{} now has the address {}, which routers forward",
                        ours.name, prefix.address.to_string());
    }
    ours.addresses.push_back(prefix);
    std::ranges::stable_partition(ours.addresses, [this, first = ours.addresses.front()](
                                                      const Prefix& each) {
      const IpAddress& address = each.address;
      return address == first.address || fabric_->sends_from(address) || !is_link_local(address);
    });
  } else if (needs(prefix.address)) {
    return make_error(Status::network_down, "{} has lost the address {}", ours.name,
                      prefix.address.to_string());
  } else {
    std::erase_if(ours.addresses,
                  [&](const Prefix& each) { return each.address == prefix.address; });
  }
  fabric_->readdress(ours.addresses);
  return std::nullopt;
}

// After lost netlink messages: derives the changes by comparing the interface with our copy.
std::optional<Error> Uplink::compare_with_host() try {
  const std::vector<Netdev> netdevs = read_netdevs();
  const auto found = std::ranges::find(netdevs, config_.interface.index,
                                       [](const Netdev& each) { return each.interface.index; });
  if (found == netdevs.end()) return apply({Change::deleted});
  const Interface& actual = found->interface;
  std::vector<NetdevChange> changes{{Change::link, actual}};
  for (const Prefix& each : config_.interface.addresses) {
    if (!has_address(actual, each.address))
      changes.push_back({Change::address_deleted, {.addresses = {each}}});
  }
  for (const Prefix& each : actual.addresses)
    changes.push_back({Change::address_added, {.addresses = {each}}});
  for (const NetdevChange& change : changes) {
    if (auto cause = apply(change)) return cause;
  }
  return std::nullopt;
} catch (const Error&) {
  missed_changes_ = true;  // The interfaces keep changing, so netlink will wake us again.
  return std::nullopt;
}

// IPoIB's joins are bound to the first address.
bool Uplink::is_tied_to_first_address() const noexcept {
  return config_.given_name != config_.interface.name || !config_.on_ip_network();
}

bool Uplink::needs(const IpAddress& address) const noexcept {
  const std::vector<Prefix>& all = config_.interface.addresses;
  return fabric_->sends_from(address) ||
         (address == all.front().address && (all.size() == 1 || is_tied_to_first_address()));
}

// The link-local address is often the first to come back.
bool Uplink::is_better_source(const IpAddress& address) const noexcept {
  const auto is_makeshift = [this](const Prefix& each) {
    const bool chosen = &each == config_.interface.addresses.data() && is_tied_to_first_address();
    return !chosen && !each.address.is_ipv4() && is_link_local(each.address) &&
           fabric_->sends_from(each.address);
  };
  return config_.on_ip_network() && !address.is_ipv4() && !is_link_local(address) &&
         std::ranges::any_of(config_.interface.addresses, is_makeshift);
}

// Drains netlink too, since a stale message would close the new fabric for nothing.
Interface Uplink::find_steady_interface() {
  if (network_namespace() != network_namespace_)
    throw Error(Status::network_down, "it can be opened again only from its own network namespace");
  Interface found = config_.find_again();
  std::vector<NetdevChange> changes;
  const bool complete = !monitor_ || monitor_->read(changes);
  for (const NetdevChange& change : changes) {
    if (change.kind == Change::deleted && change.interface.index == config_.interface.index)
      link_deleted_ = true;
  }
  const auto is_ours = [&](const NetdevChange& each) {
    return each.interface.index == found.index;
  };
  if (complete && std::ranges::none_of(changes, is_ours)) return found;
  attempts_.reset();
  throw make_error(Status::network_down, "{} is still changing", found.name);
}

void Uplink::restore(User& user) {
  FabricConfig now = config_;
  now.interface = find_steady_interface();
  const auto family_is_back = [&](const IpAddress& source) {
    return source_address(now.interface, source.is_ipv4()).has_value();
  };
  if (!sources_.empty() && std::ranges::none_of(sources_, family_is_back))
    require_source(now, sources_.front().is_ipv4());
  Interface& before = config_.interface;
  const auto is_better = [&](const Prefix& each) { return is_better_source(each.address); };
  const auto still_there = [&](const Prefix& each) {
    return !needs(each.address) || has_address(now.interface, each.address);
  };
  const bool reopens = closed_ || link_deleted_ || missed_changes_ ||
                       now.interface.index != before.index || now.interface.mtu != before.mtu ||
                       !std::ranges::all_of(before.addresses, still_there) ||
                       std::ranges::any_of(now.interface.addresses, is_better);
  if (reopens) {
    if (now.interface.rdma && now.on_ip_network() != config_.on_ip_network())
      throw make_error(Status::network_down, "{} is now on another kind of network", before.name);
    close(user);
    open(std::move(now));
  } else {
    std::erase_if(before.addresses,
                  [&](const Prefix& each) { return !has_address(now.interface, each.address); });
    for (const Prefix& each : now.interface.addresses)
      apply({Change::address_added, {.addresses = {each}}});
    fabric_->readdress(before.addresses);
  }
  log_line(LogLevel::info, "the outage on {} is over", config_.interface.name);
  outage_.reset();
  link_deleted_ = missed_changes_ = false;
  user.on_restored(reopens);
}

void Uplink::open(FabricConfig config) {
  std::unique_ptr<Fabric> fabric = open_fabric(config);
  if (config.kind == FabricKind::verbs) {
    auto watch = std::make_unique<DeviceWatch>(config);
    housekeeping_.watch(watch->fd());
    device_watch_ = std::move(watch);
  }
  housekeeping_.watch(fabric->progress_fd());
  fabric_ = std::move(fabric);
  config_ = std::move(config);
  closed_ = false;
}

void Uplink::close(User& user) {
  if (std::exchange(closed_, true)) return;
  auto idle = std::make_unique<IdleFabric>(fabric_->max_payload(), Status::network_down);
  fabric_->abort();
  user.on_closing();
  closed_counters_ = counters();
  housekeeping_.forget(fabric_->progress_fd());
  fabric_ = std::move(idle);
}

}  // namespace verbcast::detail
