// The checks of the RDMA device, and of this user's access to it. The library takes a device that
// it cannot open for none and turns to udp, so only these tell that one is going unused.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <fmt/core.h>

#include "checks.hpp"
#include "system.hpp"

namespace cli::doctor {
namespace {

using verbcast::FabricKind;

/// 0 or an errno. Unlike access(), this meets a container's device rules too.
int try_to_open(const std::string& node) {
  return verbcast::detail::Descriptor(open(node.c_str(), O_RDWR | O_CLOEXEC)) ? 0 : errno;
}

Finding lacks_module(const char* module) {
  return Finding::failed(fmt::format("the kernel module {} is not loaded", module),
                         {"Load it.", fmt::format("modprobe {}", module)});
}

Finding explain_unseen(const KernelDevice& device) {
  for (const char* const library : {"libibverbs.so.1", "librdmacm.so.1"}) {
    if (dlopen(library, RTLD_NOW) != nullptr) continue;
    return Finding::failed(
        fmt::format("{} goes unused, since {} cannot be loaded", device.name, library),
        {"Install rdma-core's libraries.", "apt-get install librdmacm1 ibverbs-providers"});
  }
  const std::string node = device.verbs_node();
  if (node.empty()) return lacks_module("ib_uverbs");
  if (try_to_open(node) != 0)
    return Finding::skipped(device.name + " cannot be examined without access to it");
  return Finding::failed(fmt::format("{} goes unused, since libibverbs has no provider that can "
                                     "open it",
                                     device.name),
                         {"Install the providers.", "apt-get install ibverbs-providers"});
}

Finding explain_inactive(const Subject& subject, const std::string& name) {
  const std::string state = subject.device ? subject.device->attribute("state") : "";
  if (state.ends_with("INIT") || state.ends_with("ARMED")) {
    return Finding::failed(name + " has a link, but no subnet manager has configured it",
                           {"Start one on a switch, or opensm on one host of the subnet."});
  }
  return Finding::failed(name + " is down", {"Bring its link up, and check the cable."});
}

bool is_full_member(const KernelDevice& device, verbcast::PKey partition) {
  const std::string wanted = fmt::format("{:#06x}", static_cast<unsigned>(partition) | 0x8000U);
  for (int index = 0;; ++index) {
    const std::string entry = device.attribute("pkeys/" + std::to_string(index));
    if (entry.empty() || entry == wanted) return entry == wanted;
  }
}

std::optional<Finding> refusal_of(const std::string& node, const Cure& if_denied) {
  const int error = try_to_open(node);
  if (error == 0) return std::nullopt;
  const std::string detail = fmt::format("cannot open {}: {}", node, error_text(error));
  if (error == EACCES) return Finding::failed(detail, if_denied);
  return Finding::failed(detail, {"In a container, pass it all of /dev/infiniband as devices."});
}

std::optional<Finding> refusal_of_public(const std::string& node) {
  return refusal_of(
      node, {"Open it to all users, as udev's own rules do.", "chmod a+rw " + shell_word(node)});
}

Finding check_shared_memory() {
  if (faccessat(AT_FDCWD, "/dev/shm", W_OK | X_OK, AT_EACCESS) == 0)
    return Finding::ok("/dev/shm is writable");
  const int error = errno;
  const std::string detail = "cannot write to /dev/shm: " + error_text(error);
  if (error == EACCES) return Finding::failed(detail, {"Open it to all.", "chmod 1777 /dev/shm"});
  return Finding::failed(detail, {"Mount a writable tmpfs there.",
                                  "mkdir -p /dev/shm && mount -t tmpfs -o mode=1777 shm /dev/shm"});
}

}  // namespace

Finding check_device(const Subject& subject) {
  if (subject.fabric == FabricKind::shm) return Finding::skipped("shared memory needs none");
  if (subject.options.fabric == FabricKind::udp) return Finding::skipped("udp needs none");
  const auto& port = subject.interface.rdma;
  if (!port && subject.device) return explain_unseen(*subject.device);

  const std::string name = port ? fmt::format("{}:{}", port->device, port->port) : "";
  if (!port || subject.interface.fabric != FabricKind::verbs) {
    const std::string lack = port ? name + " cannot multicast" : "there is no RDMA device";
    if (subject.fabric == FabricKind::udp) return Finding::ok(lack + ", and udp needs none");
    return Finding::failed(
        lack, {"Leave out --fabric verbs: udp speaks RoCE v2 on any interface. Or load the "
               "driver of the interface's RDMA device."});
  }
  if (!port->active) return explain_inactive(subject, name);
  if (subject.on_infiniband() && subject.device && !is_full_member(*subject.device, port->pkey)) {
    return Finding::warning(
        fmt::format("{} is a limited member of its partition, and so hears only full ones", name),
        {"Make the ports full members in the subnet manager's partitions.conf, or name an "
         "interface "
         "in a partition where they are."});
  }
  return Finding::ok(fmt::format("{}, {}, active; up to {} groups, and {} queue pairs on each",
                                 name, to_string(port->link), port->max_groups,
                                 port->max_attachments_per_group));
}

Finding check_permissions(const Subject& subject) {
  if (subject.fabric == FabricKind::shm) return check_shared_memory();
  const bool unseen = !subject.interface.rdma && subject.options.fabric != FabricKind::udp;
  if (!subject.device || (subject.port() == nullptr && !unseen))
    return Finding::skipped("no device is used");

  const std::string verbs = subject.device->verbs_node();
  if (verbs.empty()) return Finding::skipped("the device has no file in /dev");
  if (auto refusal = refusal_of_public(verbs)) return *refusal;

  if (first_line("/sys/class/misc/rdma_cm/dev").empty()) return lacks_module("rdma_ucm");
  const std::string manager = "/dev/infiniband/rdma_cm";
  if (auto refusal = refusal_of_public(manager)) return *refusal;

  if (subject.on_infiniband() && subject.interface.index == 0) {
    const std::string umad = subject.device->umad_node();
    if (umad.empty()) return lacks_module("ib_umad");
    // Whoever may open this one can manage the subnet, so chmod is no cure.
    if (auto refusal = refusal_of(umad, {"Run as root, or give the port an IPoIB interface with "
                                         "an address, through which any user may join."}))
      return *refusal;
  }
  return Finding::ok(fmt::format("{} and {} can be opened", verbs, manager));
}

}  // namespace cli::doctor
