// What only the `verbs` fabric does, <verbcast/verbs.h> above all.
#include <sys/resource.h>
#include <unistd.h>
#include <verbcast/verbs.h>

#include "conformance/c_api.hpp"

namespace verbcast::test {
namespace {

/// A queue pair that is not the library's.
class VerbsOwnQueuePair : public testing::Test {
 public:
  VerbsOwnQueuePair() {
    ibv_qp_init_attr init{};
    init.send_cq = init.recv_cq = cq.get();
    init.cap = {1, 1, 1, 1, 0};
    init.qp_type = IBV_QPT_UD;
    qp.reset(ibv_create_qp(pd.get(), &init));
  }

  void start(std::uint32_t qkey) const {
    ibv_qp_attr attributes{};
    ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE);
    attributes.qp_state = IBV_QPS_INIT;
    attributes.port_num = 1;
    attributes.qkey = qkey;
    ASSERT_EQ(ibv_modify_qp(qp.get(), &attributes,
                            IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
              0);
    attributes.qp_state = IBV_QPS_RTR;
    ASSERT_EQ(ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE), 0);
  }

  /// Whether what an ordinary endpoint sends to the group reaches the queue pair.
  bool hears(const char* text) {
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer.data()), sizeof buffer, mr->lkey};
    ibv_recv_wr request{0, nullptr, &piece, 1};
    ibv_recv_wr* refused = nullptr;
    ibv_post_recv(qp.get(), &request, &refused);
    Endpoint sender = open();
    Membership speaking = joined(sender, text, send_only);
    send_text(speaking, "to your own");
    ibv_wc done{};
    return eventually([&] { return ibv_poll_cq(cq.get(), 1, &done) == 1; }) &&
           std::string_view(buffer.data(), done.byte_len).substr(sizeof(ibv_grh)) == "to your own";
  }

  template <typename T>
  using Owned = std::unique_ptr<T, int (*)(T*)>;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices{ibv_get_device_list(nullptr),
                                                               ibv_free_device_list};
  Owned<ibv_context> context{ibv_open_device(*devices), ibv_close_device};
  Owned<ibv_pd> pd{ibv_alloc_pd(context.get()), ibv_dealloc_pd};
  Owned<ibv_cq> cq{ibv_create_cq(context.get(), 4, nullptr, nullptr, 0), ibv_destroy_cq};
  std::array<char, 128> buffer{};
  Owned<ibv_mr> mr{(ibv_reg_mr)(pd.get(), buffer.data(), buffer.size(), IBV_ACCESS_LOCAL_WRITE),
                   ibv_dereg_mr};
  Owned<ibv_qp> qp{nullptr, [](ibv_qp* own) {
                     EXPECT_EQ(ibv_destroy_qp(own), 0) << "it is still attached";
                     return 0;
                   }};
  CEndpoint endpoint = c_open(nullptr, verbcast_verbs_open);
};

TEST_F(VerbsOwnQueuePair, IsGivenTheGroupsValuesAndAttachedInEitherFamily) {
  start(0xb1b);
  for (const char* text : {"239.77.60.1,qkey=0xb1b", "ff15::77:60,qkey=0xb1b"}) {
    const CMembership member = c_joined(endpoint, text);
    auto info = sized<verbcast_verbs_group>();
    ok(verbcast_verbs_query(member.get(), &info));
    EXPECT_STREQ(info.device, context->device->name);
    EXPECT_EQ(std::bit_cast<IpAddress>(info.mgid), group(text).address());
    EXPECT_EQ(std::tuple(info.qkey, info.remote_qpn, info.mlid, info.ah_attr.grh.hop_limit),
              std::tuple(0xb1bU, 0xffffffU, 0, 1));
    ok(verbcast_verbs_attach(member.get(), qp.get()));
    EXPECT_TRUE(hears(text));
    expect_failure(verbcast_send(member.get(), "x", 1), VERBCAST_E_UNSUPPORTED, "cannot");
  }
}

