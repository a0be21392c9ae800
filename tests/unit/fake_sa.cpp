#include "unit/fake_sa.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include <gtest/gtest.h>

#include "base/bytes.hpp"
#include "unit/hosts.hpp"

namespace verbcast::test {
namespace {

FakeSa* the_sa = nullptr;
constexpr std::size_t before_data = offsetof(umad_sa_packet, data);

}  // namespace

struct FakeUmad {
  static int get_port(const char* device, int number, umad_port_t* port) {
    if (device != nullptr && (std::string_view(device) != "mlx5_0" || number != 1)) return -ENODEV;
    static std::array<std::uint16_t, 3> keys{0x0001, 0xffff, 0x8001};
    std::string_view("mlx5_0").copy(port->ca_name, sizeof port->ca_name);
    port->portnum = 1;
    port->state = the_sa->port_state;
    port->sm_lid = the_sa->sm_lid;
    port->gid_prefix = detail::big_endian(std::uint64_t{0xfe80} << 48);
    port->port_guid = detail::big_endian(std::uint64_t{0xa});
    port->pkeys = keys.data();
    port->pkeys_size = keys.size();
    return 0;
  }

  static int send(int fd, int /*agent*/, void* umad, int length, int timeout, int /*retries*/) {
    const auto& header = *static_cast<ib_user_mad_t*>(umad);
    EXPECT_EQ(
        std::tuple(length, ntohl(header.addr.qpn), ntohl(header.addr.qkey), header.addr.pkey_index),
        std::tuple(256, 1U, 0x80010000U, 1));
    EXPECT_GT(timeout, 0) << "the kernel would drop the reply";
    const auto packet = detail::load<umad_sa_packet>(header.data);
    the_sa->sent.push_back({packet, ntohs(header.addr.lid), std::chrono::steady_clock::now()});
    const FakeSa::Fate fate = the_sa->fate(packet);
    if (fate == FakeSa::Fate::ignored) return 0;
    FakeSa::Buffer reply(before_data);
    if (fate == FakeSa::Fate::busy) {
      umad_hdr busy = packet.mad_hdr;
      busy.method = busy.method == UMAD_METHOD_SET ? 0x81 : busy.method | 0x80;
      busy.status = htons(UMAD_STATUS_BUSY);
      std::memcpy(reply.data(), &busy, sizeof busy);
    } else {
      reply = the_sa->answer(packet);
    }
    if (fate == FakeSa::Fate::reply_lost) return 0;
    the_sa->inboxes_.at(fd).push_back(reply);
    return eventfd_write(fd, 1);
  }

  static int receive(int fd, void* umad, int* length, int /*timeout*/) {
    if (the_sa->receive_error != 0) return -the_sa->receive_error;
    auto& inbox = the_sa->inboxes_.at(fd);
    const int room = std::exchange(*length, static_cast<int>(inbox.front().size()));
    if (room < *length) return -ENOSPC;
    std::memset(umad, 0, sizeof(ib_user_mad_t));
    std::memcpy(static_cast<ib_user_mad_t*>(umad)->data, inbox.front().data(),
                inbox.front().size());
    inbox.pop_front();
    eventfd_t one = 0;
    return eventfd_read(fd, &one);
  }

  static void add_to(detail::Umad& table) {
    table.umad_get_port = get_port;
    table.umad_release_port = [](umad_port_t*) { return 0; };
    table.umad_open_port = [](const char*, int) {
      errno = the_sa->open_error;
      if (errno != 0) return -EIO;
      return the_sa->inboxes_.try_emplace(eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK)).first->first;
    };
    table.umad_close_port = [](int fd) {
      the_sa->inboxes_.erase(fd);
      return close(fd);
    };
    table.umad_get_fd = [](int fd) { return fd; };
    table.umad_register = [](int, int, int, std::uint8_t rmpp, long*) {
      return rmpp == 1 ? 0 : -1;
    };
    table.umad_size = [] { return sizeof(ib_user_mad_t); };
    table.umad_send = send;
    table.umad_recv = receive;
    table.umad_poll = [](int fd, int timeout) {
      pollfd watched{fd, POLLIN, 0};
      return the_sa->receive_error != 0 || poll(&watched, 1, timeout) == 1 ? 0 : -ETIMEDOUT;
    };
  }
};

FakeSa::FakeSa() {
  the_sa = this;
  std::string folder = testing::TempDir() + "verbcast-XXXXXX";
  EXPECT_NE(mkdtemp(folder.data()), nullptr);
  runtime_dir = folder;
  setenv("VERBCAST_RUNTIME_DIR", folder.c_str(), 1);
  FakeUmad::add_to(table_);
  detail::replace_umad(&table_);
}

