#include "host_list.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include <fmt/format.h>

#include <verbcast/address.hpp>
#include <verbcast/error.hpp>

#include "base/text.hpp"

namespace cli::launch {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::size_t nowhere = std::string_view::npos;

[[noreturn]] void refuse_entry(std::string_view entry, std::string_view why) {
  constexpr std::size_t shown = 60;
  throw verbcast::Error(
      verbcast::Status::invalid_argument,
      fmt::format("'{}{}' {}", entry.substr(0, shown), entry.size() > shown ? "..." : "", why));
}

[[noreturn]] void refuse_count(std::string_view entry) {
  refuse_entry(entry, fmt::format("goes past the limit of {} hosts", HostList::max_hosts));
}

std::optional<std::uint64_t> decimal(std::string_view text) {
  std::uint64_t value = 0;
  const char* const end = std::to_address(text.end());
  const auto parsed = std::from_chars(std::to_address(text.begin()), end, value);
  return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

/// The numbers of "01-03,7". As in Slurm, a range is padded to the width of its first number.
std::vector<std::string> numbers_in(std::string_view ranges, std::string_view entry) {
  std::vector<std::string> numbers;
  for (const std::string_view range : split(ranges, ", ")) {
    const std::string_view first = range.substr(0, range.find('-'));
    const auto low = decimal(first);
    const auto high = first == range ? low : decimal(range.substr(first.size() + 1));
    if (!low || !high || *high < *low || first.size() > HostList::max_name)
      refuse_entry(entry, "needs numbers and rising ranges in its brackets, as in n[01-16,20]");
    if (*high - *low >= HostList::max_hosts - numbers.size()) refuse_count(entry);
    for (std::uint64_t step = 0; step <= *high - *low; ++step)
      numbers.push_back(fmt::format("{:0{}}", *low + step, first.size()));
  }
  if (numbers.empty()) refuse_entry(entry, "has nothing in its brackets");
  return numbers;
}

/// Every combination of the entry's ranges. Brackets around an IPv6 address stay.
std::vector<std::string> expanded(std::string_view entry) {
  std::vector<std::string> names{""};
  for (std::string_view rest = entry; !rest.empty();) {
    std::size_t length = std::min(rest.find('['), rest.size());
    std::vector<std::string> endings;
    if (length == 0) {
      const std::size_t close = rest.find(']');
      if (close == nowhere) refuse_entry(entry, "has a '[' that is not closed");
      length = close + 1;
      if (const std::string_view inner = rest.substr(1, close - 1); inner.find(':') == nowhere)
        endings = numbers_in(inner, entry);
    }
    if (endings.empty()) endings.emplace_back(rest.substr(0, length));
    rest.remove_prefix(length);

    if (names.size() * endings.size() > HostList::max_hosts) refuse_count(entry);
    if (names.back().size() + endings.back().size() > HostList::max_name)
      refuse_entry(entry, fmt::format("is longer than {} bytes", HostList::max_name));
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& ending : endings) longer.push_back(name + ending);
    }
    names = std::move(longer);
  }
  return names;
}

/// Without MPI's ":SLOTS", and without the brackets of an IPv6 address, which ssh does not take.
std::string_view bare_host(std::string_view host) {
  const std::size_t colon = host.rfind(':');
  if (colon != nowhere && (colon == host.find(':') || host[colon - 1] == ']') &&
      decimal(host.substr(colon + 1))) {
    host = host.substr(0, colon);
  }
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// ssh puts the user and the host into a shell's command line if it has a ProxyCommand, so no
// character passes that means something there.
bool is_plain(std::string_view word, std::string_view punctuation) {
  return !word.empty() && word.front() != '-' && std::ranges::all_of(word, [&](char each) {
    return (each >= 'a' && each <= 'z') || (each >= 'A' && each <= 'Z') ||
           digits.find(each) != nowhere || punctuation.find(each) != nowhere;
  });
}

bool is_host(std::string_view host) {
  if (host.find(':') == nowhere) return is_plain(host, "-._+");
  return is_plain(host, "-._:%") && verbcast::IpAddress::parse(host.substr(0, host.find('%')));
}

/// Host names have no case, and user names have.
std::string comparable(std::string_view name) {
  const std::size_t host = name.rfind('@') + 1;
  return std::string(name.substr(0, host)) + verbcast::detail::lower_case(name.substr(host));
}

/// A name as the text before its last digits, and those digits.
std::pair<std::string_view, std::string_view> stem_and_number(std::string_view name) {
  const std::size_t end = name.find_last_not_of(digits) + 1;
  return {name.substr(0, end), name.substr(end)};
}

/// "01-03,07", of names that have the same stem.
std::string ranges_of(std::span<const std::string> names) {
  std::string text;
  for (std::size_t first = 0, next = 1; first < names.size(); first = next++) {
    const std::string_view low = stem_and_number(names[first]).second;
    const auto nth = [&](std::size_t index) {
      return fmt::format("{:0{}}", decimal(low).value_or(0) + index - first, low.size());
    };
    while (next < names.size() && stem_and_number(names[next]).second == nth(next)) ++next;
    text += fmt::format("{}{}", first > 0 ? "," : "", low);
    if (next - first > 1) text += "-" + nth(next - 1);
  }
  return text;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  bool in_brackets = false;
  for (std::size_t start = 0, at = 0; at <= text.size(); ++at) {
    if (at < text.size() && (in_brackets || separators.find(text[at]) == nowhere)) {
      in_brackets = text[at] == '[' || (in_brackets && text[at] != ']');
      continue;
    }
    if (at > start) pieces.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  return pieces;
}

void HostList::add(std::string_view list) {
  for (const std::string_view entry : split(list, ", \t\r\n")) {
    if (entries_.emplace(entry).second) add_entry(entry);
  }
}

void HostList::add_entry(std::string_view entry) {
  for (const std::string_view each : expanded(entry)) {
    const std::string_view user = each.substr(0, each.rfind('@') + 1);  // With its '@'.
    const std::string_view host = bare_host(each.substr(user.size()));
    if (!is_host(host) || (!user.empty() && !is_plain(user.substr(0, user.size() - 1), "-._+@"))) {
      refuse_entry(entry,
                   "is not a host: that is an IP address, or a name of letters, digits and '-._' "
                   "which does not begin with '-', after any USER@");
    }
    std::string name = fmt::format("{}{}", user, host);
    if (!known_.insert(comparable(name)).second) continue;
    if (names_.size() == max_hosts) refuse_count(entry);
    names_.push_back(std::move(name));
  }
}

bool HostList::contains(std::string_view name) const { return known_.contains(comparable(name)); }

std::string folded(std::span<const std::string> names) {
  std::vector<std::string> parts;
  while (!names.empty()) {
    const std::string_view stem = stem_and_number(names.front()).first;
    const auto is_sibling = [stem](const std::string& name) {
      return stem_and_number(name).first == stem && decimal(stem_and_number(name).second);
    };
    const auto count =
        static_cast<std::size_t>(std::ranges::find_if_not(names, is_sibling) - names.begin());
    parts.push_back(count > 1 ? fmt::format("{}[{}]", stem, ranges_of(names.first(count)))
                              : names.front());
    names = names.subspan(std::max<std::size_t>(count, 1));
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

}  // namespace cli::launch
