#include "conformance/c_api.hpp"

#include <arpa/inet.h>

#include <cstring>

namespace verbcast::test {
namespace {

std::string text_of(const verbcast_group& group) {
  std::array<char, VERBCAST_TEXT_SIZE> text{};
  ok(verbcast_group_to_text(&group, text.data(), text.size()));
  return text.data();
}

class CApi : public testing::Test {
 public:
  std::string receive() {
    if (ok(verbcast_receive(endpoint.get(), &last, 1, c_patience)) != 1) return "nothing came";
    return {static_cast<const char*>(last.payload), last.size};
  }

  CEndpoint endpoint = c_open();
  CMembership member = c_joined(endpoint, "239.77.40.1");
  verbcast_datagram last{};
};

TEST_F(CApi, JoinsASockaddrAndReportsEvents) {
  auto event = sized<verbcast_event>();
  ASSERT_EQ(verbcast_next_event(endpoint.get(), &event, 0), 1);
  sockaddr_in address{AF_INET, htons(5000), {inet_addr("239.77.40.2")}, {}};
  verbcast_membership* second = nullptr;
  ok(verbcast_join_sockaddr(endpoint.get(), reinterpret_cast<sockaddr*>(&address), sizeof address,
                            nullptr, &second));
  ASSERT_EQ(verbcast_next_event(endpoint.get(), &event, c_patience), 1);
  auto info = sized<verbcast_membership_info>();
  ok(verbcast_membership_query(second, &info));
  EXPECT_EQ(std::tuple(event.kind, event.id, text_of(event.group), info.state, info.qkey),
            std::tuple(VERBCAST_EVENT_JOINED, info.id, "239.77.40.2", VERBCAST_STATE_JOINED,
                       0x01234567U));

  ok(verbcast_send(second, "hello", 5));
  EXPECT_EQ(receive(), "hello");
  EXPECT_TRUE(verbcast_group_equal(&last.group, &info.group));
  EXPECT_EQ(last.source.qpn, info.source.qpn);
  sockaddr_storage back{};
  address.sin_port = 0;
  ASSERT_EQ(verbcast_group_to_sockaddr(&last.group, &back), static_cast<int>(sizeof address));
  EXPECT_EQ(std::memcmp(&back, &address, sizeof address), 0);

  verbcast_leave(second);
  ASSERT_EQ(verbcast_next_event(endpoint.get(), &event, 0), 1);
  EXPECT_EQ(std::pair(event.kind, event.id), std::pair(VERBCAST_EVENT_LEFT, info.id));
  EXPECT_EQ(verbcast_next_event(endpoint.get(), &event, 0), 0);
}

TEST_F(CApi, OptionsReachTheEndpointAndTheJoin) {
  auto options = sized<verbcast_endpoint_options>();
  options.range = "239.77.41.1/32";
  options.has_qkey = true;
  options.qkey = 7;
  options.loopback = VERBCAST_LOOPBACK_OFF;
  endpoint = c_open(&options);
  auto join = sized<verbcast_join_options>();
  join.loopback = VERBCAST_LOOPBACK_ON;
  const CMembership muted = c_joined(endpoint, "239.77.41.2");
  const CMembership loud = c_joined(endpoint, "any", &join);
  join.send_only = true;
  const CMembership sender = c_joined(endpoint, "239.77.41.3", &join);
  for (const CMembership* each : {&muted, &sender, &loud}) ok(verbcast_send(each->get(), "x", 1));
  receive();
  EXPECT_EQ(text_of(last.group), "239.77.41.1,qkey=0x7");

  auto counters = sized<verbcast_counters>();
  ok(verbcast_endpoint_counters(endpoint.get(), &counters));
  EXPECT_EQ(std::tuple(counters.sent, counters.received, counters.dropped_own_echo),
            std::tuple(3U, 1U, 1U));
  for (const CMembership* each : {&muted, &loud}) {
    auto own = sized<verbcast_group_counters>();
    ok(verbcast_membership_counters(each->get(), &own));
    EXPECT_EQ(std::pair(own.sent_bytes, own.received_bytes),
              std::pair(1UL, each == &loud ? 1UL : 0UL));
  }

  verbcast_membership* full = nullptr;
  ok(verbcast_join(endpoint.get(), "any", nullptr, &full));
  expect_failure(verbcast_membership_wait(full, c_patience), VERBCAST_E_RANGE_FULL,
                 "239.77.41.1/32");
  verbcast_leave(full);
}

TEST_F(CApi, SendsBatchesAndReplies) {
  std::string head = "head";
  std::string large = pattern(70'000);
  const std::array pieces{iovec{head.data(), 4}, iovec{large.data(), 3},
                          iovec{large.data(), large.size()}};
  std::vector<verbcast_message> batch(150, {pieces.data(), 2, 9, true});
  batch.push_back({pieces.data(), 3, 0, false});
  ASSERT_EQ(verbcast_send_batch(member.get(), batch.data(), batch.size()), 150);
  expect_failure(verbcast_send_batch(member.get(), &batch.back(), 1), VERBCAST_E_TOO_LARGE,
                 "limit of");
  for (int i = 0; i < 150; ++i) ASSERT_EQ(receive(), head + large.substr(0, 3));
  EXPECT_TRUE(last.has_immediate && last.immediate == 9 && !last.is_reply);

  const verbcast_message empty{};
  EXPECT_EQ(verbcast_reply(endpoint.get(), &last.source, &empty, 1), 1);
  EXPECT_EQ(verbcast_flush(endpoint.get(), c_patience), VERBCAST_OK);
  EXPECT_EQ(receive(), "");
  EXPECT_TRUE(last.is_reply);
}

TEST_F(CApi, OffersEveryBufferMode) {
  std::array<verbcast_loan, 2> loans{};
  for (verbcast_loan& loan : loans) ok(verbcast_loan_take(endpoint.get(), &loan));
  std::memcpy(loans[0].buffer, "lent", loans[0].size = 4);
  loans[1].size = loans[1].capacity + 1;
  EXPECT_EQ(verbcast_send_loans(member.get(), loans.data(), 2), 1);
  EXPECT_TRUE(loans[0].buffer == nullptr && loans[1].buffer != nullptr);
  for (verbcast_loan& loan : loans) verbcast_loan_release(&loan);
  EXPECT_EQ(receive(), "lent");
  verbcast_retained retained{};
  ok(verbcast_retain(endpoint.get(), &last, &retained));

  std::string memory = pattern(800);
  verbcast_region* region = nullptr;
  ok(verbcast_region_register(endpoint.get(), memory.data(), memory.size(), &region));
  const iovec all{memory.data(), memory.size()};
  const verbcast_message message{&all, 1, 0, false};
  EXPECT_EQ(verbcast_send_in_place(member.get(), region, &message, 1), 1);
  ok(verbcast_region_wait(region, c_patience));
  EXPECT_EQ(verbcast_region_completed(region), 1U);
  EXPECT_EQ(receive(), memory);

  endpoint.reset();
  EXPECT_EQ(std::string_view(static_cast<const char*>(retained.payload), retained.size), "lent");
  expect_failure(verbcast_send(member.get(), "x", 1), VERBCAST_E_CLOSED, "closed");
  verbcast_retained_release(&retained);
  verbcast_region_deregister(region);
}

TEST_F(CApi, BadArgumentsAreNamed) {
  constexpr verbcast_status invalid = VERBCAST_E_INVALID_ARGUMENT;
  verbcast_membership* none = nullptr;
  expect_failure(verbcast_join(endpoint.get(), "10.0.0.1", nullptr, &none), invalid,
                 "not a multicast");
  expect_failure(verbcast_join(endpoint.get(), nullptr, nullptr, &none), invalid, "group is null");
  expect_failure(verbcast_join(nullptr, "any", nullptr, &none), invalid, "endpoint is null");
  const verbcast_join_options unsized{};
  expect_failure(verbcast_join(endpoint.get(), "any", &unsized, &none), invalid,
                 "options->size is 0");
  EXPECT_EQ(none, nullptr);
  expect_failure(verbcast_send(member.get(), nullptr, 1), invalid, "payload is null");
  const verbcast_message hollow{nullptr, 1, 0, false};
  expect_failure(verbcast_send_batch(member.get(), &hollow, 1), invalid, "pieces");

  auto info = sized<verbcast_membership_info>();
  ok(verbcast_membership_query(member.get(), &info));
  std::array<char, 11> tight{};
  expect_failure(verbcast_group_to_text(&info.group, tight.data(), tight.size()),
                 VERBCAST_E_TOO_LARGE, "needs 12 bytes");
}

TEST_F(CApi, StructsOfOtherVersionsWork) {
  struct Newer {
    verbcast_endpoint_options known;
    std::uint64_t unknown;
  } newer{};
  newer.known.size = sizeof newer;
  EXPECT_TRUE(c_open(&newer.known));
  newer.unknown = 1;
  verbcast_endpoint* none = nullptr;
  expect_failure(verbcast_endpoint_open(&newer.known, &none), VERBCAST_E_UNSUPPORTED,
                 "does not have");

  ok(verbcast_send(member.get(), "x", 1));
  verbcast_counters older{};
  older.size = offsetof(verbcast_counters, sent_bytes);
  ok(verbcast_endpoint_counters(endpoint.get(), &older));
  EXPECT_EQ(std::pair(older.sent, older.sent_bytes), std::pair(1UL, 0UL));
}

TEST_F(CApi, ListsAndFindsInterfaces) {
  const verbcast_interface* list = nullptr;
  ok(verbcast_interfaces_list(&list));
  const verbcast_interface* each = list;
  for (const Interface& expected : list_interfaces()) {
    ASSERT_NE(each, nullptr);
    EXPECT_EQ(
        std::tuple(std::string(each->name), each->mtu, each->address_count, each->rdma != nullptr),
        std::tuple(expected.name, expected.mtu, expected.addresses.size(),
                   expected.rdma.has_value()));
    if (expected.rdma) {
      EXPECT_EQ(each->rdma->device, expected.rdma->device);
    }
    each = each->next;
  }
  verbcast_interfaces_free(list);

  ok(verbcast_interfaces_find("127.0.0.1", &list));
  EXPECT_TRUE(list->loopback && list->next == nullptr && list->addresses[0].prefix_length == 8);
  verbcast_interfaces_free(list);
  expect_failure(verbcast_interfaces_find("nope", &list), VERBCAST_E_NO_SUCH_INTERFACE,
                 "lo (127.0.0.1)");
}

}  // namespace
}  // namespace verbcast::test
