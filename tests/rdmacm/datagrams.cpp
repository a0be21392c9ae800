// What arrives, and what does not. A datagram that must not arrive is followed by one that must.
#include <netinet/ip.h>

#include <array>
#include <bit>
#include <cstring>

#include "rig.hpp"

namespace probe {
namespace {

/// A send-only member of a group, and a full one.
struct Couple {
  Station speaker;
  Station listener;
  Target group = speaker.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  Target listeners_group = listener.join(usual_group);
};

void note_header(std::string_view label, const char* area) {
  iphdr header{};
  std::memcpy(&header, area + sizeof(ibv_grh) - sizeof header, sizeof header);
  unsigned sum = 0;
  for (const std::uint16_t word : std::bit_cast<std::array<std::uint16_t, 10>>(header)) sum += word;
  const auto address = [](in_addr_t bits) {
    const sockaddr_in6 room{AF_INET, 0, bits, {}, 0};
    return text_of(reinterpret_cast<const sockaddr*>(&room));
  };
  note(label, +header.version, +header.ihl, header.tos, ntohs(header.tot_len),
       ntohs(header.frag_off), header.protocol, address(header.saddr), address(header.daddr));
  // Soft-RoCE computes none for what stays on the host.
  if (IN_MULTICAST(ntohl(header.daddr))) note("its checksum is right", sum % 0xffff == 0);
}

const Scenario multicast("multicast", [] {
  auto [speaker, listener, group, listeners_group] = Couple();
  listener.offer(8);
  note("the send", text_of(speaker.send(group, "hello")));
  const ibv_wc arrival = next_completion(listener.receives);
  note("the receive", text_of(arrival), listener.payload_of(arrival));
  note("from and to", arrival.src_qp == speaker.pair->qp_num,
       arrival.qp_num == listener.pair->qp_num);
  note_header("the GRH area", listener.bytes(arrival.wr_id));
  note(
      "a handle from its completion",
      outcome(ibv_create_ah_from_wc(listener.id->pd, const_cast<ibv_wc*>(&arrival),
                                    reinterpret_cast<ibv_grh*>(listener.bytes(arrival.wr_id)), 1)));

  speaker.send(group, "");
  note("an empty one", text_of(next_completion(listener.receives)));
  const std::string largest(1024, 'x');
  speaker.send(group, largest);
  note("one of the MTU", listener.hear() == largest);
  note("one above the MTU", text_of(speaker.send(group, largest + "x")));
  speaker.send({group.handle, group.qpn, 0x77}, "another Q_Key");
  speaker.send(group, "neither arrives");
  note("after it and one with another Q_Key", listener.hear());
  listener.send(listeners_group, "an echo");
  note("our own", listener.hear());
});

const Scenario requests("requests", [] {
  auto [speaker, listener, group, listeners_group] = Couple();
  std::array scattered{listener.slot(0, 30), listener.slot(1, 14), listener.slot(2, 100)};
  must(listener.post(9, scattered));
  std::array gathered{speaker.outgoing("one ", 100), speaker.outgoing("", 50),
                      speaker.outgoing("two three", 0)};
  ibv_send_wr request = request_for(group, gathered, 1);
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = htonl(0xa1b2c3d4);
  must(speaker.post(request));
  note("gathered", text_of(next_completion(speaker.sends)));
  note("scattered", text_of(next_completion(listener.receives)));
  note("the pieces", std::string(listener.bytes(1) + 10, 4) + "|" + listener.bytes(2));

  listener.offer(8);
  std::string unregistered = "inline";
  ibv_sge entry{reinterpret_cast<std::uintptr_t>(unregistered.data()), 6, 0};
  request = request_for(group, {&entry, 1});
  request.send_flags |= IBV_SEND_INLINE;
  must(speaker.post(request));
  unregistered.assign(6, '?');
  next_completion(speaker.sends);
  note("inline, with no key", listener.hear());

  std::array letters{speaker.outgoing("a", 0), speaker.outgoing("bb", 1), speaker.outgoing("c", 3)};
  std::array<ibv_send_wr, 3> chain{};
  for (std::size_t i = 0; i < chain.size(); ++i) {
    chain[i] = request_for(group, {&letters[i], 1}, 10 + i);
    if (i == 0) continue;
    chain[i - 1].next = &chain[i];
    chain[i - 1].send_flags = 0;
  }
  must(speaker.post(chain[0]));
  note("a chain signals its last", text_of(next_completion(speaker.sends)));
  for (const char* const which : {"first", "second", "third"}) note(which, listener.hear());

  chain[0].send_flags = IBV_SEND_SIGNALED;
  chain[1].num_sge = 99;
  ibv_send_wr* refused = nullptr;
  note("a chain with a fault", outcome(ibv_post_send(speaker.pair, chain.data(), &refused)));
  note("it stops there", refused == &chain[1], text_of(next_completion(speaker.sends)));
  note("what came before it arrives", listener.hear());
});

const Scenario attachments("attachments", [] {
  auto [speaker, listener, group, listeners_group] = Couple();
  const Target other = speaker.join(other_group);
  speaker.offer(8);
  listener.offer(8);
  speaker.send(group, "to the group that it only sends to");
  speaker.send(other, "to the group that it is in");
  note("a send-only member hears", speaker.hear());
  note("a full member hears", listener.hear());

  listener.join(usual_group);
  speaker.send(group, "once");
  speaker.send(group, "and no more");
  note("joined twice, it hears", listener.hear());
  note("and then", listener.hear());

  const ibv_gid gid = gid_from(other_group);
  must(listener.leave(usual_group));
  must(ibv_attach_mcast(listener.pair, &gid, 0));
  speaker.send(group, "to the group that it left");
  speaker.send(other, "to the group that it is attached to");
  note("after one leave and an attach", listener.hear());
  must(ibv_detach_mcast(listener.pair, &gid, 0));
});

const Scenario buffers("buffers", [] {
  auto [speaker, listener, group, listeners_group] = Couple();
  Station witness;
  witness.join(usual_group);
  witness.offer(8);
  listener.offer();
  for (const char* const text : {"the first", "one that finds no buffer", "another"})
    speaker.send(group, text);
  for (int i = 0; i < 3; ++i) witness.hear();
  note("with one buffer", listener.hear());
  listener.offer();
  speaker.send(group, "a later one");
  note("with the next", listener.hear());
});

const Scenario replies("replies", [] {
  Station asking;
  Station answering;
  asking.offer(2);
  answering.offer(2);
  asking.send(asking.reach(answering), "question");
  ibv_wc arrival = next_completion(answering.receives);
  note("unicast", text_of(arrival), answering.payload_of(arrival));
  auto* const header = reinterpret_cast<ibv_grh*>(answering.bytes(arrival.wr_id));
  note_header("the GRH area", answering.bytes(arrival.wr_id));
  ibv_ah_attr path{};
  note("the way back",
       outcome(ibv_init_ah_from_wc(answering.id->verbs, 1, &arrival, header, &path)));
  note("its path", path.is_global, path.port_num, text_of(path.grh.dgid),
       path.grh.sgid_index == path_to({}, answering.id->verbs).grh.sgid_index);
  answering.send(
      answering.keep(ibv_create_ah_from_wc(answering.id->pd, &arrival, header, 1), arrival.src_qp),
      "answer");
  note("the reply", asking.hear());
});

const Scenario qkeys("qkeys", [] {
  auto [speaker, listener, group, listeners_group] = Couple();
  listener.offer(4);
  Target direct = speaker.reach(listener);
  note("a new Q_Key", outcome(move_to(listener.pair, IBV_QPS_RTS, IBV_QP_QKEY, 0xb1b)));
  speaker.send(group, "with the old one");
  group.qkey = direct.qkey = 0xb1b;
  speaker.send(group, "with the new one");
  note("it hears", listener.hear());
  speaker.send(direct, "and by unicast");
  const ibv_wc arrival = next_completion(listener.receives);
  note("its number is still good", listener.payload_of(arrival));
  note("the sender's number is its own", arrival.src_qp == speaker.pair->qp_num);
  speaker.offer();
  listener.send(listener.reach(speaker), "with its own");
  note("the sender still hears", speaker.hear());
});

/// `spoil` changes the scatter entry of a receive, which a good one follows.
void fail_to_receive(std::string_view label, void (*spoil)(ibv_sge&, const ibv_mr& read_only)) {
  auto [speaker, listener, group, listeners_group] = Couple();
  ibv_mr* const read_only = must(ibv_reg_mr(listener.id->pd, listener.bytes(0), 2048, 0));
  ibv_sge entry = listener.slot(0);
  spoil(entry, *read_only);
  must(listener.post(7, {&entry, 1}));
  listener.offer();
  speaker.send(group, "12345678");
  note(label, listener.hear());
  note(fmt::format("{}, the next", label), listener.hear());
  note(fmt::format("{}, the state", label), +state_of(listener.pair));
  must(ibv_dereg_mr(read_only));
}

const Scenario bad_receives("bad-receives", [] {
  fail_to_receive("a short buffer", [](ibv_sge& entry, const ibv_mr&) { entry.length = 47; });
  fail_to_receive("no room for the GRH", [](ibv_sge& entry, const ibv_mr&) { entry.length = 8; });
  fail_to_receive("a bad key", [](ibv_sge& entry, const ibv_mr&) { ++entry.lkey; });
  fail_to_receive("outside the region", [](ibv_sge& entry, const ibv_mr&) { --entry.addr; });
  fail_to_receive("a read-only region",
                  [](ibv_sge& entry, const ibv_mr& read_only) { entry.lkey = read_only.lkey; });
});

/// Likewise for a send, which is not signalled.
void fail_to_send(std::string_view label, void (*spoil)(ibv_sge&, const ibv_mr& foreign)) {
  Station speaker;
  const Target group = speaker.join(usual_group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  ibv_pd* const domain = must(ibv_alloc_pd(speaker.id->verbs));
  ibv_mr* const foreign = must(ibv_reg_mr(domain, speaker.bytes(0), speaker.memory.size(), 0));
  std::array entries{speaker.outgoing("spoilt"), speaker.outgoing("spoilt")};
  spoil(entries[0], *foreign);
  ibv_send_wr good = request_for(group, {&entries[1], 1}, 2);
  ibv_send_wr bad = request_for(group, {entries.data(), 1}, 1);
  bad.send_flags = 0;
  bad.next = &good;
  must(speaker.post(bad));
  note(label, text_of(next_completion(speaker.sends)));
  note(fmt::format("{}, the next", label), text_of(next_completion(speaker.sends)));
  note(fmt::format("{}, the state", label), +state_of(speaker.pair));
  must(ibv_dereg_mr(foreign));
  must(ibv_dealloc_pd(domain));
}

const Scenario bad_sends("bad-sends", [] {
  fail_to_send("a bad key", [](ibv_sge& entry, const ibv_mr&) { ++entry.lkey; });
  fail_to_send("past the region's end",
               [](ibv_sge& entry, const ibv_mr&) { entry.addr += Station::slot_size - 5; });
  fail_to_send("another domain's key",
               [](ibv_sge& entry, const ibv_mr& foreign) { entry.lkey = foreign.lkey; });
});

}  // namespace
}  // namespace probe
