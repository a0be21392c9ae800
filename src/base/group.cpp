#include <verbcast/group.hpp>

#include <infiniband/ib.h>
#include <netinet/in.h>

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/group_sender.hpp"
#include "base/text.hpp"

namespace verbcast {
namespace {

using detail::GroupSender;
using detail::make_error;
using detail::quoted;

void require_multicast(const IpAddress& address) {
  if (address.is_multicast()) return;
  throw make_error(Status::invalid_argument, "{} is not a multicast address; groups lie in {}",
                   address.to_string(), address.is_ipv4() ? "224.0.0.0/4" : "ff00::/8");
}

Group parse_address(std::string_view text) {
  if (text == "any") return Group::any();
  if (text == "any:sa") return Group::any_sa();
  constexpr std::string_view mgid_prefix = "mgid:";
  const bool raw = text.starts_with(mgid_prefix);
  if (const auto address = IpAddress::parse(text.substr(raw ? mgid_prefix.size() : 0))) {
    return raw ? Group::from_mgid(address->gid) : Group(*address);
  }
  throw make_error(Status::invalid_argument,
                   "{} is not a group; write an address such as 239.1.2.3, ff15::1 or "
                   "mgid:ff12:401b:ffff::1, with no port, or 'any'",
                   quoted(text));
}

std::uint32_t parse_value(std::string_view key, std::string_view value, std::uint32_t min,
                          std::uint32_t max) {
  if (const auto number = detail::parse_number(value, max); number && *number >= min) {
    return *number;
  }
  throw make_error(Status::invalid_argument, "{} must be a number from {} to {} (0x{:x}), not {}",
                   key, min, max, max, quoted(value));
}

Group apply_setting(const Group& group, std::string_view key, std::string_view value) {
  if (key == "qkey") return group.with_qkey(QKey{parse_value(key, value, 0, 0xffffffff)});
  if (key == "pkey") return group.with_pkey(static_cast<PKey>(parse_value(key, value, 1, 0xffff)));
  if (key == "payload") {
    return group.with_payload_limit(static_cast<std::uint16_t>(parse_value(key, value, 1, 0xffff)));
  }
  if (key == "via") return group.with_via(detail::ViaAddress::parse(value).to_string());
  if (key == "source") {
    if (const auto address = IpAddress::parse(value)) return group.with_source(address);
    throw make_error(Status::invalid_argument, "source must be an IP address or a GID, not {}",
                     quoted(value));
  }
  if (key == "space") {
    if (value == "udp") return group.with_port_space(PortSpace::udp);
    if (value == "ipoib") return group.with_port_space(PortSpace::ipoib);
    throw make_error(Status::invalid_argument, "space must be udp or ipoib, not {}", quoted(value));
  }
  throw make_error(
      Status::invalid_argument,
      "{} is not a setting of a group; there are qkey, pkey, space, payload, via and source",
      quoted(key));
}

}  // namespace

Group::Group(const IpAddress& address) : address_(address), kind_(Kind::ip) {
  require_multicast(address);
}

Group Group::parse(std::string_view text) {
  if (text.size() > max_text_size) {
    throw make_error(Status::invalid_argument, "{} is not a group: it is longer than {} bytes",
                     quoted(text), max_text_size);
  }
  const std::string lower = detail::lower_case(text);
  std::string_view rest = lower;
  std::size_t comma = rest.find(',');
  Group group = parse_address(detail::trimmed(rest.substr(0, comma)));

  std::vector<std::string_view> seen;
  while (comma != std::string_view::npos) {
    rest.remove_prefix(comma + 1);
    comma = rest.find(',');
    const std::string_view setting = rest.substr(0, comma);
    const std::size_t equals = setting.find('=');
    if (equals == std::string_view::npos) {
      throw make_error(Status::invalid_argument,
                       "{} after a comma is not a setting such as qkey=0xb1b", quoted(setting));
    }
    const std::string_view key = detail::trimmed(setting.substr(0, equals));
    if (std::ranges::find(seen, key) != seen.end()) {
      throw make_error(Status::invalid_argument, "the group sets {} twice", key);
    }
    seen.push_back(key);
    group = apply_setting(group, key, detail::trimmed(setting.substr(equals + 1)));
  }
  return group;
}

Group Group::from_sockaddr(const sockaddr* address, std::size_t size) {
  const int family =
      address != nullptr && size >= sizeof(sa_family_t) ? address->sa_family : AF_UNSPEC;
  if (family == AF_INET && size >= sizeof(sockaddr_in)) {
    const std::uint32_t v4 = ntohl(detail::load<sockaddr_in>(address).sin_addr.s_addr);
    return v4 == INADDR_ANY ? any() : Group(IpAddress::from_ipv4(v4));
  }
  if (family == AF_INET6 && size >= sizeof(sockaddr_in6)) {
    const auto v6 = std::bit_cast<Gid>(detail::load<sockaddr_in6>(address).sin6_addr);
    return v6 == Gid{} ? any() : Group(IpAddress{v6});
  }
  if (family == AF_IB && size >= sizeof(sockaddr_ib)) {
    const auto mgid = std::bit_cast<Gid>(detail::load<sockaddr_ib>(address).sib_addr);
    return mgid == Gid{} ? any() : from_mgid(mgid);
  }
  throw make_error(Status::invalid_argument,
                   "a group's address must be a whole sockaddr_in, sockaddr_in6 or sockaddr_ib, "
                   "not {} bytes of family {}",
                   size, family);
}

Group Group::from_mgid(const Gid& mgid) {
  Group group(IpAddress{mgid});
  group.kind_ = Kind::mgid;
  return group;
}

Group Group::any() noexcept {
  Group group;
  group.kind_ = Kind::any;
  return group;
}

Group Group::any_sa() noexcept {
  Group group;
  group.kind_ = Kind::any_sa;
  return group;
}

Group Group::with_qkey(std::optional<QKey> qkey) const noexcept {
  Group group = *this;
  group.qkey_ = qkey;
  return group;
}

Group Group::with_pkey(std::optional<PKey> pkey) const noexcept {
  Group group = *this;
  group.pkey_ = pkey;
  return group;
}

Group Group::with_port_space(PortSpace space) const noexcept {
  Group group = *this;
  group.port_space_ = space;
  return group;
}

Group Group::with_payload_limit(std::optional<std::uint16_t> bytes) const {
  if (bytes == 0) throw Error(Status::invalid_argument, "a payload limit must be 1 byte or more");
  Group group = *this;
  group.payload_ = bytes;
  return group;
}

const std::string& Group::via() const noexcept { return GroupSender::of(sender_).via; }
std::optional<IpAddress> Group::source() const noexcept { return GroupSender::of(sender_).source; }

Group Group::with_via(std::string_view host_and_port) const {
  Group group = *this;
  group.sender_ =
      GroupSender{host_and_port.empty() ? "" : detail::ViaAddress::parse(host_and_port).to_string(),
                  source()}
          .number();
  return group;
}

Group Group::with_source(std::optional<IpAddress> source) const {
  if (source &&
      (source->is_multicast() || *source == IpAddress{} || *source == IpAddress::from_ipv4(0))) {
    throw make_error(Status::invalid_argument, "source must be the address of one host, not {}",
                     source->to_string());
  }
  Group group = *this;
  group.sender_ = GroupSender{via(), source}.number();
  return group;
}

Group Group::with_address_of(const Group& other) const noexcept {
  Group group = *this;
  group.kind_ = other.kind_;
  group.address_ = other.address_;
  return group;
}

std::string Group::to_string() const {
  std::string text;
  switch (kind_) {
    case Kind::none: return text;
    case Kind::ip: text = address_.to_string(); break;
    case Kind::mgid: text = "mgid:" + address_.gid.to_string(); break;
    case Kind::any: text = "any"; break;
    case Kind::any_sa: text = "any:sa"; break;
  }
  if (qkey_) text += fmt::format(",qkey={:#x}", static_cast<std::uint32_t>(*qkey_));
  if (pkey_) text += fmt::format(",pkey={:#x}", static_cast<std::uint16_t>(*pkey_));
  if (port_space_ == PortSpace::ipoib) text += ",space=ipoib";
  if (payload_) text += fmt::format(",payload={}", *payload_);
  if (!via().empty()) text += ",via=" + via();
  if (const auto only = source()) text += ",source=" + only->to_string();
  return text;
}

}  // namespace verbcast
