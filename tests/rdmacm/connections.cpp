// Listening and connecting, in both port spaces.
#include <arpa/inet.h>

#include <cstring>

#include "rig.hpp"

namespace probe {
namespace {

constexpr std::uint16_t service_port = 7471;

/// Takes the next event. A device pads private data with zeros.
rdma_cm_event note_event(const char* label, const Identifier& reader) {
  rdma_cm_event* event = nullptr;
  readable(reader.channel->fd, patience);
  must(rdma_get_cm_event(reader.channel, &event));
  const auto* const data = static_cast<const char*>(event->param.conn.private_data);
  note(label, rdma_event_str(event->event), event->status,
       data != nullptr ? std::string(data, strnlen(data, event->param.conn.private_data_len)) : "");
  const rdma_cm_event copy = *event;
  rdma_ack_cm_event(event);
  return copy;
}

void route(const Identifier& active) {
  must(rdma_resolve_addr(active.id, nullptr, Address(own_address(), service_port).get(), 2000));
  std::ignore = active.event();
  must(rdma_resolve_route(active.id, 2000));
  std::ignore = active.event();
}

void listen(const Identifier& passive) {
  must(rdma_bind_addr(passive.id, Address(own_address(), service_port).get()));
  must(rdma_listen(passive.id, 4));
}

rdma_conn_param saying(std::string_view text, std::uint32_t qpn = 0) {
  constexpr std::uint8_t retries = 7;
  return {text.data(), static_cast<std::uint8_t>(text.size()), 0, 0, 0, retries, retries, 0, qpn};
}

const Scenario lookups("lookups", [] {
  Station server;
  const Identifier passive("");
  for (const char* const answer : {"nobody listens", "rejected", "accepted"}) {
    Station client;
    route(client);
    rdma_conn_param asked = saying("may I?");
    must(rdma_connect(client.id, &asked));
    if (answer == std::string_view("nobody listens")) {
      note_event(answer, client);
      listen(passive);
      continue;
    }
    const bool accepts = answer == std::string_view("accepted");
    const rdma_cm_event request = note_event(accepts ? "another request" : "a request", passive);
    rdma_conn_param reply = saying("you may", server.pair->qp_num);
    must(accepts ? rdma_accept(request.id, &reply) : rdma_reject(request.id, "no", 2));
    rdma_ud_param found = note_event(answer, client).param.ud;
    must(rdma_destroy_id(request.id));
    if (!accepts) continue;
    note("it has the queue pair and its Q_Key", found.qp_num == server.pair->qp_num, found.qkey);
    server.offer();
    client.send(client.keep(must(ibv_create_ah(client.id->pd, &found.ah_attr)), found.qp_num),
                "found");
    note("the server hears", server.hear());
  }
});

/// An RC queue pair on an id, with one buffer for each direction.
struct End {
  explicit End(rdma_cm_id* on) : id(on) {
    ibv_qp_init_attr wanted{};
    wanted.cap = {2, 2, 1, 1, 0};
    wanted.qp_type = IBV_QPT_RC;
    wanted.sq_sig_all = 1;
    must(rdma_create_qp(id, nullptr, &wanted));
    region = must(ibv_reg_mr(id->pd, memory.data(), memory.size(), int{IBV_ACCESS_LOCAL_WRITE}));
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    rdma_destroy_qp(id);
    ibv_dereg_mr(region);
  }

  [[nodiscard]] ibv_sge half(std::size_t which, std::uint32_t size) const {
    return {reinterpret_cast<std::uintptr_t>(&memory.at(which * memory.size() / 2)), size,
            region->lkey};
  }
  void offer() const {
    ibv_sge entry = half(0, 5000);
    ibv_recv_wr request{1, nullptr, &entry, 1};
    ibv_recv_wr* refused = nullptr;
    must(ibv_post_recv(id->qp, &request, &refused));
  }
  void send(std::uint32_t size) const {
    ibv_sge entry = half(1, size);
    ibv_send_wr request = request_for({}, {&entry, 1}, 2);
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.imm_data = htonl(77);
    ibv_send_wr* refused = nullptr;
    must(ibv_post_send(id->qp, &request, &refused));
  }

  rdma_cm_id* id;
  std::string memory = std::string(5000, '-') + std::string(5000, 'm');
  ibv_mr* region = nullptr;
};

const Scenario connections("connections", [] {
  const Identifier passive("", RDMA_PS_TCP);
  for (const bool listens : {false, true}) {
    if (listens) listen(passive);
    const Identifier active("", RDMA_PS_TCP);
    route(active);
    const End client(active.id);
    rdma_conn_param asked = saying("may I?");
    must(rdma_connect(active.id, &asked));
    if (!listens) {
      note_event("nobody listens", active);
      continue;
    }
    rdma_cm_id* const accepted = note_event("a request", passive).id;
    {
      const End server(accepted);
      server.offer();
      server.offer();
      rdma_conn_param reply = saying("you may");
      must(rdma_accept(accepted, &reply));
      note_event("at the client", active);
      note_event("at the server", passive);
      client.send(4000);
      const ibv_wc arrival = next_completion(accepted->recv_cq);
      note("a message above the MTU", ibv_wc_status_str(arrival.status), arrival.byte_len,
           ntohl(arrival.imm_data), server.memory.find('-'));
      note("its send", ibv_wc_status_str(next_completion(active.id->send_cq).status));
      must(rdma_disconnect(active.id));
      note_event("then at the server", passive);
      must(rdma_disconnect(accepted));
      note_event("then at the client", active);
      note("the other buffer", ibv_wc_status_str(next_completion(accepted->recv_cq).status));
    }
    must(rdma_destroy_id(accepted));
  }
});

}  // namespace
}  // namespace probe
