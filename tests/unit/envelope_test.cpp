// Sealing and opening packets, one at a time and through the guard.
#include <random>
#include <set>

#include <fmt/format.h>

#include "envelope/packet_guard.hpp"
#include "support/allocation_count.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

using detail::Envelope;
using detail::envelope_overhead;
using detail::Lane;
using detail::Opening;
using detail::OriginTable;
using detail::PacketGuard;
using detail::ReplayWindow;

class Envelopes : public testing::Test {
 public:
  static Key key(std::uint8_t number) { return Key({std::byte{number}}); }
  static Envelope member(std::uint16_t number, const Key& shared = key(1),
                         std::size_t most_origins = OriginTable::default_capacity) {
    detail::OriginId id{};
    detail::store_big(id.data(), number);
    return {shared, id, most_origins};
  }
  static std::string seal(Envelope& from, std::string_view text = "text",
                          Lane lane = Lane::multicast) {
    const Bytes second = as_bytes(text.substr(text.size() / 3));
    std::string packet(text.size() + envelope_overhead, '?');
    EXPECT_TRUE(from.seal(lane, {as_bytes(text.substr(0, text.size() / 3)), {&second, 1}},
                          reinterpret_cast<std::byte*>(packet.data())));
    return packet;
  }
  static std::string first_of(std::uint16_t number, const Key& shared = key(1)) {
    Envelope from = member(number, shared);
    return seal(from);
  }
  Opening open(std::string_view packet) {
    opened.assign(packet.size() - std::min(packet.size(), envelope_overhead), '?');
    return receiver.open(as_bytes(packet), reinterpret_cast<std::byte*>(opened.data()), now);
  }

  static constexpr std::uint16_t capacity = 50;
  Envelope sender = member(1);
  Envelope receiver = member(2, key(1), capacity);
  detail::Time now{};
  std::string opened;
};

TEST_F(Envelopes, APacketOfAnySizeOpensAsItWasSealed) {
  for (const std::size_t size : {0U, 1U, 15U, 16U, 17U, 289U, 1408U, 9000U}) {
    const std::string text = pattern(size);
    EXPECT_EQ(open(seal(sender, text)), Opening::opened);
    EXPECT_EQ(opened, text);
  }
}

// These bytes were computed apart from the library, with HMAC and EVP, from the documented layout.
TEST_F(Envelopes, TheBytesOnTheWireStayTheSame) {
  Envelope from = member(7);
  seal(from, "", Lane::unicast);
  const std::string packet = seal(from, "hello", Lane::unicast);
  EXPECT_EQ(
      fmt::format("{:02x}", fmt::join(as_bytes(packet), "")),
      "b811000700000000000000005fb984668000000000000001733f8a8a9415132e0fcd3ce33aaeb61ff9453639c6");
}

TEST_F(Envelopes, NoTwoPacketsShareAKeyStream) {
  const std::string text(32, 'x');
  Envelope other = member(3);
  std::set<std::string> ciphertexts{text};
  for (Envelope* const from : {&sender, &sender, &other}) {
    for (const Lane lane : {Lane::multicast, Lane::unicast})
      ciphertexts.insert(seal(*from, text, lane).substr(detail::EnvelopeHeader::size, text.size()));
  }
  EXPECT_EQ(ciphertexts.size(), 7U);
}

TEST_F(Envelopes, EveryFlippedBitAndEveryCutIsRefusedAndSpoilsNothing) {
  ASSERT_EQ(open(seal(sender)), Opening::opened);
  const std::string packet = seal(sender);
  for (std::size_t bit = 0; bit < 8 * packet.size(); ++bit) {
    std::string altered = packet;
    altered[bit / 8] = static_cast<char>(altered[bit / 8] ^ (1 << (bit % 8)));
    const bool in_marker = bit < 8 * sizeof(detail::Marker);
    const bool in_origin = bit < 8 * (sizeof(detail::Marker) + sizeof(detail::OriginId));
    EXPECT_EQ(open(altered), in_marker   ? Opening::malformed
                             : in_origin ? Opening::other_key
                                         : Opening::tampered)
        << bit;
  }
  for (std::size_t size = 0; size < packet.size(); ++size) {
    EXPECT_EQ(open(packet.substr(0, size)),
              size < envelope_overhead ? Opening::malformed : Opening::tampered);
  }
  EXPECT_EQ(open(packet + "x"), Opening::tampered);
  EXPECT_EQ(open(packet), Opening::opened);
}

