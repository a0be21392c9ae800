// Sets of chunks, and the limits of a manifest.
#include "support/matchers.hpp"

#include <rapidcheck/gtest.h>

#include <bitset>

#include "transfer/wire/messages.hpp"

namespace verbcast::test {
namespace {

using transfer::ChunkRange;
using transfer::ChunkSet;
using transfer::Entry;
using transfer::Manifest;

RC_GTEST_PROP(ChunkSet, AgreesWithABitmap,
              (const std::vector<std::tuple<bool, std::uint8_t, std::uint8_t>>& steps)) {
  ChunkSet set;
  std::bitset<300> bits;
  for (const auto& [inserts, first, size] : steps) {
    const ChunkRange range{first, first + (size % 40U)};
    inserts ? set.insert(range) : set.erase(range);
    for (std::uint64_t each = range.first; each < range.end; ++each) bits[each] = inserts;
  }
  std::bitset<300> found;
  set.for_each([&](ChunkRange run) {
    RC_ASSERT(!bits[run.end]);
    for (std::uint64_t each = run.first; each < run.end; ++each) found[each] = true;
  });
  RC_ASSERT(found == bits && set.size() == bits.count());
}

TEST(Needs, TooManyRunsAreCutToFitAnAnswer) {
  transfer::Needs needs;
  for (std::uint64_t each = 0; each < 100'000; ++each) needs.data.insert({2 * each, 2 * each + 1});
  needs.sums = needs.data;
  const std::vector<std::byte> bytes = serialise(needs);
  EXPECT_LE(bytes.size(), detail::max_answer_size);
  const auto parsed = std::get<transfer::Needs>(transfer::parse_answer(bytes).value());
  EXPECT_GT(parsed.sums.size(), 60'000U);
  ChunkSet invented = parsed.data;
  invented.erase(needs.data);
  EXPECT_TRUE(invented.empty());
}

TEST(Manifest, EachLimitIsNamed) {
  Manifest manifest;
  ASSERT_EQ(manifest.add({.kind = Entry::Kind::folder}, ""), nullptr);
  EXPECT_THAT(manifest.add({}, std::string(256, 'x')), testing::HasSubstr("255 bytes"));
  EXPECT_THAT(manifest.add({.size = UINT64_MAX}, "x"), testing::HasSubstr("4 EiB"));
  EXPECT_THAT(manifest.add({.kind = Entry::Kind::symlink}, "x", std::string(4096, 'x')),
              testing::HasSubstr("4,095 bytes"));
  for (transfer::Index parent = 0; parent < transfer::max_depth; ++parent)
    ASSERT_EQ(manifest.add({.parent = parent, .kind = Entry::Kind::folder}, "x"), nullptr);
  EXPECT_THAT(manifest.add({.parent = transfer::max_depth}, "x"), testing::HasSubstr("256 levels"));
}

}  // namespace
}  // namespace verbcast::test
