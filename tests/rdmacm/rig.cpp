#include "rig.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <thread>

namespace probe {

Address::Address(const std::string& text, std::uint16_t port) {
  addrinfo numeric{};
  numeric.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (getaddrinfo(text.c_str(), std::to_string(port).c_str(), &numeric, &found) != 0)
    throw std::runtime_error(text + " is no address");
  std::memcpy(&storage_, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
}

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::string text_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const bool known =
      address != nullptr && getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(),
                                        nullptr, 0, NI_NUMERICHOST) == 0;
  return known ? text.data() : "none";
}

ibv_gid gid_from(const std::string& address) {
  const std::string ipv6 = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  ibv_gid gid{};
  must(inet_pton(AF_INET6, ipv6.c_str(), gid.raw) == 1 ? 0 : EINVAL);
  return gid;
}

bool readable(int fd, std::chrono::milliseconds within) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(within.count())) == 1;
}

void make_non_blocking(int fd) { must(fcntl(fd, F_SETFL, O_NONBLOCK)); }

rdma_cm_event next_event(rdma_event_channel* channel) {
  if (!readable(channel->fd, patience)) throw std::runtime_error("no event came");
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(channel, &event));
  const rdma_cm_event copy = *event;
  must(rdma_ack_cm_event(event));
  return copy;
}

std::string text_of(const rdma_cm_event& event) {
  return fmt::format("{} {}", rdma_event_str(event.event) + std::strlen("RDMA_CM_EVENT_"),
                     errno_name(-event.status));
}

ibv_wc next_completion(ibv_cq* queue) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (ibv_wc completion{}; std::chrono::steady_clock::now() < deadline;) {
    const int count = ibv_poll_cq(queue, 1, &completion);
    if (count == 1) return completion;
    must(-count);
    std::this_thread::yield();
  }
  throw std::runtime_error("no completion came");
}

// The other fields are defined only for a success, and some of them only for a receive.
std::string text_of(const ibv_wc& completion) {
  std::string text = fmt::format("#{} {}", completion.wr_id, ibv_wc_status_str(completion.status));
  if (completion.status != IBV_WC_SUCCESS) return text;
  if (completion.opcode == IBV_WC_SEND) return text + ", sent";
  text += fmt::format(", opcode {}, {} bytes, P_Key index {}, flags {}", +completion.opcode,
                      completion.byte_len, completion.pkey_index, completion.wc_flags);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0)
    text += fmt::format(", immediate {:x}", ntohl(completion.imm_data));
  return text;
}

ibv_qp_state state_of(ibv_qp* pair) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  must(ibv_query_qp(pair, &attributes, IBV_QP_STATE, &initial));
  return attributes.qp_state;
}

int move_to(ibv_qp* pair, ibv_qp_state state, int also, std::uint32_t qkey) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  attributes.port_num = 1;
  attributes.qkey = qkey;
  return ibv_modify_qp(pair, &attributes, IBV_QP_STATE | also);
}

ibv_send_wr request_for(const Target& target, std::span<ibv_sge> entries, std::uint64_t number) {
  ibv_send_wr request{};
  request.wr_id = number;
  request.sg_list = entries.data();
  request.num_sge = static_cast<int>(entries.size());
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.ud = {target.handle, target.qpn, target.qkey};
  return request;
}

ibv_ah_attr path_to(const ibv_gid& destination, ibv_context* device, const std::string& source) {
  ibv_ah_attr path{};
  path.is_global = path.port_num = path.grh.hop_limit = 1;
  path.grh.dgid = destination;
  for (; path.grh.sgid_index < 16; ++path.grh.sgid_index) {
    ibv_gid gid{};
    must(ibv_query_gid(device, 1, path.grh.sgid_index, &gid));
    if (text_of(gid) == text_of(gid_from(source))) return path;
  }
  throw std::runtime_error(source + " is not in the GID table");
}

Identifier::Identifier(const std::string& source, rdma_port_space space)
    : channel(must(rdma_create_event_channel())) {
  must(rdma_create_id(channel, &id, this, space));
  if (!source.empty()) must(rdma_bind_addr(id, Address(source).get()));
}

