#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <deque>
#include <queue>
#include <set>

#include "control/claim_protocol.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {
namespace {

using namespace detail;
using namespace std::chrono_literals;
using Outcome = ClaimOutcome::Kind;

/// Processes on a virtual network, in virtual time. Packets go through the real encoding.
class Lan {
 public:
  struct Process {
    ClaimProtocol protocol;
    int side = 0;
    bool running = true;
    std::vector<ClaimOutcome> outcomes{};
    Time last_outcome{};
  };

  explicit Lan(std::uint64_t seed = 1) : random_(seed) {}

  double loss = 0;
  Duration max_delay = 200us;
  Time now = Time{} + 1h;
  std::size_t packets_sent = 0;

  Process& add() { return processes_.emplace_back(ClaimProtocol(random_())); }

  ClaimToken claim(Process& process, const char* range) {
    const ClaimToken token = process.protocol.claim(Prefix::parse(range), 36ms, now);
    poll(process);
    return token;
  }

  Process& add_claiming(const char* range) {
    Process& process = add();
    claim(process, range);
    return process;
  }

  Process& add_holding(std::uint32_t address) {
    Process& process = add();
    process.protocol.hold(address);
    poll(process);
    return process;
  }

  void run(Duration duration) {
    const Time end = now + duration;
    while (!agenda_.empty() && agenda_.top().when <= end) {
      const Entry entry = agenda_.top();
      agenda_.pop();
      now = entry.when;
      if (!entry.process->running) continue;
      if (entry.packet) {
        EXPECT_TRUE(read_claims(*entry.packet, records_));
        entry.process->protocol.handle(records_, now);
      }
      poll(*entry.process);
    }
    now = end;
  }

 private:
  using Payload = std::shared_ptr<std::vector<std::byte>>;
  struct Entry {
    Time when;
    Process* process;
    Payload packet;  // Null for a timer.
    bool operator>(const Entry& other) const { return when > other.when; }
  };

  void poll(Process& process) {
    const ClaimProtocol::Output output = process.protocol.poll(now);
    for (const ClaimOutcome& outcome : output.outcomes) {
      process.outcomes.push_back(outcome);
      process.last_outcome = now;
    }
    for (const auto& packet : write_claims(output.records)) broadcast(process, packet);
    const Time deadline = process.protocol.deadline();
    if (std::exchange(timers_[&process], deadline) != deadline && deadline != never) {
      agenda_.push({deadline, &process, nullptr});
    }
  }

  void broadcast(const Process& from, const std::vector<std::byte>& bytes) {
    ++packets_sent;
    const auto packet = std::make_shared<std::vector<std::byte>>(bytes);
    std::uniform_int_distribution<Duration::rep> delay(0, max_delay.count());
    for (Process& to : processes_) {
      if (&to == &from || to.side != from.side || std::bernoulli_distribution(loss)(random_))
        continue;
      agenda_.push({now + Duration(delay(random_)), &to, packet});
    }
  }

