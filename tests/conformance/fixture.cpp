#include "conformance/fixture.hpp"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iomanip>
#include <iterator>
#include <thread>

namespace verbcast::test {

std::chrono::milliseconds claim_time() {
  const char* const claim_ms = secure_getenv("CONFORMANCE_CLAIM_MS");
  return std::chrono::milliseconds(claim_ms != nullptr ? std::stoi(claim_ms) : 0);
}

Endpoint open(EndpointOptions options) {
  options.claim_time = std::max(options.claim_time, claim_time());
  return Endpoint(options);
}

std::vector<std::string> heard_from(Endpoint& sender, Endpoint& receiver) {
  const Membership listening = joined(receiver, "239.77.255.1", {.loopback = true});
  Membership marking = joined(sender, "239.77.255.1", send_only);
  send_text(marking, "mark");
  std::vector<std::string> texts;
  for (Received got = receive_one(receiver); got.group != listening.group();
       got = receive_one(receiver)) {
    texts.push_back(got.text);
  }
  return texts;
}

void send_all(Endpoint& endpoint, Membership& member, std::span<const Message> batch) {
  while (!batch.empty()) {
    const SendResult result = member.send(batch);
    batch = batch.subspan(result.sent);
    if (!result && (result.status != Status::queue_full || !endpoint.wait_writable(patience))) {
      throw std::runtime_error(result.message());
    }
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

bool is_free(const std::string& address) try {
  // Long enough for a defender that has to wait for a core.
  Endpoint endpoint =
      open({.range = Prefix::parse(address + "/32"), .claim_time = std::chrono::milliseconds(300)});
  return joined(endpoint, "any").group() == group(address);
} catch (const Error& error) {
  EXPECT_EQ(error.status(), Status::range_full) << error.what();
  return false;
}

bool kernel_has_joined(const char* address) {
  std::ostringstream hex;
  hex << std::hex << std::uppercase << std::setw(8) << std::setfill('0') << inet_addr(address);
  std::ifstream table("/proc/net/igmp");
  return std::find(std::istream_iterator<std::string>(table), {}, hex.str()) !=
         std::istream_iterator<std::string>();
}

bool on_infiniband() {
  const std::optional<RdmaPort> port = Endpoint().interface().rdma;
  return port && port->link == LinkType::infiniband;
}

bool joins_in_the_kernel() { return Endpoint().fabric() != FabricKind::shm && !on_infiniband(); }

// A thread's id is its stack, and ThreadSanitizer still counts the parent's threads as alive.
static void outgrow_inherited_stacks() {
  pthread_attr_t attributes;
  std::size_t size = 0;
  pthread_getattr_default_np(&attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, size + (1 << 20));
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

Child::Child(const std::function<void(const std::function<void()>&)>& body) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  pid_ = fork();
  if (pid_ == 0) {
    alarm(3 * patience.count());
    outgrow_inherited_stacks();
    EXPECT_NO_THROW(body([&] { EXPECT_EQ(write(ends[1], "!", 1), 1); }));
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  close(ends[1]);
  ready_ = ends[0];
}

bool Child::await_ready() const {
  char byte = 0;
  return readable(ready_, patience) && read(ready_, &byte, 1) == 1;
}

bool Child::succeeded() {
  int status = -1;
  waitpid(std::exchange(pid_, -1), &status, 0);
  close(ready_);
  return status == 0;
}

bool Child::stop() const {
  ::kill(pid_, SIGSTOP);
  siginfo_t status{};
  return waitid(P_PID, static_cast<id_t>(pid_), &status, WSTOPPED | WEXITED | WNOWAIT) == 0 &&
         status.si_code == CLD_STOPPED;
}

void Child::resume() const { ::kill(pid_, SIGCONT); }

void Child::kill() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  succeeded();
}

}  // namespace verbcast::test
