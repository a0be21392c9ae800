// What the log says of streams, and that it says nothing unasked.
#include "support/matchers.hpp"

#include <verbcast/log.h>
#include <verbcast/log.hpp>

#include "sim/stream_network.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A stream to two receivers, of which one dies.
void run_a_stream() {
  StreamNetwork network;
  network.add_receiver({.mbit = 50});
  auto& dying = network.add_receiver();
  auto& sender = network.add_sender({.deadline = 1s}, std::vector<std::size_t>(4, 1 << 18));
  network.run(20ms);
  dying.running = false;
  ASSERT_TRUE(network.run_to_end(sender));
}

std::vector<std::string> lines_at(LogLevel level) {
  std::vector<std::string> lines;
  set_log_handler(level, [&](LogLevel of, std::string_view line) {
    lines.push_back(std::string(to_string(of)) + ' ' + std::string(line));
  });
  run_a_stream();
  set_log_handler(LogLevel::off, {});
  return lines;
}

TEST(Log, EachLevelAddsItsOwnLines) {
  EXPECT_THAT(lines_at(LogLevel::off), testing::IsEmpty());
  const std::vector<std::string> info = lines_at(LogLevel::info);
  EXPECT_THAT(info, Contains(ContainsRegex(R"(receiver receiver 0 \(.*#0\) joined)")));
  EXPECT_THAT(info, Contains(ContainsRegex("receiver 1 .* evicted: it stopped answering")));
  EXPECT_THAT(info, Contains(HasSubstr("ended at message 4")));
  EXPECT_THAT(info, testing::Each(testing::StartsWith("info ")));
  const std::vector<std::string> debug = lines_at(LogLevel::debug);
  EXPECT_THAT(debug, Contains(ContainsRegex("debug .*: rate [0-9.]+ Mbit/s, set by receiver")));
  EXPECT_THAT(debug, Not(Contains(HasSubstr("heartbeat"))));
  const std::vector<std::string> trace = lines_at(LogLevel::trace);
  EXPECT_THAT(trace, Contains(HasSubstr("trace sending heartbeat")));
  EXPECT_THAT(trace, Contains(ContainsRegex("trace from .*: report .* hello")));
}

TEST(Log, AHandlerThatThrowsHarmsNothing) {
  set_log_handler(LogLevel::trace, [](LogLevel, std::string_view) { throw std::logic_error(""); });
  run_a_stream();
  set_log_handler(LogLevel::off, {});
}

TEST(Log, AHandlerInCGetsItsContextUntilItIsRemoved) {
  std::vector<std::string> lines;
  const verbcast_log_handler keep = [](void* context, verbcast_log_level level, const char* line) {
    EXPECT_EQ(level, VERBCAST_LOG_INFO);
    static_cast<std::vector<std::string>*>(context)->emplace_back(line);
  };
  ASSERT_EQ(verbcast_set_log_handler(VERBCAST_LOG_INFO, keep, &lines), VERBCAST_OK);
  run_a_stream();
  ASSERT_EQ(verbcast_set_log_handler(VERBCAST_LOG_INFO, nullptr, nullptr), VERBCAST_OK);
  EXPECT_THAT(lines, Contains(HasSubstr("confirmed")));
  lines.clear();
  run_a_stream();
  EXPECT_THAT(lines, testing::IsEmpty());
}

}  // namespace
}  // namespace verbcast::test
