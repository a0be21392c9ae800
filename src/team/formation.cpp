#include "team/formation.hpp"

#include "base/random.hpp"
#include "runtime/log.hpp"
#include "stream/limits.hpp"
#include "stream/window_size.hpp"

namespace verbcast::detail {
namespace {

/// What each rank contributes to each round of the caller's exchange. Every wire version has the
/// version, the status and the text in the same places.
struct BootstrapRecord {
  std::uint8_t version = wire_version;
  std::uint8_t status = 0;  ///< A Status.
  std::uint16_t text_size = 0;
  std::uint16_t packet_size = 0;
  bool time_is_up = false;
  ProbeFailure::Kind probe_failure = ProbeFailure::Kind::none;
  std::uint64_t identity = 0;  ///< The team's; in the round of joins, the fingerprint of the key.
  std::uint64_t window = 0;
  std::array<char, 296> characters{};  ///< The group, a contact, or what is wrong.

  static constexpr void fields(auto& wire, auto& self) {
    wire(self.version, self.status, self.text_size, self.packet_size, self.time_is_up,
         self.probe_failure, self.identity, self.window, self.characters);
  }

  static BootstrapRecord of(const Error& error) {
    return BootstrapRecord{.status = static_cast<std::uint8_t>(error.status())}.with_text(
        error.what());
  }
  [[nodiscard]] std::string_view text() const noexcept {
    return {characters.data(), std::min<std::size_t>(text_size, characters.size())};
  }
  [[nodiscard]] BootstrapRecord with_text(std::string_view text) const {
    BootstrapRecord result = *this;
    result.text_size =
        static_cast<std::uint16_t>(text.copy(result.characters.data(), characters.size()));
    return result;
  }
};
static_assert(encoded_size(BootstrapRecord{}) == 320);

using Records = std::vector<BootstrapRecord>;

/// Runs `step`, which returns a record, and turns its failure into one.
BootstrapRecord attempt(auto step) try { return step(); } catch (const Error& error) {
  return BootstrapRecord::of(error);
} catch (const std::bad_alloc&) {
  return BootstrapRecord::of({Status::no_resources, "out of memory"});
}

/// Every rank runs `step`. If it fails at any, all throw the error of the first of those.
Records run_round(RankInfo self, const Exchange& exchange, auto step) {
  const auto mine = encode(attempt(step));
  std::vector<std::byte> all(self.size * mine.size());
  exchange(mine, all);

  Records records(self.size);
  Bytes rest = all;
  for (std::size_t rank = 0; rank < self.size; ++rank) {
    BootstrapRecord& record = records[rank];
    decode_from(rest, record);
    if (record.version == 0)
      throw make_error(Status::invalid_argument, "rank {}: the exchange did not bring its word",
                       rank);
    if (record.status != 0)
      throw make_error(Status{record.status}, "rank {}: {}", rank, record.text());
  }
  return records;
}

void require_one_version(const Records& records) {
  const auto other = std::ranges::find_if(
      records, [](const BootstrapRecord& each) { return each.version != wire_version; });
  if (other == records.end()) return;
  throw make_error(Status::unsupported,
                   "it speaks version {} of the team protocol, and rank {} version {}; upgrade "
                   "verbcast at all ranks together",
                   wire_version, other - records.begin(), other->version);
}

void require_one_key(const Records& joins) {
  const std::uint64_t first = joins.front().identity;
  const auto other = std::ranges::find_if(
      joins, [first](const BootstrapRecord& each) { return each.identity != first; });
  if (other == joins.end()) return;
  throw make_error(Status::permission_denied, "rank {}: {}; give all ranks the same key",
                   other - joins.begin(),
                   first == 0             ? "it has a key, and rank 0 has none"
                   : other->identity == 0 ? "it has no key, and rank 0 has one"
                                          : "it has another key than rank 0");
}

// In short slices with a round after each, so that a rank which is done goes on answering.
void probe_network(TeamDriver& team, const Exchange& exchange, Duration timeout) {
  constexpr Duration slice = std::chrono::milliseconds(20);  // Time for a few repairs.
  const Time deadline = deadline_after(timeout);
  while (true) {
    const Records records = run_round(team.self(), exchange, [&] {
      const ProbeFailure failure = team.probe(slice);
      return BootstrapRecord{.time_is_up = Clock::now() >= deadline, .probe_failure = failure.kind}
          .with_text(failure.reason);
    });
    const auto worst = std::ranges::max_element(records, {}, &BootstrapRecord::probe_failure);
    if (worst->probe_failure == ProbeFailure::Kind::none) return;
    if (records.front().time_is_up)
      throw make_error(Status::timed_out, "rank {}: {}", worst - records.begin(), worst->text());
  }
}

}  // namespace

std::unique_ptr<TeamDriver> form_team(RankInfo self, const Exchange& exchange,
                                      const TeamOptions& options, const FormationExtras& extras) {
  require_within<std::size_t>("the size of a team", self.size, 1, Team::max_size);
  require_within<std::size_t>("the rank", self.rank, 0, self.size - 1);
  if (!exchange) throw Error(Status::invalid_argument, "a team needs an exchange");

  std::unique_ptr<TeamDriver> team;
  const BootstrapRecord claiming = attempt([&] {
    if (self.rank == 0) {
      check_window(options.window);
      team = std::make_unique<TeamDriver>(self, options.group, options);
    }
    return BootstrapRecord{};
  });
  if (extras.meanwhile) extras.meanwhile();
  const Records offers = run_round(self, exchange, [&] {
    if (!team) return claiming;
    team->driver().wait_joined(options.timeout);
    const std::size_t automatic = team_window(self.size, team->driver().port().link().rate_mbps);
    return BootstrapRecord{.identity = random_value<std::uint64_t>(),
                           .window = options.window != 0 ? options.window : automatic}
        .with_text(team->driver().port().membership().group().to_string());
  });
  const BootstrapRecord& offer = offers.front();

  const Records joins = run_round(self, exchange, [&] {
    require_one_version(offers);
    if (!team) team = std::make_unique<TeamDriver>(self, Group::parse(offer.text()), options);
    team->driver().wait_joined(options.timeout);
    const EndpointPort& port = team->driver().port();
    const std::size_t packet_size = packet_size_of(port);
    return BootstrapRecord{.packet_size = static_cast<std::uint16_t>(packet_size),
                           .identity = port.guard().fingerprint(offer.identity)}
        .with_text(as_text(encode(team->open_contact())));
  });
  require_one_key(joins);
  std::vector<TeamDriver::Contact> contacts;
  for (const BootstrapRecord& each : joins) {
    Bytes text = std::as_bytes(std::span(each.characters));
    decode_from(text, contacts.emplace_back());
  }
  const TeamTerms terms{
      offer.identity, std::ranges::min(joins, {}, &BootstrapRecord::packet_size).packet_size,
      offer.window, extras.mail,
      std::ranges::min(contacts, {}, &TeamDriver::Contact::ceiling_mbps).ceiling_mbps};

  run_round(self, exchange, [&] {
    require_within("the packet size", terms.packet_size, min_packet_size, max_packet_size);
    team->begin(terms, contacts);
    return BootstrapRecord{};
  });
  probe_network(*team, exchange, options.timeout);
  log_line(LogLevel::info, "rank {} of {}: the team multicasts on {} in packets of {} bytes{}",
           self.rank, self.size, offer.text(), terms.packet_size,
           team->driver().port().guard().encrypts() ? ", encrypted" : "");
  return team;
}

}  // namespace verbcast::detail
