#include "base/rdma_core.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "base/descriptor.hpp"
#include "base/errors.hpp"
#include "base/umad.hpp"

namespace verbcast::detail {
namespace {

std::atomic<const RdmaCore*> current{nullptr};
std::atomic<const Umad*> current_umad{nullptr};
std::atomic<bool> forgone{false};

template <typename Function>
bool resolve(void* library, const char* name, Function& function) noexcept {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

std::optional<RdmaCore> load_libraries() noexcept {
  const bool program_has_cm = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
  void* const verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  void* const cm = dlopen("librdmacm.so.1", RTLD_NOW);
  if (verbs == nullptr || cm == nullptr) return std::nullopt;
  RdmaCore table{.program_has_cm = program_has_cm};
  bool complete = true;
#define VERBCAST_FROM_VERBS(name) complete &= resolve(verbs, #name, table.name);
#define VERBCAST_FROM_CM(name) complete &= resolve(cm, #name, table.name);
  VERBCAST_VERBS_FUNCTIONS(VERBCAST_FROM_VERBS)
  VERBCAST_CM_FUNCTIONS(VERBCAST_FROM_CM)
  return complete ? std::optional(table) : std::nullopt;
}

std::optional<Umad> load_umad_library() noexcept {
  void* const library = dlopen("libibumad.so.3", RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  Umad table;
  bool complete = true;
#define VERBCAST_FROM_UMAD(name) complete &= resolve(library, #name, table.name);
  VERBCAST_UMAD_FUNCTIONS(VERBCAST_FROM_UMAD)
  return complete ? std::optional(table) : std::nullopt;
}

}  // namespace

bool have_rdma_core() {
  if (forgone) return false;
  if (current.load(std::memory_order_acquire) != nullptr) return true;
  // Spares hosts with no RDMA the milliseconds that loading takes.
  if (access("/sys/class/infiniband", F_OK) != 0) return false;
  static const std::optional<RdmaCore> real = load_libraries();
  if (real) current.store(&*real, std::memory_order_release);
  return real.has_value();
}

const RdmaCore& rdma() noexcept { return *current.load(std::memory_order_acquire); }

void replace_rdma_core(const RdmaCore* table) noexcept {
  current.store(table, std::memory_order_release);
}

void forgo_rdma_core() noexcept { forgone = true; }

const Umad& load_umad() {
  if (const Umad* const table = current_umad.load(std::memory_order_acquire)) return *table;
  // libibumad would complain of this on standard error. It is open() that ibsim redirects.
  if (!Descriptor(open(IB_UMAD_ABI_DIR "/" IB_UMAD_ABI_FILE, O_RDONLY | O_CLOEXEC))) {
    throw Error(Status::unsupported,
                "cannot reach a subnet administrator: this host has no InfiniBand port, or the "
                "ib_umad module is not loaded");
  }
  static const std::optional<Umad> real = load_umad_library();
  if (!real) {
    throw Error(Status::unsupported, "cannot reach the subnet administrator: install libibumad");
  }
  current_umad.store(&*real, std::memory_order_release);
  return *real;
}

void replace_umad(const Umad* table) noexcept {
  current_umad.store(table, std::memory_order_release);
}

}  // namespace verbcast::detail