TEST_F(VerbsOwnQueuePair, IsCheckedBeforeItIsAttached) {
  const CMembership member = c_joined(endpoint, "239.77.60.2");
  expect_failure(verbcast_verbs_attach(member.get(), qp.get()), VERBCAST_E_INVALID_ARGUMENT,
                 "INIT");
  start(0xb1b);
  expect_failure(verbcast_verbs_attach(member.get(), qp.get()), VERBCAST_E_KEY_MISMATCH,
                 "Q_Key 0x1234567, but the queue pair has 0xb1b");
  expect_failure(verbcast_verbs_detach(member.get(), qp.get()), VERBCAST_E_INVALID_ARGUMENT,
                 "not attached");

  auto options = sized<verbcast_join_options>();
  options.send_only = true;
  const CMembership sender = c_joined(endpoint, "239.77.60.2", &options);
  expect_failure(verbcast_verbs_attach(sender.get(), qp.get()), VERBCAST_E_INVALID_ARGUMENT,
                 "send-only");
}

TEST_F(VerbsOwnQueuePair, StaysAttachedWhileAnyMembershipWantsIt) {
  start(0x01234567);
  CMembership first = c_joined(endpoint, "239.77.60.3");
  const CMembership second = c_joined(endpoint, "239.77.60.3");
  ok(verbcast_verbs_attach(first.get(), qp.get()));
  ok(verbcast_verbs_attach(second.get(), qp.get()));
  first.reset();
  EXPECT_TRUE(hears("239.77.60.3"));
  ok(verbcast_verbs_detach(second.get(), qp.get()));
  qp.reset();
}

TEST(Verbs, TooLittleLockedMemoryIsNamed) {
  Child unprivileged([](const auto&) {
    const rlimit limit{65536, 65536};
    ASSERT_TRUE(setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && setuid(65534) == 0);
    EXPECT_THAT([] { open(); }, fails_with(Status::no_resources, "limited to 64 KiB", "ulimit -l"));
  });
  EXPECT_TRUE(unprivileged.succeeded());
}

TEST(Verbs, TheDevicesLimitOnOneGroupIsNamed) {
  std::vector<std::pair<Endpoint, Membership>> members;
  const auto add = [&] {
    Endpoint endpoint = open({.send_depth = 1, .receive_depth = 1});
    Membership member = joined(endpoint, "239.77.60.4");
    members.emplace_back(std::move(endpoint), std::move(member));
  };
  const std::uint32_t limit = open().interface().rdma.value().max_attachments_per_group;
  while (members.size() < limit) add();
  EXPECT_THAT(
      add, fails_with(Status::no_resources, "allows " + std::to_string(limit) + " on one group"));
}

// Each hop limit has a queue pair of its own for the control group, as each process has.
TEST(Verbs, MoreProcessesThanFitTheControlGroupDefendTheirGroups) {
  std::vector<std::pair<Endpoint, Membership>> members;
  const std::uint32_t limit = open().interface().rdma.value().max_attachments_per_group;
  for (std::uint8_t each = 2; members.size() < limit + 1; ++each) {
    Endpoint endpoint = open({.hop_limit = each, .send_depth = 1, .receive_depth = 1});
    Membership member = joined(endpoint, "239.77.61." + std::to_string(each));
    members.emplace_back(std::move(endpoint), std::move(member));
  }
  Endpoint late = open({.range = Prefix::parse(members.back().second.group().to_string() + "/32"),
                        .claim_time = patience / 2});
  EXPECT_THAT([&] { joined(late, "any"); }, fails_with(Status::range_full, "full"));
}

TEST(Verbs, AReplyToAUdpEndpointIsUnsupported) {
  Endpoint endpoint = open();
  const Peer udp{joined(endpoint, "239.77.60.5").source().gid, Qpn{0xfe8000}};
  EXPECT_EQ(endpoint.reply(udp, as_bytes("x")).status, Status::unsupported);
}

TEST(Verbs, RepliesToAHostThatIsNotThereHoldNobodyUpAndAreCounted) {
  Endpoint endpoint = open({.send_depth = 4});
  const Peer absent{IpAddress::parse("10.77.0.250").value().gid, Qpn{17}};
  EXPECT_EQ(endpoint.reply(absent, std::vector<Message>(9)).sent, 9U);
  EXPECT_TRUE(endpoint.wait_writable({}));
  EXPECT_EQ(endpoint.counters().dropped_unsent, 5U);
  ASSERT_TRUE(endpoint.flush(patience));
  EXPECT_EQ(endpoint.counters().dropped_unsent, 9U);
}

}  // namespace
}  // namespace verbcast::test
