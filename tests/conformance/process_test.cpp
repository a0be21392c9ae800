// The library as a guest in a process: its thread, its descriptors, and fork.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <set>
#include <thread>

#include "conformance/fixture.hpp"

namespace verbcast::test {
namespace {

using Ready = std::function<void()>;

/// The /proc folders of the threads that the library has started.
std::vector<std::filesystem::path> service_threads() {
  std::vector<std::filesystem::path> found;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "verbcast") found.push_back(task.path());
  }
  return found;
}

bool no_service_thread_is_left() {
  return eventually([] { return service_threads().empty(); });
}

std::string status_field(const std::filesystem::path& task, const std::string& key) {
  std::ifstream status(task / "status");
  std::string word;
  while (status >> word && word != key) {
  }
  status >> word;
  return word;
}

std::set<int> open_descriptors() {
  std::set<int> fds;
  for (int fd = 0; fd < 256; ++fd) {
    if (fcntl(fd, F_GETFD) >= 0) fds.insert(fd);
  }
  return fds;
}

TEST(Process, HasOneServiceThreadWhichBlocksSignalsAndEndsWithTheLastEndpoint) {
  ASSERT_TRUE(no_service_thread_is_left());
  {
    Endpoint first = open();
    Endpoint second = open();
    const std::array members{joined(first, "239.77.30.1"), joined(second, "any")};
    const auto threads = service_threads();
    ASSERT_EQ(threads.size(), 1U);
    const std::uint64_t blocked = std::stoull(status_field(threads[0], "SigBlk:"), nullptr, 16);
    for (const int number : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1}) {
      EXPECT_NE(blocked >> (number - 1) & 1U, 0U);
    }
  }
  EXPECT_TRUE(no_service_thread_is_left());
}

TEST(Process, LeaksNoDescriptorAndPassesNoneToExec) {
  const auto use = [](const std::function<void()>& meanwhile) {
    Endpoint endpoint = open();
    std::ignore = endpoint.fd();
    const std::array members{joined(endpoint, "239.77.30.2"), joined(endpoint, "ff15::77:30")};
    meanwhile();
  };
  use([] {});  // rdma-core keeps a few for good.
  const std::set<int> before = open_descriptors();
  use([&] {
    for (const int fd : open_descriptors()) {
      EXPECT_TRUE(before.contains(fd) || (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0) << fd;
    }
  });
  EXPECT_EQ(open_descriptors(), before);
}

TEST(Process, EndpointsOnManyThreadsShareTheControlGroup) {
  std::array<std::string, 4> addresses;
  std::latch all_joined(addresses.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(addresses.size());
    for (std::string& address : addresses) {
      threads.emplace_back([&] {
        for (int i = 0; i < 3; ++i) std::ignore = open().join(group("239.77.30.3"));
        Endpoint endpoint = open({.range = Prefix::parse("239.77.31.0/30")});
        const Membership member = endpoint.join(Group::any());
        while (member.state() == Membership::State::joining) endpoint.receive_batch();
        address = member.group().to_string();
        all_joined.arrive_and_wait();
      });
    }
  }
  EXPECT_THAT(addresses, testing::UnorderedElementsAre("239.77.31.0", "239.77.31.1", "239.77.31.2",
                                                       "239.77.31.3"));
}

TEST(Process, WithManualProgressNoThreadStartsAndPollingDefends) {
  Child defender([](const Ready& ready) {
    Endpoint endpoint =
        open({.progress = Progress::manual, .range = Prefix::parse("239.77.32.1/32")});
    const Membership member = joined(endpoint, "any");
    ASSERT_TRUE(service_threads().empty());
    ready();
    while (readable(endpoint.fd(), patience)) waiting_events(endpoint);
  });
  ASSERT_TRUE(defender.await_ready());
  EXPECT_FALSE(is_free("239.77.32.1"));
}

TEST(Process, ABusyMemberDefendsAfterTheAllocatorHasLeftAndUntilItDies) {
  Endpoint endpoint = open({.range = Prefix::parse("239.77.33.1/32")});
  Membership allocator = joined(endpoint, "any", send_only);
  Child member([](const Ready& ready) {
    Endpoint own = open();
    const Membership held = joined(own, "239.77.33.1", send_only);
    ready();
    pause();
  });
  ASSERT_TRUE(member.await_ready());
  allocator.leave();
  EXPECT_FALSE(is_free("239.77.33.1"));
  member.kill();
  EXPECT_TRUE(is_free("239.77.33.1"));
}

TEST(Fork, InheritedHandlesAreClosedAndTheirEndHarmsNobody) {
  std::optional<Endpoint> endpoint = open();
  Membership member = joined(*endpoint, "239.77.34.1");
  const std::string memory = pattern(300);
  Region region = endpoint->register_memory(as_bytes(memory));
  Loan loan = endpoint->loan();
  send_text(member, "retained");
  Retained retained;
  endpoint->receive([&](const Datagram& datagram) { retained = endpoint->retain(datagram); },
                    patience);
  send_text(member, "for the parent");

  Child child([&](const Ready&) {
    // These may get the numbers of the parent's descriptors and the addresses of its buffers.
    Endpoint own = open();
    Membership own_member = joined(own, "239.77.34.2");
    EXPECT_EQ(member.state(), Membership::State::left);
    EXPECT_EQ(member.send(as_bytes("from the child")).status, Status::closed);
    EXPECT_TRUE(endpoint->receive_batch().empty());
    EXPECT_THAT([&] { joined(*endpoint, "239.77.34.3"); }, fails_with(Status::closed, "fork"));
    member = {};
    region = {};
    loan = {};
    retained = {};
    endpoint.reset();
    send_text(own_member, "mine");
    EXPECT_EQ(receive_one(own).text, "mine");
  });
  EXPECT_TRUE(child.succeeded());

  send_text(member, "after");
  EXPECT_THAT(heard_from(*endpoint, *endpoint), testing::ElementsAre("for the parent", "after"));
  EXPECT_EQ(as_text(retained.payload()), "retained");
}

TEST(Fork, AChildsNewEndpointTalksWithItsParent) {
  Endpoint endpoint = open({.loopback = false});
  Membership member = joined(endpoint, "239.77.35.1");
  Child child([](const Ready& ready) {
    EXPECT_FALSE(is_free("239.77.35.1"));
    Endpoint own = open({.loopback = false});
    Membership own_member = joined(own, "239.77.35.1");
    ready();
    send_text(own_member, receive_one(own).text + " and child");
  });
  ASSERT_TRUE(child.await_ready());
  send_text(member, "parent");
  EXPECT_EQ(receive_one(endpoint).text, "parent and child");
  EXPECT_TRUE(child.succeeded());
}

TEST(Fork, AChildDoesNotKeepItsDeadParentInTheGroup) {
  std::array<int, 2> lifeline{};
  ASSERT_EQ(pipe(lifeline.data()), 0);
  Child parent([&](const Ready& ready) {
    Endpoint endpoint = open();
    const Membership member = joined(endpoint, "239.77.36.1");
    const Child orphan([&](const Ready&) {
      close(lifeline[1]);
      ready();
      readable(lifeline[0], 2 * patience);
    });
    pause();
  });
  ASSERT_TRUE(parent.await_ready());
  EXPECT_EQ(kernel_has_joined("239.77.36.1"), joins_in_the_kernel());
  parent.kill();
  EXPECT_TRUE(eventually([] { return !kernel_has_joined("239.77.36.1"); }));
  EXPECT_TRUE(on_infiniband() || is_free("239.77.36.1"));
  for (const int end : lifeline) close(end);
}

}  // namespace
}  // namespace verbcast::test
