// What only the shm fabric promises.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include <list>
#include <map>
#include <random>
#include <thread>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

using namespace std::chrono_literals;
using Ready = std::function<void()>;

/// Its number, and then bytes and a size that follow from that.
std::string numbered(std::uint32_t number) { return pattern(number * 7919 % 3000, number); }

void send_numbered(Membership& member, std::uint32_t number) {
  const std::string text = numbered(number);
  ASSERT_TRUE(member.send({as_bytes(text), {}, number}));
}

/// Checks that each datagram is whole, and follows the last from its sender.
struct Checker {
  void operator()(const Datagram& datagram) {
    const std::uint32_t number = datagram.immediate.value();
    if (as_text(datagram.payload) != numbered(number) ||
        number <= std::exchange(last[datagram.source], number)) {
      throw std::runtime_error("a datagram is torn, or out of order");
    }
  }

  std::map<Peer, std::uint32_t> last;
};

/// Runs `body` in a process that has a /dev/shm of its own.
bool with_own_memory(const char* options, const std::function<void()>& body) {
  return Child([&](const Ready&) {
           ASSERT_EQ(unshare(CLONE_NEWNS), 0);
           ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
           ASSERT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, options), 0);
           body();
         })
      .succeeded();
}

std::size_t kib_in_use() {
  struct statvfs status{};
  statvfs("/dev/shm", &status);
  return (status.f_blocks - status.f_bfree) * status.f_frsize / 1024;
}

void fill_ring(Membership& member) {
  const std::string text = pattern(60'000);
  for (int i = 0; i < 100; ++i) send_text(member, text);
}

/// From now on, any of them ends the process. The sanitizers make others.
void forbid_the_fabrics_calls() {
  std::vector<sock_filter> rules{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const long call : {SYS_sendmsg, SYS_recvmsg, SYS_fallocate, SYS_epoll_ctl, SYS_epoll_pwait,
                          SYS_ppoll, SYS_fcntl, SYS_read,
#ifdef SYS_epoll_wait
                          SYS_epoll_wait
#endif
       }) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(call), 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(rules.size()), rules.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST(Shm, AReceiverThatIsAwayIsOverrunAndCountsExactlyWhatItMissed) {
  Endpoint sender = open({.send_depth = 16});
  Endpoint receiver = open();
  Membership speaking = joined(sender, "ff15::77:40", send_only);
  Membership other = joined(sender, "ff15::77:41");
  send_numbered(speaking, 1);  // Before the join, and so neither got nor missed.
  const Membership listening = joined(receiver, "ff15::77:40");
  Checker checker;
  for (std::uint32_t round = 1; round <= 2; ++round) {
    for (std::uint32_t i = 1; i <= 1000; ++i) {
      send_text(other, "for others");
      send_numbered(speaking, (1000 * round) + i);
    }
    while (receiver.receive(checker) > 0) {
    }
    EXPECT_EQ(checker.last[speaking.source()], (1000 * round) + 1000);
    EXPECT_EQ(receiver.counters().received + receiver.counters().dropped_overflow, 1000 * round);
  }
  EXPECT_THAT(receiver.counters().received, testing::AllOf(testing::Gt(100U), testing::Lt(400U)));
}

TEST(Shm, NobodyGetsWhatWasSentBeforeItJoined) {
  Endpoint sender = open();
  Endpoint receiver = open();
  Membership first = joined(sender, "ff15::77:42");
  Membership second = joined(sender, "ff15::77:43");
  const Membership early = joined(receiver, "ff15::77:42");
  send_text(first, "wanted");
  send_text(second, "too early");
  const Membership late = joined(receiver, "ff15::77:43");
  EXPECT_THAT(heard_from(sender, receiver), testing::ElementsAre("wanted"));
}

TEST(Shm, ThreadsThatOverrunEachOtherSeeNothingTornAndNoSleeperIsForgotten) {
  std::atomic<int> done = 0;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&done] {
      Endpoint endpoint = open({.send_depth = 1});
      Membership member = joined(endpoint, "ff15::77:44");
      Checker checker;
      for (std::uint32_t number = 1; done < 3; ++number) {
        send_numbered(member, number);
        if (number % 400 == 0) endpoint.receive(checker);
        if (number == 4000) ++done;
      }
      EXPECT_GT(endpoint.counters().dropped_overflow, 0U);
    });
  }
  threads.clear();

  std::array ends{open({.loopback = false}), open({.loopback = false})};
  std::array members{joined(ends[0], "ff15::77:45"), joined(ends[1], "ff15::77:45")};
  const auto rally = [&](std::size_t side) {
    for (int i = 0; i < 3000; ++i) {
      const auto start = std::chrono::steady_clock::now();
      if (side == 0) send_text(members[0], "ping");
      receive_one(ends[side]);
      // A wait that times out still finds the datagram.
      ASSERT_LT(std::chrono::steady_clock::now() - start, patience);
      if (side == 1) send_text(members[1], "pong");
    }
  };
  const std::jthread other(rally, 1);
  rally(0);
}