Identifier::~Identifier() {
  rdma_destroy_id(id);
  rdma_destroy_event_channel(channel);
}

int Identifier::start_join(const std::string& group, std::uint32_t flags) {
  Address address(group);
  rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                 flags, address.get()};
  return rdma_join_multicast_ex(id, &wanted, this);
}

ibv_qp_init_attr Station::usual_attributes(ibv_cq* send_queue, ibv_cq* receive_queue) {
  return {nullptr, send_queue, receive_queue, nullptr, {slots, slots, 4, 4, 64}, IBV_QPT_UD, 0};
}

Station::Station(std::uint32_t creation_flags, const std::string& source)
    : Identifier(source),
      notices(must(ibv_create_comp_channel(id->verbs))),
      sends(must(ibv_create_cq(id->verbs, 4 * slots, nullptr, nullptr, 0))),
      receives(must(ibv_create_cq(id->verbs, 4 * slots, this, notices, 0))),
      region(must(ibv_reg_mr(id->pd, memory.data(), memory.size(), int{IBV_ACCESS_LOCAL_WRITE}))) {
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = sends;
  wanted.recv_cq = receives;
  wanted.cap = usual_attributes(sends, receives).cap;
  wanted.qp_type = IBV_QPT_UD;
  wanted.comp_mask = creation_flags != 0 ? IBV_QP_INIT_ATTR_CREATE_FLAGS : 0;
  wanted.create_flags = creation_flags;
  must(rdma_create_qp_ex(id, &wanted));
  pair = id->qp;
}

Station::~Station() {
  for (const std::string& each : groups_) static_cast<void>(leave(each));
  rdma_destroy_qp(id);
  for (ibv_ah* const each : handles_) ibv_destroy_ah(each);
  ibv_dereg_mr(region);
  ibv_destroy_cq(receives);
  ibv_destroy_cq(sends);
  ibv_destroy_comp_channel(notices);
}

Target Station::join(const std::string& group, std::uint32_t flags) {
  must(start_join(group, flags));
  groups_.push_back(group);
  const rdma_cm_event answer = event();
  must(-answer.status);
  joined = answer.param.ud;
  return keep(ibv_create_ah(id->pd, &joined.ah_attr), joined.qp_num);
}

Target Station::reach(const Station& other) {
  ibv_ah_attr path =
      path_to(other.id->route.addr.addr.ibaddr.sgid, id->verbs, text_of(rdma_get_local_addr(id)));
  return keep(ibv_create_ah(id->pd, &path), other.pair->qp_num);
}

Target Station::keep(ibv_ah* handle, std::uint32_t qpn) {
  return {handles_.emplace_back(must(handle)), qpn};
}

ibv_sge Station::slot(std::uint64_t index, std::uint32_t size, std::uint32_t offset) {
  return {reinterpret_cast<std::uintptr_t>(bytes(index) + offset), size, region->lkey};
}

ibv_sge Station::outgoing(std::string_view text, std::uint32_t offset) {
  text.copy(bytes(slots) + offset, text.size());
  return slot(slots, static_cast<std::uint32_t>(text.size()), offset);
}

int Station::post(std::uint64_t number, std::span<ibv_sge> entries) const {
  ibv_recv_wr request{number, nullptr, entries.data(), static_cast<int>(entries.size())};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_recv(pair, &request, &refused);
}

void Station::offer(unsigned count) {
  for (; count > 0; --count) {
    const unsigned index = offered_++ % slots;
    ibv_sge whole = slot(index);
    must(post(index, {&whole, 1}));
  }
}

int Station::post(ibv_send_wr request) const {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(pair, &request, &refused);
}

ibv_wc Station::send(const Target& target, std::string_view text) {
  ibv_sge entry = outgoing(text);
  must(post(request_for(target, {&entry, text.empty() ? 0U : 1U})));
  return next_completion(sends);
}

std::string Station::payload_of(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) return text_of(completion);
  return {bytes(completion.wr_id) + sizeof(ibv_grh), completion.byte_len - sizeof(ibv_grh)};
}

std::string Station::hear() { return payload_of(next_completion(receives)); }

}  // namespace probe
