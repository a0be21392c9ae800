// The check of RLIMIT_MEMLOCK, which counts what a process has registered with RDMA devices.
#include <sys/resource.h>

#include <fstream>
#include <vector>

#include <fmt/core.h>

#include "checks.hpp"

namespace cli::doctor {
namespace {

std::uint64_t pinned_kibibytes() {
  constexpr std::string_view field = "VmPin:";
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoull(line.substr(field.size()));
  }
  return 0;
}

// CAP_IPC_LOCK lifts the limit, but only in the first user namespace: root in a container may have
// it in name and still be held. So the kernel is put to the test.
bool may_exceed(const rlimit& limit, verbcast::Endpoint& endpoint) try {
  const std::vector<std::byte> too_much(limit.rlim_cur + 1);
  const verbcast::Region region = endpoint.register_memory(too_much);
  return true;
} catch (const verbcast::Error&) {
  return false;
}

Cure raise_limit(const rlimit& limit) {
  if (limit.rlim_max > limit.rlim_cur) {
    return {
        "Raise it to the hard limit with `ulimit -l hard`, in the shell that starts the "
        "program."};
  }
  return {
      "Add `* - memlock unlimited` to /etc/security/limits.conf and log in again. A service "
      "takes LimitMEMLOCK=infinity, and a container `--ulimit memlock=-1`."};
}

}  // namespace

Finding check_locked_memory(const Subject& subject) {
  if (subject.port() == nullptr) return Finding::skipped("only an RDMA device locks memory");
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return Finding::ok("unlimited");

  const std::uint64_t allowed = limit.rlim_cur / 1024;
  try {
    // How much an endpoint locks depends on the driver, so one is opened. That sends nothing.
    verbcast::Endpoint endpoint(subject.options);
    const std::uint64_t locked = pinned_kibibytes();
    const std::string detail =
        fmt::format("{} KiB, of which an endpoint takes {}", allowed, locked);
    // Claims and streams have queue pairs of their own, and a sender locks its window: what the
    // link carries in 2 ms.
    constexpr std::uint64_t comfortable_endpoints = 4;
    const std::uint64_t window = std::max<std::uint64_t>(subject.interface.rate_mbps / 4, 4096);
    if (allowed >= std::max(comfortable_endpoints * locked, (2 * locked) + window))
      return Finding::ok(detail);
    if (may_exceed(limit, endpoint))
      return Finding::ok(fmt::format("CAP_IPC_LOCK lifts the limit of {} KiB", allowed));
    return Finding::warning(detail + "; a stream whose window does not fit copies each packet",
                            raise_limit(limit));
  } catch (const verbcast::Error& error) {
    if (error.status() != verbcast::Status::no_resources)
      return Finding::skipped(fmt::format("{} KiB, and no endpoint to measure", allowed));
    return Finding::failed(error.what(), raise_limit(limit));
  }
}

}  // namespace cli::doctor
