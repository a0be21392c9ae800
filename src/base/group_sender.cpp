#include "base/group_sender.hpp"

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace verbcast::detail {
namespace {

// A hash table that only grows. It takes no lock, so a forked child can use it.
std::array<std::atomic<const GroupSender*>, 16384> known_senders{};

bool is_host_name(std::string_view text) noexcept {
  const auto is_allowed = [](char each) {
    return (each >= 'a' && each <= 'z') || (each >= '0' && each <= '9') || each == '-' ||
           each == '.' || each == '_';
  };
  // Digits and dots alone are a mistyped address.
  return !text.empty() && text.front() != '-' && text.front() != '.' &&
         std::ranges::all_of(text, is_allowed) &&
         text.find_first_not_of("0123456789.") != std::string_view::npos;
}

}  // namespace

std::uint16_t GroupSender::number() const {
  if (*this == GroupSender{}) return 0;
  const std::size_t hash = std::hash<std::string>()(via) ^ source.value_or(IpAddress{}).gid.hash();
  for (std::size_t probe = 0; probe < known_senders.size(); ++probe) {
    const std::size_t slot = (hash + probe) % known_senders.size();
    const GroupSender* present = known_senders[slot].load();
    if (present == nullptr) {
      auto copy = std::make_unique<GroupSender>(*this);
      if (known_senders[slot].compare_exchange_strong(present, copy.get()))
        present = copy.release();
    }
    if (*present == *this) return static_cast<std::uint16_t>(slot + 1);
  }
  throw make_error(Status::no_resources,
                   "a process can name at most {} different senders with via and source",
                   known_senders.size());
}

const GroupSender& GroupSender::of(std::uint16_t number) noexcept {
  static const GroupSender none;
  const bool is_slot = number != 0 && number <= known_senders.size();
  const GroupSender* const found = is_slot ? known_senders[number - 1].load() : nullptr;
  return found != nullptr ? *found : none;
}

ViaAddress ViaAddress::parse(std::string_view text) {
  // So that the whole group fits Group::max_text_size.
  constexpr std::size_t longest_host = 80;
  const std::string lower = lower_case(trimmed(text));
  std::string_view host = lower;
  std::optional<std::uint32_t> port = usual_port;
  if (const std::size_t colon = host.rfind(':');
      colon != std::string_view::npos && (colon == host.find(':') || host[colon - 1] == ']')) {
    port = parse_number(host.substr(colon + 1), 0xffff);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::optional<IpAddress> address = IpAddress::parse(host);
  const bool is_host = address ? !address->is_multicast() && *address != IpAddress{} &&
                                     *address != IpAddress::from_ipv4(0)
                               : is_host_name(host) && host.size() <= longest_host;
  if (!is_host || port.value_or(0) == 0) {
    throw make_error(Status::invalid_argument,
                     "via must be the sender's address, or its name of up to {} characters, with "
                     "any port as in node7:4794 or [fd00::7]:4794; not {}",
                     longest_host, quoted(text));
  }
  return {address ? address->to_string() : std::string(host),
          static_cast<std::uint16_t>(port.value_or(0))};
}

std::string ViaAddress::to_string() const {
  if (port == usual_port) return host;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace verbcast::detail
