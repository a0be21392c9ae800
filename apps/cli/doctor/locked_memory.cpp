// The check of RLIMIT_MEMLOCK, which counts what a process has registered with RDMA devices.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>

#include <fmt/core.h>

#include "checks.hpp"

namespace cli::doctor {
namespace {

std::uint64_t own_status(std::string_view field, int base) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoull(line.substr(field.size()), nullptr, base);
  }
  return 0;
}

// The kernel honours the capability only in the first user namespace. Root in a container may
// have it in name, and still be held to the limit.
bool exempt_from_limit() {
  constexpr ino_t first_user_namespace = 0xeffffffd;  // PROC_USER_INIT_INO
  struct stat own{};
  if (stat("/proc/self/ns/user", &own) == 0 && own.st_ino != first_user_namespace) return false;
  return (own_status("CapEff:", 16) >> CAP_IPC_LOCK & 1) != 0;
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
  if (exempt_from_limit()) return Finding::ok("unlimited, by CAP_IPC_LOCK");

  // How much an endpoint locks depends on the driver, so one is opened. That sends nothing.
  const std::uint64_t allowed = limit.rlim_cur / 1024;
  std::uint64_t locked = 0;
  try {
    const verbcast::Endpoint endpoint(subject.options);
    locked = own_status("VmPin:", 10);
  } catch (const verbcast::Error& error) {
    if (error.status() != verbcast::Status::no_resources)
      return Finding::skipped(fmt::format("{} KiB, and no endpoint to measure", allowed));
    return Finding::failed(fmt::format("{} KiB, too little for one endpoint", allowed),
                           raise_limit(limit));
  }
  // Claims and streams have queue pairs of their own, and loans and regions lock more.
  constexpr std::uint64_t comfortable_endpoints = 4;
  const std::string detail = fmt::format("{} KiB, of which an endpoint takes {}", allowed, locked);
  if (allowed < comfortable_endpoints * locked) return Finding::warning(detail, raise_limit(limit));
  return Finding::ok(detail);
}

}  // namespace cli::doctor