TEST(Shm, ProcessesKilledAndStoppedAtRandomHarmNobody) {
  // They open and close too, so that every step of that is hit.
  const auto churn = [](const Ready& ready) {
    for (ready();;) {
      Endpoint endpoint = open({.progress = Progress::manual, .send_depth = 1});
      Membership member = joined(endpoint, "ff15::77:46");
      Checker checker;
      for (std::uint32_t number = 1; number < 300; ++number) {
        send_numbered(member, number);
        if (number % 100 == 0) endpoint.receive(checker, 1ms);
      }
    }
  };
  EXPECT_TRUE(with_own_memory("", [&] {
    std::mt19937 random(1);
    std::list<Child> others;
    for (int round = 0; round < 60; ++round) {
      while (others.size() < 3) ASSERT_TRUE(others.emplace_back(churn).await_ready());
      std::this_thread::sleep_for(1us * (random() % 2000));
      for (const Child& each : others) ASSERT_TRUE(each.stop());

      // With all of them frozen wherever they were, a newcomer joins and is heard.
      Endpoint endpoint = open({.progress = Progress::manual});
      Membership member = joined(endpoint, "ff15::77:46");
      send_numbered(member, 1);
      Checker checker;
      while (!checker.last.contains(member.source()))
        ASSERT_GT(endpoint.receive(checker, patience), 0U);
      if (random() % 2 == 0) others.pop_front();
      for (const Child& each : others) each.resume();
      while (checker.last.size() < 2) ASSERT_GT(endpoint.receive(checker, patience), 0U);
      if (random() % 4 == 0) others.pop_back();
    }
  }));
}

