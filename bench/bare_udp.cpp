#include <arpa/inet.h>
#include <netinet/udp.h>
#include <unistd.h>

#include <vector>

#include "transport.hpp"

namespace bench {
namespace {

class BareUdp final : public Transport {
 public:
  BareUdp(const Setup& setup, bool segmented)
      : setup_(setup),
        call_size_(setup.size * (segmented ? setup.batch : 1)),
        to_{AF_INET, htons(port), {inet_addr(setup.send_to.c_str())}, {}} {
    const in_addr source{inet_addr(setup.source.c_str())};
    set(out_, IPPROTO_IP, IP_MULTICAST_IF, source);
    set(out_, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    if (segmented) set(out_, SOL_UDP, UDP_SEGMENT, static_cast<int>(setup.size));
    if (setup.receive_from.empty()) return;

    const sockaddr_in group{AF_INET, htons(port), {inet_addr(setup.receive_from.c_str())}, {}};
    set(in_, SOL_SOCKET, SO_RCVBUF, 4 << 20);  // As much as verbcast asks for.
    set(in_, SOL_SOCKET, SO_RCVTIMEO, timeval{0, std::chrono::microseconds(nap).count()});
    if (segmented) set(in_, SOL_UDP, UDP_GRO, 1);
    require(bind(in_, reinterpret_cast<const sockaddr*>(&group), sizeof group) == 0, "bind");
    set(in_, IPPROTO_IP, IP_ADD_MEMBERSHIP, ip_mreq{group.sin_addr, source});
  }
  BareUdp(const BareUdp&) = delete;
  BareUdp& operator=(const BareUdp&) = delete;
  ~BareUdp() override {
    close(out_);
    close(in_);
  }

  void send() override {
    for (std::size_t done = 0; done < setup_.size * setup_.batch; done += call_size_) {
      require(sendto(out_, &buffer_[done], call_size_, 0, reinterpret_cast<const sockaddr*>(&to_),
                     sizeof to_) > 0,
              "sendto");
    }
  }

  std::size_t receive() override {
    sockaddr_in from{};
    socklen_t from_size = sizeof from;
    const ssize_t size =
        recvfrom(in_, buffer_.data(), buffer_.size(), setup_.spin ? MSG_DONTWAIT : 0,
                 reinterpret_cast<sockaddr*>(&from), &from_size);
    return size > 0 ? static_cast<std::size_t>(size) / setup_.size : 0;
  }

 private:
  static constexpr std::uint16_t port = 5000;

  template <typename Value>
  static void set(int fd, int level, int name, const Value& value) {
    require(setsockopt(fd, level, name, &value, sizeof value) == 0, "setsockopt");
  }

  Setup setup_;
  std::size_t call_size_;
  sockaddr_in to_;
  int out_ = socket(AF_INET, SOCK_DGRAM, 0);
  int in_ = socket(AF_INET, SOCK_DGRAM, 0);
  std::vector<char> buffer_ = std::vector<char>(65536, 1);
};

}  // namespace

std::unique_ptr<Transport> plain_udp(const Setup& setup) {
  return std::make_unique<BareUdp>(setup, false);
}
std::unique_ptr<Transport> segmented_udp(const Setup& setup) {
  return std::make_unique<BareUdp>(setup, true);
}

}  // namespace bench
