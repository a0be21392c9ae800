// rdma_getaddrinfo(). librdmacm's would look for the kernel's connection manager.
#include <netdb.h>

#include "addresses.hpp"
#include "boundary.hpp"

namespace standin {
namespace {

/// One answer, with the room for its addresses.
struct Answer : rdma_addrinfo {
  void set_source(const SocketAddress& address) {
    address.copy_to(source);
    ai_src_addr = reinterpret_cast<sockaddr*>(&source);
    ai_src_len = address.size();
  }
  void set_destination(const SocketAddress& address) {
    address.copy_to(destination);
    ai_dst_addr = reinterpret_cast<sockaddr*>(&destination);
    ai_dst_len = address.size();
  }

  sockaddr_storage source;
  sockaddr_storage destination;
};

SocketAddress as_infiniband(const SocketAddress& address, int port_space) {
  sockaddr_ib result{};
  result.sib_family = AF_IB;
  result.sib_pkey = 0xffff;
  result.sib_addr = std::bit_cast<ib_addr>(address.ip());
  result.sib_sid = htobe64(static_cast<std::uint64_t>(port_space) << 16 | ntohs(address.port()));
  result.sib_sid_mask =
      htobe64(RDMA_IB_IP_PS_MASK | (address.port() != 0 ? RDMA_IB_IP_PORT_MASK : 0));
  return SocketAddress(reinterpret_cast<const sockaddr*>(&result));
}

/// Returns what getaddrinfo() does.
int look_up(const char* node, const char* service, const rdma_addrinfo& hints, Answer& answer) {
  const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  const bool numeric = (hints.ai_flags & RAI_NUMERICHOST) != 0;
  const bool datagrams = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP ||
                         hints.ai_port_space == RDMA_PS_IPOIB;
  addrinfo wanted{};
  wanted.ai_flags = (passive ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0);
  wanted.ai_family = hints.ai_family == AF_IB ? AF_UNSPEC : hints.ai_family;
  wanted.ai_socktype = datagrams ? SOCK_DGRAM : SOCK_STREAM;
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(node, service, &wanted, &list); error != 0) return error;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(list, freeaddrinfo);

  if (answer.ai_qp_type == 0) answer.ai_qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
  if (answer.ai_port_space == 0) answer.ai_port_space = datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;
  SocketAddress address(found->ai_addr);
  if (hints.ai_family == AF_IB && numeric && (hints.ai_flags & RAI_FAMILY) != 0)
    address = as_infiniband(address, answer.ai_port_space);
  answer.ai_flags = hints.ai_flags & RAI_PASSIVE;
  answer.ai_family = address.get()->sa_family;
  passive ? answer.set_source(address) : answer.set_destination(address);
  return 0;
}

}  // namespace
}  // namespace standin

using namespace standin;

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  int not_found = 0;
  const int failed = zero_or_minus_one([&] {
    require(res != nullptr && (node != nullptr || service != nullptr || hints != nullptr));
    const rdma_addrinfo asked = hints != nullptr ? *hints : rdma_addrinfo{};
    auto answer = std::make_unique<Answer>();
    answer->ai_flags = asked.ai_flags;
    answer->ai_family = asked.ai_family;
    answer->ai_qp_type = asked.ai_qp_type;
    answer->ai_port_space = asked.ai_port_space;
    if (asked.ai_src_len != 0) answer->set_source(SocketAddress(asked.ai_src_addr));
    if (node != nullptr || service != nullptr) {
      not_found = look_up(node, service, asked, *answer);
    } else if (asked.ai_dst_len != 0) {
      answer->set_destination(SocketAddress(asked.ai_dst_addr));
    }
    if (not_found == 0) *res = answer.release();
  });
  return failed != 0 ? failed : not_found;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
  delete static_cast<Answer*>(res);  // NOLINT(cppcoreguidelines-pro-type-static-cast-downcast)
}