TEST(Shm, AStreamRepairsWhatItsRingOverwrote) {
  StreamReceiver receiver(group("ff15::77:51"), {.endpoint = {.progress = Progress::manual}});
  StreamSender sender(group("ff15::77:51"), {.endpoint = {.send_depth = 1}, .min_receivers = 1});
  ASSERT_EQ(receiver.receive(patience).size(), 1U);
  const std::string message = pattern(1 << 20);
  ASSERT_TRUE(sender.send(as_bytes(message)));
  ASSERT_TRUE(eventually([&] { return sender.counters().packet_bytes > 300'000; }));
  const auto batch = receiver.receive(patience);
  EXPECT_TRUE(batch.size() == 1 && as_text(batch[0].payload) == message);
  EXPECT_GT(receiver.endpoint().counters().dropped_overflow, 0U);
}

TEST(Shm, MemoryGoesWhenMembersLeaveOrDie) {
  EXPECT_TRUE(with_own_memory("", [] {
    const auto blast = [](const Ready& ready) {
      Endpoint endpoint = open({.progress = Progress::manual});
      Membership member = joined(endpoint, "ff15::77:47");
      fill_ring(member);
      ready();
      pause();
    };
    Child lonely(blast);
    ASSERT_TRUE(lonely.await_ready());
    EXPECT_GT(kib_in_use(), 4096U);
    lonely.kill();
    EXPECT_LE(kib_in_use(), 8U);  // Its table, until the next endpoint comes.
    {
      Endpoint endpoint = open({.answer_pings = false});  // That takes a ring until it closes.
      Membership member = joined(endpoint, "ff15::77:47");
      Child sender(blast);
      ASSERT_TRUE(sender.await_ready());
      receive_one(endpoint);
      member.leave();
      while (!endpoint.receive_batch().empty()) {
      }
      EXPECT_GT(kib_in_use(), 4096U);
      sender.kill();
      EXPECT_TRUE(eventually([] { return kib_in_use() <= 8; }));
    }
    EXPECT_TRUE(std::filesystem::is_empty("/dev/shm") && kib_in_use() == 0);
  }));
}

TEST(Shm, AFullOrMissingFileSystemIsAnErrorInWords) {
  EXPECT_TRUE(with_own_memory("size=512k", [] {
    Endpoint first = open();
    Membership member = joined(first, "ff15::77:48");
    // The ring stops growing, and still works.
    fill_ring(member);
    send_text(member, "last");
    while (receive_one(first).text != "last") {
    }
    Endpoint second = open();
    EXPECT_THAT([&] { joined(second, "ff15::77:48"); },
                fails_with(Status::no_resources, "/dev/shm", "No space", "udp"));
  }));
  EXPECT_TRUE(with_own_memory("size=4k", [] {
    EXPECT_THAT([] { open(); }, fails_with(Status::no_resources, "/dev/shm"));
    EXPECT_TRUE(std::filesystem::is_empty("/dev/shm"));
    ASSERT_EQ(mount("tmpfs", "/dev", "tmpfs", 0, ""), 0);
    EXPECT_THAT([] { open(); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("/dev/shm: No such file")));
  }));
}

TEST(Shm, GroupsArePrivateToTheNetworkNamespaceAndToTheUser) {
  Endpoint endpoint = open();
  const Membership member = joined(endpoint, "239.77.49.1");
  // Where only one user is mapped, as without root, a new user namespace stands for another user.
  for (const auto& estrange : std::array<std::function<bool()>, 2>{
           [] { return unshare(CLONE_NEWNET) == 0; },
           [] { return setuid(4321) == 0 || unshare(CLONE_NEWUSER) == 0; }}) {
    EXPECT_TRUE(Child([&](const Ready&) {
                  ASSERT_TRUE(estrange());
                  Endpoint own = open({.range = Prefix::parse("239.77.49.1/32")});
                  Membership stranger = joined(own, "any");
                  send_text(stranger, "unheard");
                  EXPECT_EQ(receive_one(own).text, "unheard");
                }).succeeded());
  }
  EXPECT_THAT(heard_from(endpoint, endpoint), testing::IsEmpty());
}

TEST(Shm, SpinningTakesNoSystemCall) {
  EXPECT_TRUE(Child([](const Ready&) {
                Endpoint sender = open();
                Endpoint receiver = open();
                Membership speaking = joined(sender, "ff15::77:50", send_only);
                const Membership listening = joined(receiver, "ff15::77:50");
                fill_ring(speaking);
                while (!receiver.receive_batch().empty()) {
                }
                forbid_the_fabrics_calls();
                for (int i = 0; i < 10'000; ++i) {
                  ASSERT_TRUE(receiver.receive_batch().empty() && speaking.send(as_bytes("x")));
                  ASSERT_EQ(receiver.receive_batch().size(), 1U);
                }
                _exit(HasFailure() ? 1 : 0);
              }).succeeded());
}

}  // namespace
}  // namespace verbcast::test
