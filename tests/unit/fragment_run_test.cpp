#include "stream/wire/fragment_run.hpp"

#include "support/matchers.hpp"

namespace verbcast::detail::fragment_run_test {
namespace {

using PacketBytes = std::vector<std::byte>;

constexpr StreamId stream{0x1122334455667788};
constexpr std::size_t body_size = 100;
constexpr std::size_t heads_size = PacketHeader::size + Symbol::fragment_head;

PacketBytes fragment(std::uint32_t index, bool sums_body) {
  PacketBytes packet(heads_size + body_size, std::byte{7});
  PacketHeader header = PacketHeader::of(PacketType::data, stream);
  header.serial = 50 + index;
  header.sequence = static_cast<std::uint32_t>(first_sequence + index);
  encode(header, packet);
  const auto head = std::span(packet).subspan(PacketHeader::size, Symbol::fragment_head);
  const Symbol symbol{3, true, 3 * body_size, static_cast<std::uint32_t>(index * body_size),
                      Bytes(packet).last(body_size)};
  symbol.write_head(head.data());
  sums_body ? Symbol::seal(head, symbol.body, stream, first_sequence + index)
            : Symbol::seal_head(head, stream, first_sequence + index);
  return packet;
}

bool follows_first(const PacketBytes& second, bool sums_body) {
  FragmentRun run(stream, first_sequence);
  Symbol symbol;
  return run.read_next(fragment(0, sums_body), symbol) && run.read_next(second, symbol);
}

TEST(FragmentRun, ReadsFragmentsInOrderUpToTheEndOfTheirMessage) {
  for (const bool sums_body : {false, true}) {
    FragmentRun run(stream, first_sequence);
    Symbol symbol;
    for (std::uint32_t index = 0; index < 3; ++index) {
      EXPECT_FALSE(run.read_next(fragment(index + 1, sums_body), symbol));
      const PacketBytes packet = fragment(index, sums_body);
      ASSERT_TRUE(run.read_next(packet, symbol));
      EXPECT_EQ(symbol.offset, index * body_size);
      EXPECT_EQ(symbol.body.data(), &packet[heads_size]);
      EXPECT_EQ(symbol.body.size(), body_size);
    }
    EXPECT_FALSE(run.read_next(fragment(3, sums_body), symbol));
    EXPECT_EQ(run.serial(), 52U);
    EXPECT_EQ(run.bytes(), 3 * (heads_size + body_size));
  }
}

TEST(FragmentRun, PredictionLetsNoDamageThroughThatTheChecksumCovers) {
  for (const bool sums_body : {false, true}) {
    PacketBytes packet = fragment(1, sums_body);
    ASSERT_TRUE(follows_first(packet, sums_body));
    const std::size_t first = PacketHeader::size + sizeof(SymbolHead::checksum);
    for (std::size_t bit = 8 * first; bit < 8 * (sums_body ? packet.size() : heads_size); ++bit) {
      PacketBytes damaged = packet;
      damaged[bit / 8] ^= std::byte{1} << (bit % 8);
      EXPECT_FALSE(follows_first(damaged, sums_body)) << bit;
    }
    packet.pop_back();
    EXPECT_FALSE(follows_first(packet, sums_body));
  }
}

}  // namespace
}  // namespace verbcast::detail::fragment_run_test