TEST_F(Envelopes, APacketOpensOnceAndNeverAtItsOwnOrigin) {
  const std::string packet = seal(sender);
  EXPECT_EQ(open(packet), Opening::opened);
  EXPECT_EQ(open(packet), Opening::replayed);
  EXPECT_EQ(open(seal(receiver)), Opening::replayed);
}

TEST_F(Envelopes, UnicastOpensHoweverMuchMulticastHasOvertakenIt) {
  const std::string late_unicast = seal(sender, "", Lane::unicast);
  const std::string late_multicast = seal(sender);
  for (std::uint64_t i = 0; i <= ReplayWindow::reach; ++i)
    ASSERT_EQ(open(seal(sender)), Opening::opened);
  EXPECT_EQ(open(late_unicast), Opening::opened);
  EXPECT_EQ(open(late_multicast), Opening::replayed);
}

TEST(ReplayWindow, AgreesWithASetUnderReorderingRepeatsAndJumps) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): the same run each time
  ReplayWindow window;
  std::set<std::uint64_t> seen;
  for (std::uint64_t step = 0, highest = 0; step < 50'000; ++step) {
    const std::uint64_t counter = random() % 2 == 0 ? highest - std::min(highest, random() % 1100)
                                  : step % 500 == 0 ? highest + (random() % 3000)
                                                    : highest + (random() % 4);
    const bool is_fresh = counter + ReplayWindow::reach >= highest && !seen.contains(counter);
    ASSERT_EQ(window.is_fresh(counter), is_fresh) << counter;
    if (!is_fresh) continue;
    window.accept(counter);
    seen.insert(counter);
    highest = std::max(highest, counter);
  }
}

TEST_F(Envelopes, PacketsOfManyOriginsOpenInTurnWithNoAllocation) {
  std::vector<std::string> firsts;
  std::vector<std::string> seconds;
  for (std::uint16_t number = 0; number < capacity; ++number) {
    Envelope from = member(100 + number);
    firsts.push_back(seal(from));
    seconds.push_back(seal(from));
  }
  for (const std::string& each : firsts) ASSERT_EQ(open(each), Opening::opened);
  const std::size_t before = allocations();
  for (const std::string& each : seconds) ASSERT_EQ(open(each), Opening::opened);
  for (const std::string& each : firsts) ASSERT_EQ(open(each), Opening::replayed);
  EXPECT_EQ(allocations(), before);
}

TEST_F(Envelopes, StrangersTakeNoMemoryAndNoPlaceFromMembers) {
  for (std::uint16_t number = 0; number < 2 * capacity; ++number) {
    const std::string packet = first_of(100 + number, key(2));
    const std::size_t before = allocations();
    ASSERT_EQ(open(packet), Opening::other_key);
    ASSERT_EQ(allocations(), before);
  }
  EXPECT_EQ(open(seal(sender)), Opening::opened);
}

TEST_F(Envelopes, AFullTableForgetsOnlyOriginsThatHaveLongBeenSilent) {
  const std::string first = seal(sender);
  ASSERT_EQ(open(first), Opening::opened);
  for (std::uint16_t number = 1; number < 2 * capacity; ++number)
    ASSERT_EQ(open(first_of(100 + number)), number < capacity ? Opening::opened : Opening::no_room);
  EXPECT_EQ(open(first), Opening::replayed);

  now += OriginTable::retention;
  EXPECT_EQ(open(seal(sender)), Opening::opened);
  EXPECT_EQ(open(first_of(101)), Opening::replayed);  // Which does not keep its origin alive.
  for (std::uint16_t number = 1; number < 2 * capacity; ++number)
    ASSERT_EQ(open(first_of(500 + number)), number < capacity ? Opening::opened : Opening::no_room);
  EXPECT_EQ(open(first), Opening::replayed);
}

/// A PacketGuard with an address, whose packets are strings.
struct GuardedMember {
  GuardedMember(std::uint8_t host, const std::optional<Key>& key)
      : address{IpAddress::from_ipv4(0x0a000000U + host).gid}, guard(key) {}

  std::string wire(std::string_view text) {
    std::string packet;
    const Message message{as_bytes(text)};
    guard.send(Lane::multicast, {&message, 1}, [&](std::span<const Message> sent) {
      packet = as_text(sent.front().payload);
      return SendResult{1};
    });
    return packet;
  }
  std::vector<std::string> hear(const GuardedMember& from,
                                const std::vector<std::string>& packets) {
    std::vector<Datagram> batch;
    batch.reserve(packets.size());
    for (const std::string& each : packets)
      batch.push_back({.source = from.address, .payload = as_bytes(each)});
    std::vector<std::string> admitted;
    for (const Datagram& each : guard.receive(batch, [this] { return now; })) {
      EXPECT_EQ(each.source, from.address);
      admitted.emplace_back(as_text(each.payload));
    }
    return admitted;
  }

