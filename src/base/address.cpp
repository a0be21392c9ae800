#include <verbcast/address.hpp>

#include <arpa/inet.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

namespace verbcast {
namespace {

constexpr std::size_t ipv4_offset = 12;

std::string format_address(int family, const void* bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, bytes, text.data(), text.size());
  return text.data();
}

}  // namespace

std::string Gid::to_string() const { return format_address(AF_INET6, bytes.data()); }

std::size_t Gid::hash() const noexcept { return XXH3_64bits(bytes.data(), bytes.size()); }

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (text.size() >= INET6_ADDRSTRLEN || text.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  const std::string terminated(text);
  if (in_addr v4{}; inet_pton(AF_INET, terminated.c_str(), &v4) == 1) {
    return from_ipv4(ntohl(v4.s_addr));
  }
  if (IpAddress v6; inet_pton(AF_INET6, terminated.c_str(), v6.gid.bytes.data()) == 1) return v6;
  return std::nullopt;
}

IpAddress IpAddress::from_ipv4(std::uint32_t address) noexcept {
  IpAddress result;
  detail::store_big(&result.gid.bytes[8], std::uint64_t{0xffff} << 32 | address);
  return result;
}

bool IpAddress::is_ipv4() const noexcept {
  return detail::load<std::uint64_t>(gid.bytes.data()) == 0 &&
         detail::load_big<std::uint32_t>(&gid.bytes[8]) == 0xffff;
}

bool IpAddress::is_multicast() const noexcept {
  return is_ipv4() ? ipv4() >> 28 == 0xe : gid.bytes[0] == 0xff;
}

std::uint32_t IpAddress::ipv4() const noexcept {
  return detail::load_big<std::uint32_t>(&gid.bytes[ipv4_offset]);
}

std::string IpAddress::to_string() const {
  return is_ipv4() ? format_address(AF_INET, &gid.bytes[ipv4_offset]) : gid.to_string();
}

Prefix Prefix::parse(std::string_view text) {
  text = detail::trimmed(text);
  const std::size_t slash = text.find('/');
  const auto address = IpAddress::parse(text.substr(0, slash));
  if (address && slash != std::string_view::npos) {
    if (auto length = detail::parse_number(text.substr(slash + 1), address->is_ipv4() ? 32 : 128)) {
      return {*address, static_cast<std::uint8_t>(*length)};
    }
  }
  throw detail::make_error(Status::invalid_argument,
                           "{} is not an address range; write one such as 239.192.0.0/14",
                           detail::quoted(text));
}

std::string Prefix::to_string() const { return fmt::format("{}/{}", address.to_string(), length); }

std::string Peer::to_string() const {
  const auto number = static_cast<std::uint32_t>(qpn);
  // An InfiniBand unicast may come with no GRH, and so with no GID.
  if (gid == Gid{} && lid != 0) return fmt::format("lid:{}#{}", lid, number);
  return fmt::format("{}#{}", IpAddress{gid}.to_string(), number);
}

}  // namespace verbcast