  std::mt19937_64 random_;
  std::deque<Process> processes_;
  std::map<const Process*, Time> timers_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> agenda_;
  std::vector<ClaimRecord> records_;
};

std::vector<Outcome> kinds(const Lan::Process& process) {
  std::vector<Outcome> result;
  result.reserve(process.outcomes.size());
  for (const ClaimOutcome& outcome : process.outcomes) result.push_back(outcome.kind);
  return result;
}

constexpr std::uint32_t only = 0xef010203;
constexpr const char* only_range = "239.1.2.3/32";
const std::vector granted{Outcome::granted};
const std::vector range_is_full{Outcome::range_full};

std::vector<Outcome> try_the_only_address(Lan& lan) {
  Lan::Process& process = lan.add_claiming(only_range);
  lan.run(1s);
  process.running = false;
  return kinds(process);
}

TEST(Claims, TakeTheClaimTimeOnAQuietNetwork) {
  Lan lan;
  const Time start = lan.now;
  const Lan::Process& process = lan.add_claiming("239.192.0.0/14");
  lan.run(1s);
  ASSERT_EQ(kinds(process), granted);
  EXPECT_EQ(process.outcomes[0].address >> 18, 0xefc00000U >> 18);
  EXPECT_EQ(process.last_outcome - start, 36ms);
}

TEST(Claims, AnAddressIsDefendedUntilItsLastMemberHasGone) {
  Lan lan;
  Lan::Process& owner = lan.add();
  const ClaimToken token = lan.claim(owner, only_range);
  lan.run(1s);
  EXPECT_EQ(try_the_only_address(lan), range_is_full);

  Lan::Process& member = lan.add_holding(only);
  owner.protocol.release(token);
  EXPECT_EQ(try_the_only_address(lan), range_is_full);

  member.running = false;
  EXPECT_EQ(try_the_only_address(lan), granted);
  EXPECT_EQ(kinds(owner), granted);
}

TEST(Claims, ACancelledClaimEndsInSilence) {
  Lan lan;
  Lan::Process& process = lan.add();
  process.protocol.release(lan.claim(process, only_range));
  EXPECT_EQ(process.protocol.deadline(), never);
  EXPECT_EQ(try_the_only_address(lan), granted);
  EXPECT_TRUE(process.outcomes.empty());
}

TEST(Claims, AMemberThatOwnsNothingNeverWakes) {
  Lan lan;
  EXPECT_EQ(lan.add_holding(only).protocol.deadline(), never);
  EXPECT_EQ(lan.packets_sent, 0U);
}

TEST(Claims, FewOfManyMembersAnswerAProbe) {
  Lan lan;
  for (int i = 0; i < 200; ++i) lan.add_holding(only);
  EXPECT_EQ(try_the_only_address(lan), range_is_full);
  EXPECT_LT(lan.packets_sent, 30U);
}

TEST(Claims, OneProcessFillsARangeAndNeverTakesAReservedAddress) {
  Lan lan;
  Lan::Process& process = lan.add();
  for (int i = 0; i < 9; ++i) lan.claim(process, "239.255.47.80/28");
  lan.run(1s);
  std::set<std::uint32_t> addresses;
  for (const ClaimOutcome& outcome : process.outcomes) addresses.insert(outcome.address & 0xff);
  EXPECT_THAT(addresses, testing::ElementsAre(0, 80, 81, 82, 83, 84, 85, 86, 87));
  EXPECT_EQ(std::ranges::count(kinds(process), Outcome::range_full), 1);
}

TEST(Claims, ALargeRangeThatIsAllDefendedIsGivenUp) {
  ClaimProtocol protocol(1);
  protocol.claim(Prefix::parse("224.0.0.0/4"), 36ms, Time{});
  std::uint32_t probes = 0;
  ClaimProtocol::Output output = protocol.poll(Time{});
  for (; !output.records.empty(); output = protocol.poll(Time{}), ++probes) {
    output.records[0].kind = ClaimRecord::Kind::defend;
    protocol.handle(output.records, Time{});
  }
  EXPECT_EQ(probes, ClaimProtocol::max_refusals);
  EXPECT_EQ(output.outcomes.at(0).kind, Outcome::range_full);
}

void expect_all_different(Lan& lan, std::size_t count, const char* range, Duration spread) {
  std::vector<const Lan::Process*> processes;
  for (std::size_t i = 0; i < count; ++i) {
    processes.push_back(&lan.add_claiming(range));
    lan.run(spread / count);
  }
  lan.run(1500ms);
  std::set<std::uint32_t> addresses;
  for (const Lan::Process* process : processes) {
    ASSERT_EQ(kinds(*process), granted);
    addresses.insert(process->outcomes[0].address);
  }
  EXPECT_EQ(addresses.size(), count);
}

TEST(Claims, HundredsAtOnceUnderLossGetDifferentAddresses) {
  Lan lan;
  lan.loss = 0.2;
  lan.max_delay = 2ms;
  expect_all_different(lan, 200, "239.1.2.0/24", 0ms);
}

TEST(Claims, ARangeIsFilledToItsLastAddressHoweverClaimsOverlap) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Lan lan(seed);
    lan.loss = 0.05;
    expect_all_different(lan, 16, "239.1.2.0/28", 40ms * seed);
  }
}

