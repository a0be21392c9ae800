// The conformance suite runs on whatever VERBCAST_INTERFACE names, with echo_peer running on
// another host of that network. Suites named Udp*, Verbs* and Shm* are for one fabric; the rest
// hold on all. Huge is too slow to run everywhere.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "support/allocation_count.hpp"
#include "support/matchers.hpp"

namespace verbcast::test {

inline constexpr JoinOptions send_only{.role = Role::send_only};

/// CONFORMANCE_CLAIM_MS, since an emulated host is slow to answer.
std::chrono::milliseconds claim_time();
/// With at least that claim time.
Endpoint open(EndpointOptions options = {});

/// What `receiver` gets up to the point where `sender` has been heard on a group of their own. The
/// network keeps the order of one endpoint's datagrams, so what is missing then will never come.
std::vector<std::string> heard_from(Endpoint& sender, Endpoint& receiver);

/// Sends all of `batch`, waiting for room.
void send_all(Endpoint& endpoint, Membership& member, std::span<const Message> batch);

/// Waits until `condition` holds, or returns false after `patience`.
bool eventually(const std::function<bool()>& condition);

/// Whether another claim could have `address` now.
bool is_free(const std::string& address);

bool on_infiniband();
/// Whether this host is in an IPv4 group, and so reports it by IGMP.
bool kernel_has_joined(const char* address);
/// Whether a full member makes that so. On shm and InfiniBand, IP knows of no group.
bool joins_in_the_kernel();

/// A forked process, killed when this is destroyed.
class Child {
 public:
  /// `body` is given a function that releases await_ready(). A failed expectation fails the child.
  explicit Child(const std::function<void(const std::function<void()>&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  [[nodiscard]] bool await_ready() const;
  /// Waits for its end.
  bool succeeded();
  void kill();
  /// Waits until it stands still. False if it has ended.
  [[nodiscard]] bool stop() const;
  void resume() const;

 private:
  pid_t pid_ = -1;
  int ready_ = -1;
};

}  // namespace verbcast::test
