#include "lane.hpp"

#include "endpoint/internal.hpp"

namespace standin {
namespace {

using verbcast::Endpoint;
using verbcast::Group;
using verbcast::Membership;
using verbcast::Role;

verbcast::EndpointOptions options_for(const Device& device, const Marking& marking,
                                      verbcast::QKey qkey, std::uint32_t depth) {
  constexpr std::uint32_t least_depth = 512;
  verbcast::EndpointOptions options = device.endpoint_options(marking.source);
  options.qkey = qkey;
  options.hop_limit = options.unicast_hop_limit = marking.hop_limit;
  options.traffic_class = marking.traffic_class;
  options.receive_depth = std::max(least_depth, depth);
  return options;
}

// A join to a given address is complete at once, unless the link is down.
Membership join_now(Endpoint& endpoint, const Group& group, Role role) {
  Membership member = endpoint.join(group, {.role = role});
  if (member.state() == Membership::State::failed) member.wait({});
  return member;
}

// Nothing is sent to it, and a send-only join is not announced.
Group all_hosts(const IpAddress& source) {
  return Group::parse(source.is_ipv4() ? "224.0.0.1" : "ff02::1");
}

}  // namespace

Lane::Lane(const Device& device, const Marking& marking, verbcast::QKey qkey, std::uint32_t depth,
           std::weak_ptr<Served> owner)
    : marking_(marking),
      qkey_(qkey),
      in_use_(qkey),
      endpoint_(options_for(device, marking, qkey, depth)),
      anchor_(join_now(endpoint_, all_hosts(marking.source), Role::send_only)),
      self_(anchor_.source()),
      watch_(endpoint_.fd(), std::move(owner)) {}

void Lane::use(verbcast::QKey qkey) {
  if (qkey == in_use_) return;
  verbcast::detail::replace_qkey(endpoint_, qkey);
  in_use_ = qkey;
}

Membership Lane::join(const IpAddress& group, Role role) {
  use(qkey_);
  return join_now(endpoint_, Group(group), role);
}

verbcast::SendResult Lane::send(const IpAddress& destination, verbcast::Qpn qpn,
                                verbcast::QKey qkey, std::span<const verbcast::Message> batch) {
  if (!destination.is_multicast()) {
    use(qkey);
    return endpoint_.reply({destination.gid, qpn}, batch);
  }
  // Verbs sends to a group without joining it.
  auto found = destinations_.find(destination.gid);
  if (found == destinations_.end()) {
    if (std::cmp_equal(destinations_.size(), limits::groups)) destinations_.clear();
    found = destinations_.emplace(destination.gid, join(destination, Role::send_only)).first;
  }
  use(qkey);
  const verbcast::SendResult result = found->second.send(batch);
  // A membership that is `joining` comes back by itself. Any other needs a new join.
  if (result.status == verbcast::Status::not_joined &&
      found->second.state() != Membership::State::joining)
    destinations_.erase(found);
  return result;
}

// The port's own events tell the program of a lost link, and memberships return with it.
void Lane::read_events() {
  while (const std::optional<verbcast::Event> event = endpoint_.next_event()) {
    if (event->kind == verbcast::EventKind::joined && event->id == anchor_.id())
      self_ = anchor_.source();
    if (event->kind == verbcast::EventKind::failed) say(event->reason);
  }
}

}  // namespace standin
