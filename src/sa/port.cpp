#include "sa/port.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/bytes.hpp"
#include "base/environment.hpp"
#include "base/mgid.hpp"
#include "base/text.hpp"
#include "base/umad.hpp"
#include "runtime/fd.hpp"

namespace verbcast::detail::sa {
namespace {

struct PortStatus {
  RdmaPort port;
  std::vector<PKey> pkeys;
  std::uint16_t sm_lid = 0;
  std::uint8_t sm_level = 0;
};

/// A null device and the number 0 mean the first port that is active.
std::optional<PortStatus> read_status(const Umad& umad, const char* device, int number) {
  constexpr unsigned active = 4;
  umad_port_t raw{};
  if (umad.umad_get_port(device, number, &raw) != 0) return std::nullopt;
  const bool ethernet = std::string_view(raw.link_layer) == "Ethernet";
  PortStatus status{{.device = std::string(raw.ca_name, strnlen(raw.ca_name, sizeof raw.ca_name)),
                     .port = static_cast<std::uint8_t>(raw.portnum),
                     .link = ethernet ? LinkType::roce_v2 : LinkType::infiniband,
                     .active = raw.state == active,
                     .gid = std::bit_cast<Gid>(std::array{raw.gid_prefix, raw.port_guid}),
                     .lid = static_cast<std::uint16_t>(raw.base_lid),
                     .rate_mbps = raw.rate == 2 ? 2500 : raw.rate * 1000},
                    {},
                    static_cast<std::uint16_t>(raw.sm_lid),
                    static_cast<std::uint8_t>(raw.sm_sl)};
  for (const std::uint16_t pkey : std::span(raw.pkeys, raw.pkeys_size))
    status.pkeys.push_back(PKey{pkey});
  umad.umad_release_port(&raw);
  if (!status.pkeys.empty()) status.port.pkey = status.pkeys.front();
  return status;
}

// libibumad finds these itself, so that they work with no libibverbs and no provider.
std::optional<RdmaPort> by_device_and_number(const Umad& umad, std::string_view name) {
  const std::size_t first = name.find(':');
  if (first >= UMAD_CA_NAME_LEN || name.find('/') != std::string_view::npos) return std::nullopt;
  const std::size_t second = name.find(':', first + 1);
  const auto number = parse_number(name.substr(first + 1, second - first - 1), 0xff).value_or(0);
  const std::string device(name.substr(0, first));
  auto status =
      number == 0 ? std::nullopt : read_status(umad, device.c_str(), static_cast<int>(number));
  if (!status) return std::nullopt;
  if (second != std::string_view::npos) {
    const auto pkey = parse_number(name.substr(second + 1), 0xffff);
    if (!pkey) {
      throw make_error(Status::invalid_argument, "{} is not a P_Key",
                       quoted(name.substr(second + 1)));
    }
    status->port.pkey = static_cast<PKey>(*pkey);
  }
  return status->port;
}

Error no_administrator(std::string_view name) {
  return make_error(Status::unsupported,
                    "{} is not on InfiniBand, so it has no subnet administrator", name);
}

}  // namespace

RdmaPort find_port(std::string_view name) {
  name = name.empty() ? environment::text("VERBCAST_INTERFACE") : trimmed(name);
  const Umad& umad = load_umad();
  if (name.empty() || lower_case(name) == "auto") {
    if (const auto status = read_status(umad, nullptr, 0)) return status->port;
    throw Error(Status::no_such_interface, "this host has no InfiniBand port");
  }
  if (const auto port = by_device_and_number(umad, name)) return *port;
  const Interface interface = find_interface(name);
  if (!interface.rdma) throw no_administrator(interface.name);
  return {.device = interface.rdma->device,
          .port = interface.rdma->port,
          .link = interface.rdma->link,
          .pkey = interface.rdma->pkey,
          .scope = interface.rdma->scope};
}

Port::Port(RdmaPort port) : umad_(load_umad()), port_(std::move(port)) {
  const std::string name = fmt::format("{}:{}", port_.device, port_.port);
  if (port_.link != LinkType::infiniband) throw no_administrator(name);
  refresh();
  if (!port_.active || sm_lid_ == 0) {
    throw make_error(Status::network_down, "{} is not active; is a subnet manager running?", name);
  }
  require_partition(port_.pkey);

  const auto lock = hold_off_fork();
  errno = 0;
  id_ = umad_.umad_open_port(port_.device.c_str(), port_.port);
  if (id_ < 0 && (errno == EACCES || errno == EPERM)) {
    throw make_error(Status::permission_denied,
                     "no permission to reach the subnet administrator through {}: run as root, or "
                     "get access to its /dev/infiniband/umad device",
                     name);
  }
  if (id_ < 0) throw errno_error("open the umad device of " + name, errno != 0 ? errno : -id_);
  // The kernel puts the segments of a table together.
  agent_ = umad_.umad_register(id_, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, UMAD_RMPP_VERSION,
                               nullptr);
  if (agent_ < 0) {
    umad_.umad_close_port(id_);
    throw errno_error("register for management datagrams on " + name, -agent_);
  }
  if (const int fd = umad_.umad_get_fd(id_); fcntl(fd, F_SETFD, FD_CLOEXEC) == 0) {
    fd_ = CloseInChild(fd);
  }
  buffer_.resize((umad_.umad_size() + sizeof(Mad)) / sizeof(std::uint64_t));
}

Port::~Port() {
  const auto lock = hold_off_fork();
  fd_ = {};
  umad_.umad_close_port(id_);
}

void Port::refresh() {
  auto status = read_status(umad_, port_.device.c_str(), port_.port);
  if (!status) return;
  port_.active = status->port.active;
  port_.gid = status->port.gid;
  port_.lid = status->port.lid;
  port_.rate_mbps = status->port.rate_mbps;
  pkeys_ = std::move(status->pkeys);
  sm_lid_ = status->sm_lid;
  sm_level_ = status->sm_level;
}

void Port::require_partition(PKey pkey) {
  const auto has_it = [&] {
    return !same_partition(pkey, PKey{}) &&
           std::ranges::any_of(pkeys_, [&](PKey each) { return same_partition(each, pkey); });
  };
  if (!has_it()) refresh();
  if (has_it()) return;
  throw make_error(Status::key_mismatch, "{}:{} is in no partition with the P_Key {:#x}",
                   port_.device, port_.port, static_cast<unsigned>(pkey));
}

void Port::send(const Mad& mad, Duration patience) noexcept {
  // The SA is in the default partition, of which a port may be a limited member.
  auto partition = std::ranges::find(pkeys_, default_pkey);
  if (partition == pkeys_.end()) partition = std::ranges::find(pkeys_, PKey{0x7fff});
  ib_mad_addr_t to{};
  to.qpn = big_endian(1U);
  to.qkey = big_endian(std::uint32_t{UMAD_QKEY});
  to.lid = big_endian(sm_lid_);
  to.sl = sm_level_;
  to.pkey_index =
      static_cast<std::uint16_t>(partition == pkeys_.end() ? 0 : partition - pkeys_.begin());

  alignas(ib_user_mad_t) std::array<std::byte, sizeof(ib_user_mad_t) + sizeof(Mad)> packet{};
  std::memcpy(&packet[offsetof(ib_user_mad_t, addr)], &to, sizeof to);
  std::ranges::copy(mad, &packet[umad_.umad_size()]);
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  umad_.umad_send(id_, agent_, packet.data(), sizeof mad, static_cast<int>(milliseconds), 0);
}

std::optional<Bytes> Port::receive() {
  if (umad_.umad_poll(id_, 0) != 0) return std::nullopt;
  const std::size_t header = umad_.umad_size();
  int length = 0;
  const auto read = [&] {
    length = static_cast<int>(buffer_.size() * sizeof(std::uint64_t) - header);
    return umad_.umad_recv(id_, buffer_.data(), &length, 0);
  };
  int result = read();
  // A table that is too long stays with the kernel, which tells its length.
  if (result == -ENOSPC && length > 0) {
    buffer_.resize((header + static_cast<std::size_t>(length)) / sizeof(std::uint64_t) + 1);
    result = read();
  }
  if (result == -EAGAIN || result == -EINTR) return std::nullopt;
  if (result < 0) throw errno_error("hear the subnet administrator on " + port_.device, -result);
  const Bytes all = std::as_bytes(std::span(buffer_));
  // A MAD with a status is our own request, which the kernel has given up on. We have timers for
  // that.
  if (load<std::uint32_t>(&all[offsetof(ib_user_mad_t, status)]) != 0) return Bytes{};
  return all.subspan(header, std::min(static_cast<std::size_t>(length), all.size() - header));
}

void Port::wait(Duration timeout) noexcept {
  using namespace std::chrono;
  const auto bounded = std::clamp<Duration>(timeout, Duration::zero(), minutes(1));
  umad_.umad_poll(id_, static_cast<int>(ceil<milliseconds>(bounded).count()));
}

}  // namespace verbcast::detail::sa
