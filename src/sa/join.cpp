#include "sa/join.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/mgid.hpp"

namespace verbcast::detail::sa {
namespace {

constexpr Mask qkey_field = UMAD_SA_MCM_COMP_MASK_QKEY;
constexpr Mask pkey_field = UMAD_SA_MCM_COMP_MASK_PKEY;
constexpr Mask mtu_field = UMAD_SA_MCM_COMP_MASK_MTU_SEL | UMAD_SA_MCM_COMP_MASK_MTU;
constexpr Mask rate_field = UMAD_SA_MCM_COMP_MASK_RATE_SEL | UMAD_SA_MCM_COMP_MASK_RATE;
constexpr Mask flow_field = UMAD_SA_MCM_COMP_MASK_FLOW_LABEL;
constexpr Mask level_field = UMAD_SA_MCM_COMP_MASK_SL;
constexpr Mask class_field = UMAD_SA_MCM_COMP_MASK_TCLASS;
constexpr Mask hop_field = UMAD_SA_MCM_COMP_MASK_HOP_LIMIT;
constexpr Mask scope_field = UMAD_SA_MCM_COMP_MASK_SCOPE;

constexpr QKey usual_ipoib_qkey{0xb1b};
// What every port can carry.
constexpr std::uint32_t least_usual_mtu = 2048;
constexpr std::uint32_t least_rate_mbps = 2500;

void check_options(const SaJoinOptions& options) {
  if (const States states = bit(options.state); !std::has_single_bit(states) || states > 8) {
    throw make_error(Status::invalid_argument, "{} is not a join state", states);
  }
  if (options.mtu && mtu_code(*options.mtu) == 0) {
    throw make_error(Status::invalid_argument,
                     "the MTU must be 256, 512, 1024, 2048 or 4096, not {}", *options.mtu);
  }
  if (options.rate_mbps && rate_code(*options.rate_mbps) == 0) {
    throw make_error(Status::invalid_argument,
                     "{} Mbit/s is not an InfiniBand rate, as 10000, 56000 and 100000 are",
                     *options.rate_mbps);
  }
  require_within<std::int64_t>("the flow label", options.flow_label.value_or(0), 0, 0xfffff);
  require_within<std::int64_t>("the service level", options.service_level.value_or(0), 0, 15);
  require_within<std::int64_t>("the scope", options.scope.value_or(2), 1, 15);
}

// An MGID that was mapped from an IP address tells its partition.
std::optional<PKey> pkey_within(const Group& group) noexcept {
  const auto bytes = group.address().gid.bytes;
  const bool mapped = group.kind() == Group::Kind::mgid && (bytes[2] == 0x40 || bytes[2] == 0x60) &&
                      (bytes[3] == 0x1b || bytes[3] == 0x01);
  return mapped ? std::optional(PKey{load_big<std::uint16_t>(&bytes[4])}) : std::nullopt;
}

}  // namespace

bool Join::can_create() const noexcept {
  return (options.state == JoinState::full || options.state == JoinState::send_only_full) &&
         !is_assigned(wanted.mgid);
}

std::string Join::action() const { return "join " + group.to_string(); }

void Join::plan(const RdmaPort& port) {
  check_options(options);
  if (group.kind() == Group::Kind::none)
    throw Error(Status::invalid_argument, "no group was given");
  const bool is_new = group.kind() == Group::Kind::any || group.kind() == Group::Kind::any_sa;
  if (is_new && !can_create()) {
    throw make_error(Status::invalid_argument,
                     "{} is a new group, which only a full or a send-only full member can create",
                     group.to_string());
  }
  if (group.kind() == Group::Kind::any) {
    group = group.with_address_of(random_group(Prefix::parse("ff15::/16")));
  }
  const auto require = [this](const auto& given, auto& field, Mask mask) {
    if (!given) return;
    field = *given;
    required |= mask;
  };
  may_be_open = may_be_open || is_in_ipv6_range_of_any(group) || group.qkey() == default_qkey;
  wanted.mtu = std::min(port.mtu, least_usual_mtu);
  wanted.pkey = pkey_within(group).value_or(port.pkey);
  wanted.scope = options.scope.value_or(port.scope);
  require(group.qkey(), wanted.qkey, qkey_field);
  require(group.pkey(), wanted.pkey, pkey_field);
  require(options.mtu, wanted.mtu, mtu_field);
  require(options.rate_mbps, wanted.rate_mbps, rate_field);
  require(options.flow_label, wanted.flow_label, flow_field);
  require(options.service_level, wanted.service_level, level_field);
  require(options.traffic_class, wanted.traffic_class, class_field);
  require(options.hop_limit, wanted.hop_limit, hop_field);
  wanted.pkey = as_full_member(wanted.pkey);
  if (group.kind() == Group::Kind::any_sa) return;

  wanted.mgid = mgid_on({.pkey = wanted.pkey, .scope = wanted.scope}, group);
  wanted.scope = wanted.mgid.bytes[1] & 0xf;
  if (options.scope.value_or(wanted.scope) != wanted.scope) {
    throw make_error(Status::invalid_argument, "the MGID {} has the scope {}, not {}",
                     wanted.mgid.to_string(), wanted.scope, options.scope.value_or(0));
  }
  // A peer would map the IP address to the port's scope, and so to another group.
  if (wanted.scope != port.scope) group = group.with_address_of(Group::from_mgid(wanted.mgid));
}

// librdmacm joins with the broadcast group's values, and is refused by a group that has others.
void Join::take_defaults(const std::optional<GroupRecord>& broadcast) noexcept {
  const GroupRecord model = broadcast.value_or(
      GroupRecord{.qkey = usual_ipoib_qkey, .mtu = wanted.mtu, .rate_mbps = least_rate_mbps});
  if (ipoib_qkey == QKey{}) ipoib_qkey = model.qkey;
  const auto take = [this](auto& field, auto value, Mask mask) {
    if ((required & mask) != 0) return;
    field = value;
    defaults |= mask;
  };
  take(wanted.qkey, port_space_of(group) == PortSpace::ipoib ? model.qkey : default_qkey,
       qkey_field);
  take(wanted.flow_label, model.flow_label, flow_field);
  take(wanted.service_level, model.service_level, level_field);
  take(wanted.traffic_class, model.traffic_class, class_field);
  take(wanted.hop_limit, model.hop_limit, hop_field);
  // Left open, these two would be this port's, and slower ports could not join.
  if (model.mtu != 0) take(wanted.mtu, model.mtu, mtu_field);
  if (model.rate_mbps != 0) take(wanted.rate_mbps, model.rate_mbps, rate_field);
  defaults |= pkey_field | scope_field;
}

Request Join::request(const Gid& port, bool create) const noexcept {
  return {UMAD_METHOD_SET,
          by_membership | required | (create ? defaults : 0),
          {wanted, port, states()}};
}

GroupRecord Join::as_used(GroupRecord listed) const noexcept {
  if (may_be_open && port_space_of(group) == PortSpace::udp && wanted.qkey == default_qkey &&
      listed.qkey == ipoib_qkey)
    listed.qkey = default_qkey;
  return listed;
}

std::optional<Error> Join::mismatch(const GroupRecord& existing) const {
  std::string differences;
  const auto compare = [&](Mask mask, std::string_view name, auto has, auto asked) {
    if ((required & mask) == 0 || has == asked) return;
    const auto text = [](auto value) {
      const auto number = static_cast<std::uint32_t>(value);
      return std::is_enum_v<decltype(value)> ? fmt::format("{:#x}", number)
                                             : std::to_string(number);
    };
    differences += fmt::format("{}the {} {}, not {}", differences.empty() ? "" : ", and ", name,
                               text(has), text(asked));
  };
  compare(qkey_field, "Q_Key", as_used(existing).qkey, wanted.qkey);
  compare(pkey_field, "P_Key", as_full_member(existing.pkey), wanted.pkey);
  compare(mtu_field, "MTU", existing.mtu, wanted.mtu);
  compare(rate_field, "rate in Mbit/s", existing.rate_mbps, wanted.rate_mbps);
  compare(flow_field, "flow label", existing.flow_label, wanted.flow_label);
  compare(level_field, "service level", existing.service_level, wanted.service_level);
  compare(class_field, "traffic class", existing.traffic_class, wanted.traffic_class);
  compare(hop_field, "hop limit", existing.hop_limit, wanted.hop_limit);
  if (differences.empty()) return std::nullopt;
  return make_error(Status::group_mismatch, "cannot {}: the group exists with {}", action(),
                    differences);
}

void Join::complete(const GroupRecord& listed, std::uint64_t in_epoch) {
  const GroupRecord joined = as_used(listed);
  record = joined;
  epoch = in_epoch;
  state = Membership::State::joined;
  error.reset();
  rejoining = false;
  // Should the group have to be made again, it is to be as its members know it.
  take_defaults(joined);
  wanted.qkey = joined.qkey;
  wanted.pkey = as_full_member(joined.pkey);
  required |= qkey_field | pkey_field;

  if (group.kind() == Group::Kind::any_sa)
    group = group.with_address_of(Group::from_mgid(joined.mgid));
  group = group.with_qkey(unless_default(joined.qkey, default_qkey))
              .with_pkey(unless_default(wanted.pkey, default_pkey));
  observer(EventKind::joined);
}

void Join::interrupt(const Error& cause) {
  state = Membership::State::joining;
  error = cause;
  rejoining = true;
  observer(EventKind::lost);
}

void Join::end(const Error& cause) {
  const bool lost = state == Membership::State::joined;
  state = lost ? Membership::State::lost : Membership::State::failed;
  error = cause;
  observer(lost ? EventKind::lost : EventKind::failed);
}

Error cannot_create(const Join& join) {
  return make_error(Status::unsupported,
                    "cannot {}: the subnet administrator will not create it; the port cannot carry "
                    "its MTU or rate, or its MGID is not valid, or is in use in another partition",
                    join.action());
}

}  // namespace verbcast::detail::sa