  Peer address;
  PacketGuard guard;
  detail::Time now{};
};

TEST(PacketGuard, CountsEachDropByItsCauseAndAdmitsTheRestInOrder) {
  const Key key = Key::generate();
  GuardedMember sender(1, key);
  GuardedMember receiver(2, key);
  const std::string first = sender.wire("first");
  EXPECT_THAT(receiver.hear(sender, {first, first, first, sender.wire("cut") + "x", "", "noise",
                                     "more noise", sender.wire("last")}),
              testing::ElementsAre("first", "last"));
  const StreamCounters& drops = receiver.guard.drops();
  EXPECT_EQ(drops.dropped_tampered, 1U);
  EXPECT_EQ(drops.dropped_replayed, 2U);
  EXPECT_EQ(drops.dropped_malformed, 3U);
  EXPECT_EQ(receiver.guard.key_mismatch(), "");
  EXPECT_FALSE(receiver.guard.take_refusal());
  EXPECT_THAT(receiver.guard.explain("all is well"),
              testing::MatchesRegex("all is well; also, .*altered.*"));
}

TEST(PacketGuard, BothEndsLearnOfAKeyThatDiffersFromAFewRefusalsThatNobodyAnswers) {
  const std::optional<Key> none;
  const std::optional one = Key::generate();
  const std::optional other = Key::generate();
  for (const auto& [senders_key, receivers_key, of_sender, of_receiver] :
       {std::tuple{one, other, "has another key", "has another key"},
        {one, none, "encrypts", "has no key"},
        {none, one, "has no key", "encrypts"}}) {
    GuardedMember sender(1, senders_key);
    GuardedMember receiver(2, receivers_key);
    const auto refusal_of_a_packet = [&] {
      EXPECT_THAT(receiver.hear(sender, {sender.wire("\xb7 heartbeat")}), testing::IsEmpty());
      return receiver.guard.take_refusal();
    };
    const PacketGuard::Refusal refusal = refusal_of_a_packet().value_or(PacketGuard::Refusal{});
    EXPECT_EQ(refusal.to, sender.address);
    EXPECT_FALSE(refusal_of_a_packet());
    receiver.now += PacketGuard::refusal_interval;
    EXPECT_TRUE(refusal_of_a_packet());
    EXPECT_EQ(receiver.guard.drops().dropped_wrong_key, 3U);
    EXPECT_THAT(
        receiver.guard.explain("nothing was heard"),
        testing::StartsWith(fmt::format("a member at 10.0.0.1 was heard that {}", of_sender)));

    EXPECT_THAT(sender.hear(receiver, {std::string(as_text(refusal.packet))}), testing::IsEmpty());
    EXPECT_THAT(sender.guard.key_mismatch(),
                testing::HasSubstr(fmt::format("10.0.0.2 was heard that {}", of_receiver)));
    EXPECT_FALSE(sender.guard.take_refusal());
  }
}

TEST(PacketGuard, SendsALongBatchThroughAQueueThatKeepsFillingUp) {
  const Key key = Key::generate();
  GuardedMember sender(1, key);
  GuardedMember receiver(2, key);
  std::vector<std::string> texts(1000);
  std::vector<Message> messages;
  messages.reserve(texts.size());
  for (std::string& each : texts)
    messages.push_back({as_bytes(each = std::to_string(messages.size()))});

  std::vector<std::string> wire;
  for (const std::size_t room : {300U, 0U, 1U, 199U, 500U}) {
    const std::size_t before = wire.size();
    const SendResult result = sender.guard.send(
        Lane::unicast, std::span(messages).subspan(before), [&](std::span<const Message> sealed) {
          const std::size_t taken = std::min(sealed.size(), before + room - wire.size());
          for (const Message& each : sealed.first(taken)) wire.emplace_back(as_text(each.payload));
          return SendResult{taken, taken < sealed.size() ? Status::queue_full : Status::ok};
        });
    EXPECT_EQ(result.sent, room);
    EXPECT_EQ(result.status, wire.size() < texts.size() ? Status::queue_full : Status::ok);
  }
  EXPECT_EQ(receiver.hear(sender, wire), texts);
}

}  // namespace
}  // namespace verbcast::test