TEST(Claims, TwoOwnersMeetingAfterAPartitionAreEachToldOnce) {
  Lan lan;
  Lan::Process& left = lan.add();
  Lan::Process& right = lan.add();
  right.side = 1;
  lan.claim(left, only_range);
  lan.claim(right, only_range);
  lan.run(1min);
  right.side = 0;
  lan.run(2501ms);
  const std::vector told{Outcome::granted, Outcome::conflict};
  EXPECT_EQ(kinds(left), told);
  EXPECT_EQ(kinds(right), told);
  lan.run(1h);
  EXPECT_EQ(kinds(left), told);
}

TEST(Claims, ADefenceThatComesTooLateIsAConflict) {
  Lan lan;
  lan.max_delay = 1s;
  lan.add_holding(only);
  const Lan::Process& process = lan.add_claiming(only_range);
  lan.run(1min);
  EXPECT_EQ(kinds(process), (std::vector{Outcome::granted, Outcome::conflict}));
}

TEST(Claims, ManyOwnersTogetherAnnounceAboutTenTimesASecond) {
  Lan lan;
  for (int i = 0; i < 60; ++i) lan.add_claiming("239.192.0.0/14");
  lan.run(30s);
  lan.packets_sent = 0;
  lan.run(60s);
  EXPECT_THAT(lan.packets_sent, testing::AllOf(testing::Gt(400U), testing::Lt(800U)));
}

TEST(ClaimPacket, HasTheDocumentedLayoutAndPassesOverWhatIsNewer) {
  const ClaimRecord record{ClaimRecord::Kind::defend, only, ClaimToken{0x1122334455667788}};
  std::vector<std::byte> packet = write_claims({&record, 1}).at(0);
  using namespace std::string_view_literals;
  EXPECT_EQ(as_text(packet),
            "VCST\x01\x01\0\0\x02\0\0\0\xef\x01\x02\x03\x11\x22\x33\x44\x55\x66\x77\x88"sv);

  std::vector<ClaimRecord> records;
  EXPECT_TRUE(read_claims(packet, records) && records == std::vector{record});
  EXPECT_FALSE(read_claims(Bytes(packet).first(23), records));
  packet[8] = std::byte{9};
  EXPECT_TRUE(read_claims(packet, records) && records.empty());
  packet[5] = std::byte{9};
  EXPECT_TRUE(read_claims(Bytes(packet).first(9), records) && records.empty());
  packet[4] = std::byte{2};
  EXPECT_FALSE(read_claims(packet, records));
}

RC_GTEST_PROP(ClaimPacket, ArbitraryRecordsNeverTakeAHeldAddressAway,
              (const std::vector<std::tuple<std::uint8_t, bool, std::uint64_t>>& noise)) {
  ClaimProtocol protocol(1);
  protocol.hold(only);
  protocol.claim(Prefix::parse("239.1.2.2/31"), 36ms, Time{});
  Time now{};
  for (const auto& [kind, ours, token] : noise) {
    const ClaimRecord record{static_cast<ClaimRecord::Kind>(1 + (kind % 3)), ours ? only : only - 1,
                             ClaimToken{token}};
    protocol.handle({&record, 1}, now);
    protocol.poll(now += 5ms);
  }
  const ClaimRecord probe{ClaimRecord::Kind::probe, only, ClaimToken{7}};
  protocol.handle({&probe, 1}, now);
  const ClaimRecord defence{ClaimRecord::Kind::defend, only, ClaimToken{7}};
  RC_ASSERT(std::ranges::count(protocol.poll(now + 5ms).records, defence) == 1);
}

}  // namespace
}  // namespace verbcast::test
