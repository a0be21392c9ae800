#include <thread>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

class Buffers : public testing::Test {
 public:
  Loan loan_with(const std::string& text) {
    Loan loan = endpoint.loan();
    while (!loan && endpoint.flush(patience)) loan = endpoint.loan();
    std::ranges::copy(as_bytes(text), loan.buffer().begin());
    loan.size = text.size();
    return loan;
  }

  Retained echo_and_retain(const std::string& text) {
    send_all(endpoint, member, std::array{Message{as_bytes(text)}});
    const auto batch = endpoint.receive_batch(patience);
    if (batch.size() != 1) throw std::runtime_error("no echo came");
    Retained retained = endpoint.retain(batch[0]);
    if (retained.payload().data() == batch[0].payload.data()) ++retained_in_place;
    return retained;
  }

  Endpoint endpoint = open({.send_depth = 8});
  Membership member = joined(endpoint, "239.77.20.1");
  std::size_t retained_in_place = 0;
};

TEST_F(Buffers, LoansAreSentInAnyOrderAndComeBack) {
  for (std::size_t round = 0; round < 10; ++round) {
    std::array loans{loan_with(pattern(900, round)), loan_with("two"),
                     loan_with(pattern(400, round))};
    EXPECT_GE(loans[0].buffer().size(), member.max_payload());
    loans[1].immediate = 2;
    ASSERT_TRUE(endpoint.flush(patience) && member.send(loans[2]) &&
                member.send(std::span(loans).first(2)));
    EXPECT_FALSE(loans[0] || loans[1] || loans[2]);
    EXPECT_EQ(receive_one(endpoint).text, pattern(400, round));
    EXPECT_EQ(receive_one(endpoint).text, pattern(900, round));
    EXPECT_EQ(receive_one(endpoint).immediate, 2U);
  }
}

TEST_F(Buffers, LoansRunOutAndAnUnsentOneIsReturned) {
  std::vector<Loan> loans(8);
  for (Loan& loan : loans) loan = endpoint.loan();
  EXPECT_TRUE(loans.back());
  EXPECT_FALSE(endpoint.loan());
  loans.pop_back();
  EXPECT_TRUE(endpoint.loan());
}

TEST_F(Buffers, ALoanThatCannotBeSentStaysWithTheCaller) {
  Loan loan = endpoint.loan();
  loan.size = loan.buffer().size() + 1;
  EXPECT_EQ(member.send(loan).status, Status::too_large);
  EXPECT_TRUE(loan);

  Endpoint other = open();
  Loan foreign = other.loan();
  Loan empty;
  EXPECT_EQ(member.send(foreign).status, Status::invalid_argument);
  EXPECT_EQ(member.send(empty).status, Status::invalid_argument);
}

TEST_F(Buffers, RetainingNeverStarvesReceiving) {
  std::vector<Retained> kept(200);
  for (std::size_t i = 0; i < kept.size(); ++i) kept[i] = echo_and_retain(pattern(600, i));
  for (std::size_t i = 0; i < kept.size(); ++i)
    ASSERT_EQ(as_text(kept[i].payload()), pattern(600, i));
  EXPECT_EQ(retained_in_place, 128U);
  kept.clear();
  echo_and_retain("in place again");
  EXPECT_EQ(retained_in_place, 129U);
}

TEST_F(Buffers, AnotherThreadMayReadAndReleaseWhatWasRetained) {
  std::jthread reader;
  for (std::size_t i = 0; i < 200; ++i) {
    reader = std::jthread([i, retained = echo_and_retain(pattern(600, i))] {
      EXPECT_EQ(as_text(retained.payload()), pattern(600, i));
    });
  }
}

TEST_F(Buffers, ARegionIsSentFromAndReportsItsCompletion) {
  const std::string memory = pattern(3000);
  const Bytes bytes = as_bytes(memory);
  Region region = endpoint.register_memory(bytes);
  waiting_events(endpoint);
  const int fd = endpoint.fd();

  const std::array mixed{bytes.subspan(500, 300), as_bytes("a"), as_bytes("b"), bytes.last(300)};
  const std::vector<Bytes> many(9, bytes.subspan(7, 100));  // More than a device gathers.
  const std::vector<Message> batch{{bytes.first(1000)}, {as_bytes("head"), mixed, 5}, {{}, many}};
  ASSERT_TRUE(member.send(batch, region));
  for (const Message& message : batch) {
    std::string expected(as_text(message.payload));
    for (const Bytes piece : message.rest) expected += as_text(piece);
    EXPECT_EQ(receive_one(endpoint).text, expected);
  }

  ASSERT_TRUE(readable(fd, patience));
  const Event event = next_event(endpoint);
  EXPECT_EQ(std::pair(event.kind, event.id), std::pair(EventKind::completed, region.id()));
  EXPECT_EQ(std::pair(region.sent(), region.completed()), std::pair(3UL, 3UL));
  EXPECT_FALSE(endpoint.next_event());
}

TEST_F(Buffers, ARegionCompletesManyMoreSendsThanTheQueueHolds) {
  const std::string memory = pattern(300);
  Region region = endpoint.register_memory(as_bytes(memory));
  const std::array batch{Message{as_bytes(memory)}};
  while (region.sent() < 100)
    ASSERT_TRUE(member.send(batch, region) || endpoint.wait_writable(patience));
  EXPECT_TRUE(region.wait(patience));
  EXPECT_EQ(region.completed(), 100U);

  Endpoint other = open();
  Region foreign = other.register_memory(as_bytes(memory));
  EXPECT_EQ(member.send(batch, foreign).status, Status::invalid_argument);
  EXPECT_THAT([&] { std::ignore = endpoint.register_memory({}); },
              fails_with(Status::invalid_argument, "byte"));
}

TEST_F(Buffers, AllOutliveTheirEndpoint) {
  const std::string memory = pattern(500);
  const Retained retained = echo_and_retain("kept");
  const Loan loan = loan_with("lent");
  Region region = endpoint.register_memory(as_bytes(memory));
  member.send(std::array{Message{as_bytes(memory)}}, region);
  endpoint = open();
  EXPECT_EQ(as_text(retained.payload()), "kept");
  EXPECT_EQ(as_text(loan.buffer().first(4)), "lent");
  EXPECT_TRUE(region.wait({}));
  EXPECT_EQ(region.completed(), 1U);
}

TEST_F(Buffers, ClosingAnEndpointLosesNothingThatItTook) {
  {
    Endpoint brief = open();
    Membership speaking = joined(brief, "239.77.20.1", send_only);
    send_all(brief, speaking, std::vector<Message>(100, {as_bytes("parting")}));
  }
  for (int i = 0; i < 100; ++i) ASSERT_EQ(receive_one(endpoint).text, "parting");
}

}  // namespace
}  // namespace verbcast::test