FakeSa::~FakeSa() {
  EXPECT_TRUE(inboxes_.empty()) << "a port was left open";
  detail::replace_umad(nullptr);
  std::filesystem::remove_all(runtime_dir);
}

FakeSa::Group& FakeSa::add(const Gid& mgid, std::uint32_t qkey) {
  Group& group = groups[mgid] = {.has_others = true};
  std::ranges::copy(mgid.bytes, group.record.mgid);
  group.record.qkey = htonl(qkey);
  group.record.mlid = htons(next_mlid_++);
  group.record.pkey = 0xffff;
  group.record.mtu = 0x83;
  group.record.rate = 0x83;
  return group;
}

void FakeSa::restart() {
  groups.clear();
  assigned_ = 0;
}

std::size_t FakeSa::count(int method) const {
  return static_cast<std::size_t>(std::ranges::count(
      sent, method, [](const Sent& each) { return each.packet.mad_hdr.method; }));
}

unsigned FakeSa::change(std::uint8_t method, std::uint64_t mask, umad_sa_mcmember_record& record) {
  auto mgid = detail::load<Gid>(record.mgid);
  const std::uint8_t states = record.scope_state & 0xf;
  if (!groups.contains(mgid)) {
    if (method != UMAD_METHOD_SET || (states & 9) == 0) return UMAD_SA_STATUS_REQ_INVALID;
    if ((mask & 0x130c7) != 0x130c7) return UMAD_SA_STATUS_INSUF_COMPS;
    if (mgid == Gid{}) (mgid = gid("ff12:a01b:fe80::")).bytes[15] = ++assigned_;
    std::ranges::copy(mgid.bytes, record.mgid);
    if ((mask & UMAD_SA_MCM_COMP_MASK_MTU) == 0) record.mtu = 0x84;
    record.mlid = htons(next_mlid_++);
    groups[mgid].record = record;
  }
  Group& group = groups[mgid];
  if (method == UMAD_METHOD_SET) {
    if ((mask & UMAD_SA_MCM_COMP_MASK_QKEY) != 0 && record.qkey != group.record.qkey)
      return UMAD_SA_STATUS_REQ_INVALID;
    group.states |= states;
  } else {
    if ((states & ~group.states) != 0) return UMAD_SA_STATUS_REQ_INVALID;
    group.states ^= states;
  }
  record = group.record;
  record.scope_state = group.states;
  if ((group.states & 9) == 0 && !group.has_others) groups.erase(mgid);
  return 0;
}

FakeSa::Buffer FakeSa::answer(umad_sa_packet packet) {
  const std::uint8_t method = packet.mad_hdr.method;
  const auto mask = detail::big_endian<std::uint64_t>(packet.comp_mask);
  auto asked = detail::load<umad_sa_mcmember_record>(packet.data);
  std::vector<umad_sa_mcmember_record> found;
  unsigned status = 0;
  if (ntohs(packet.mad_hdr.attr_id) == UMAD_ATTR_CLASS_PORT_INFO) {
    found.emplace_back().mgid[5] = has_send_only_full ? 0x02 : 0;
  } else if (method == UMAD_METHOD_SET || method == UMAD_SA_METHOD_DELETE) {
    status = change(method, mask, asked);
    found.push_back(asked);
  } else {
    for (const auto& [mgid, group] : groups) {
      if (((mask & 1) != 0 && mgid != detail::load<Gid>(asked.mgid)) ||
          ((mask & 2) != 0 && group.states == 0) ||
          ((mask & 0x10000) != 0 && group.states != (asked.scope_state & 0xf)))
        continue;
      found.push_back(group.record);
      found.back().scope_state = 0;
    }
    if (method == UMAD_METHOD_GET && found.empty()) status = UMAD_SA_STATUS_NO_RECORDS;
  }
  packet.mad_hdr.method = method == UMAD_METHOD_SET ? 0x81 : method | 0x80;
  packet.mad_hdr.status = htons(static_cast<std::uint16_t>(status << 8));
  packet.mad_hdr.tid |= detail::big_endian(std::uint64_t{0x77} << 32);
  packet.attr_offset = htons(found.empty() ? 0 : 7);
  const std::size_t size = found.size() * sizeof asked;
  packet.rmpp_hdr.rmpp_rtime_flags = method == UMAD_SA_METHOD_GET_TABLE ? 0x3 : 0;
  packet.rmpp_hdr.paylen_newwin = htonl(static_cast<std::uint32_t>(size + (size + 199) / 200 * 20));
  Buffer reply(before_data + size);
  std::memcpy(reply.data(), &packet, before_data);
  if (size > 0) std::memcpy(&reply[before_data], found.data(), size);
  reply.resize(std::min(reply.size(), longest_reply));
  return reply;
}

}  // namespace verbcast::test
