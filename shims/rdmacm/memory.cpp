#include "memory.hpp"

#include <sys/mman.h>

#include "settings.hpp"

namespace standin {
namespace {

void check_access(unsigned access) {
  constexpr unsigned known = (IBV_ACCESS_HUGETLB << 1) - 1;
  constexpr unsigned remote_writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  require((access & ~(known | IBV_ACCESS_OPTIONAL_RANGE)) == 0);
  require((access & remote_writes) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) refuse("on-demand paging");
}

// Pinning would fault the pages in too, and fail on those that do not allow the access. Before
// Linux 5.14 there is only msync(), which with MS_ASYNC does nothing but complain of a hole.
void check_mapped(void* start, std::size_t size, bool writable) {
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  const std::size_t lead = first % static_cast<std::size_t>(getpagesize());
  require(first + size >= first);
  if (size == 0) return;
  char* const page = static_cast<char*>(start) - lead;
  const int populate = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const bool can_populate = madvise(page, 0, populate) == 0;
  const int result =
      can_populate ? madvise(page, lead + size, populate) : msync(page, lead + size, MS_ASYNC);
  require(result == 0, EFAULT);
}

// Unique in the process, so that the key of another domain, or an old one, is a bad key. As on a
// device, a key that is off by one is bad too.
std::uint32_t fresh_key() noexcept {
  static std::atomic<std::uint32_t> last{0};
  return last += 0x101;
}

}  // namespace

Region::Region(Domain& domain, void* start, std::size_t size, std::uint64_t iova, unsigned access)
    : ibv_mr{domain.context, &domain, start, size, 0, 0, 0},
      domain_(domain),
      iova_((access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova),
      writable_((access & IBV_ACCESS_LOCAL_WRITE) != 0) {
  check_access(access);
  check_mapped(start, size, writable_);
  const std::scoped_lock lock(domain.mutex_);
  do {
    handle = lkey = rkey = fresh_key();
  } while (!domain.regions_.emplace(lkey, this).second);
}

Region::~Region() {
  const std::scoped_lock lock(domain_->mutex_);
  domain_->regions_.erase(handle);
}

bool KeyCheck::find(std::uint32_t key) noexcept {
  const auto found = domain_.regions_.find(key);
  if (found == domain_.regions_.end() || (access_ == Access::write && !found->second->writable_))
    return false;
  last_ = found->second;
  return true;
}

AddressHandle::AddressHandle(Domain& domain, const ibv_ah_attr& attributes)
    : ibv_ah{domain.context, &domain, 0},
      destination(ip_of(attributes.grh.dgid)),
      hop_limit(settings().hop_limit),
      traffic_class(attributes.grh.traffic_class),
      domain_(domain) {
  require(attributes.is_global != 0 && attributes.port_num == the_port);
  require(attributes.grh.sgid_index < limits::gids && !is_wildcard(destination));
  const std::optional<IpAddress> own = domain.device.gid(attributes.grh.sgid_index);
  if (!own) fail(ENODATA);
  source = *own;
  require(source.is_ipv4() == destination.is_ipv4());
  // For unicast the kernel ignores the handle's hop limit too.
  if (destination.is_multicast())
    hop_limit = std::clamp<std::uint8_t>(attributes.grh.hop_limit, 1, hop_limit);
}

}  // namespace standin
