#include "network.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include <verbcast/verbcast.hpp>

#include "base/socket_address.hpp"
#include "discovery/subnet.hpp"
#include "settings.hpp"

namespace pmpi {
namespace {

using verbcast::Interface;
using verbcast::detail::is_link_local;
using verbcast::detail::same_subnet;

struct Offer {
  verbcast::Prefix address{};
  verbcast::FabricKind fabric{};
};

/// One node's, the best first.
struct Offers {
  std::array<Offer, 16> each{};
  std::uint8_t count = 0;
  bool named = false;
  std::array<char, 200> trouble{};

  [[nodiscard]] std::span<const Offer> list() const noexcept {
    return std::span(each).first(count);
  }
};

Offers own_offers() try {
  Offers offers{.named = !settings().interface.empty()};
  const auto interfaces = offers.named ? std::vector{verbcast::find_interface(settings().interface)}
                                       : verbcast::list_networks();
  for (const Interface& interface : interfaces) {
    for (const verbcast::Prefix& address : interface.addresses) {
      if (offers.count < offers.each.size() && !is_link_local(address.address))
        offers.each[offers.count++] = {address, interface.fabric};
    }
  }
  if (offers.named && offers.count == 0)
    offers.each[offers.count++] = {{}, interfaces.front().fabric};
  return offers;
} catch (const verbcast::Error& error) {
  Offers none;
  std::string_view(error.what()).copy(none.trouble.data(), none.trouble.size() - 1);
  return none;
}

/// Each node's offer on the same network as `first`, or nothing.
std::vector<Offer> match(const Offer& first, const std::vector<Offers>& nodes) {
  const bool all_named = std::ranges::all_of(nodes, &Offers::named);
  std::vector<Offer> matched;
  std::set<verbcast::IpAddress> taken;
  for (const Offers& node : nodes) {
    const auto list = node.list();
    const auto found = std::ranges::find_if(list, [&](const Offer& each) {
      // A container bridge has the same subnet on every node, but also the same address.
      return each.fabric == first.fabric &&
             (all_named || (same_subnet(first.address, each.address) &&
                            taken.insert(each.address.address).second));
    });
    if (found == list.end()) return {};
    matched.push_back(*found);
  }
  return matched;
}

}  // namespace

std::string choose_interface(std::size_t own, std::size_t nodes,
                             const verbcast::Exchange& exchange) {
  const Offers mine = own_offers();
  std::vector<Offers> all(nodes);
  exchange(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
  for (std::size_t node = 0; node < all.size(); ++node) {
    if (all[node].trouble[0] == '\0') continue;
    throw verbcast::Error(verbcast::Status::no_such_interface,
                          fmt::format("rank {}: {}", node, all[node].trouble.data()));
  }
  for (const Offer& first : all.front().list()) {
    const std::vector<Offer> matched = match(first, all);
    if (!matched.empty())
      return all[own].named ? settings().interface : matched[own].address.address.to_string();
  }
  throw verbcast::Error(verbcast::Status::no_such_interface,
                        "no subnet has all nodes on one fabric");
}

}  // namespace pmpi
