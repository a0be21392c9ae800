#include "team/formation.hpp"

#include "base/errors.hpp"
#include "base/random.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

/// What each rank says in each round. docs/wire-formats.md has the layout.
struct Word {
  static constexpr std::size_t wire_size = 320;
  static constexpr std::size_t text_at = 24;

  Status status = Status::ok;  ///< queue_full: not yet.
  TeamTerms terms{};
  std::string text{};  ///< The group, or what is wrong.
  bool time_is_up = false;
  unsigned version = wire_version;  ///< Every version has this, the status and the text.

  void write(std::span<std::byte, wire_size> out) const noexcept {
    out[0] = std::byte{wire_version};
    out[1] = static_cast<std::byte>(status);
    store_big(&out[2], static_cast<std::uint16_t>(std::min(text.size(), wire_size - text_at)));
    store_big(&out[4], static_cast<std::uint16_t>(terms.packet_size));
    out[6] = static_cast<std::byte>(time_is_up);
    store_big(&out[8], terms.identity);
    store_big<std::uint64_t>(&out[16], terms.window);
    append(&out[text_at], as_bytes(std::string_view(text).substr(0, wire_size - text_at)));
  }

  static Word read(Bytes in) {
    if (in[0] == std::byte{0})
      return {Status::invalid_argument, {}, "the exchange did not bring its word"};
    const std::size_t size =
        std::min<std::size_t>(load_big<std::uint16_t>(&in[2]), wire_size - text_at);
    return {static_cast<Status>(in[1]),
            {load_big<std::uint64_t>(&in[8]), load_big<std::uint16_t>(&in[4]),
             load_big<std::uint64_t>(&in[16])},
            std::string(as_text(in.subspan(text_at, size))),
            in[6] != std::byte{0},
            std::to_integer<unsigned>(in[0])};
  }
};

/// Every rank runs `step`. If it fails at any, all throw the error of the first of those.
template <typename Step>
std::vector<Word> all_do(Seat seat, const Exchange& exchange, Step step) {
  Word word;
  try {
    word = step();
  } catch (const Error& error) {
    word = {error.status(), {}, error.what()};
  } catch (const std::bad_alloc&) {
    word = {Status::no_resources, {}, "out of memory"};
  }
  std::array<std::byte, Word::wire_size> mine{};
  word.write(mine);
  std::vector<std::byte> all(seat.size * mine.size());
  exchange(mine, all);

  std::vector<Word> words;
  for (std::size_t rank = 0; rank < seat.size; ++rank) {
    const Word& said = words.emplace_back(Word::read(Bytes(all).subspan(rank * mine.size())));
    if (said.status == Status::ok || said.status == Status::queue_full) continue;
    throw make_error(said.status, "rank {}: {}", rank, said.text);
  }
  return words;
}

void require_one_version(const std::vector<Word>& words) {
  const auto other =
      std::ranges::find_if(words, [](const Word& word) { return word.version != wire_version; });
  if (other == words.end()) return;
  throw make_error(Status::unsupported,
                   "it speaks version {} of the team protocol, and rank {} version {}; upgrade "
                   "verbcast at all ranks together",
                   wire_version, other - words.begin(), other->version);
}

// In short spells with an exchange after each, so that a rank which is done goes on answering.
void prove(TeamDriver& driver, const Exchange& exchange, Duration timeout) {
  const Time deadline = deadline_after(timeout);
  while (true) {
    const auto words = all_do(driver.seat(), exchange, [&]() -> Word {
      const std::string doubt = driver.prove(20ms);
      const bool time_is_up = Clock::now() >= deadline;
      return {doubt.empty() ? Status::ok : Status::queue_full, {}, doubt, time_is_up};
    });
    // One that hears nothing is the cause of those that are not answered.
    const auto worst = std::ranges::max_element(words, {}, [](const Word& word) {
      return word.status == Status::ok ? 0 : word.text.starts_with("multicast") ? 2 : 1;
    });
    if (worst->status == Status::ok) return;
    if (words.front().time_is_up)
      throw make_error(Status::timed_out, "rank {}: {}", worst - words.begin(), worst->text);
  }
}

}  // namespace

std::unique_ptr<TeamDriver> form_team(Seat seat, const Exchange& exchange,
                                      const TeamOptions& options, bool mail) {
  require_within<std::size_t>("the size of a team", seat.size, 1, Team::max_size);
  require_within<std::size_t>("the rank", seat.rank, 0, seat.size - 1);
  if (!exchange) throw Error(Status::invalid_argument, "a team needs an exchange");

  std::unique_ptr<TeamDriver> driver;
  const auto join = [&](const Group& group) {
    driver = std::make_unique<TeamDriver>(seat, group, options.endpoint);
    driver->wait_joined(options.timeout);
  };
  const std::vector<Word> offers = all_do(seat, exchange, [&]() -> Word {
    if (seat.rank != 0) return {};
    require_within<std::size_t>("window", options.window, 1, std::size_t{1} << 30);
    join(options.group);
    constexpr std::size_t all_windows = std::size_t{256} << 20;
    return {.terms = {.identity = random_value<std::uint64_t>(),
                      .window = std::min(options.window, all_windows / seat.size)},
            .text = driver->membership().group().to_string()};
  });
  const Word& offer = offers.front();

  const auto sizes = all_do(seat, exchange, [&]() -> Word {
    require_one_version(offers);
    if (!driver) join(Group::parse(offer.text));
    return {.terms = {.packet_size = driver->packet_size()}};
  });
  TeamTerms terms = offer.terms;
  terms.mail = mail;
  terms.packet_size = std::ranges::min(sizes, {}, [](const Word& word) {
                        return word.terms.packet_size;
                      }).terms.packet_size;

  all_do(seat, exchange, [&]() -> Word {
    require_within("the packet size", terms.packet_size, min_packet_size, max_packet_size);
    driver->begin(terms);
    return {};
  });
  prove(*driver, exchange, options.timeout);
  return driver;
}

}  // namespace verbcast::detail
