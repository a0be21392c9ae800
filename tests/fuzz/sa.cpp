// The subnet administrator's replies, and a client that joins, leaves and lists while they come.
#include <array>

#include "base/bytes.hpp"
#include "fuzz.hpp"
#include "sa/listing.hpp"
#include "sa/protocol.hpp"

using namespace verbcast;
using namespace verbcast::detail;
using fuzz::require;

namespace {

class LoneLedger final : public sa::Ledger {
 public:
  bool try_begin_turn(const Gid& mgid) override {
    require(turns_.insert(mgid).second, "a turn ends before the next begins");
    return true;
  }
  void end_turn(const Gid& mgid) noexcept override { turns_.erase(mgid); }
  void set_needs(const Gid& /*mgid*/, sa::States /*before*/, sa::States /*now*/) override {}
  sa::States others_needs(const Gid& /*mgid*/) override { return 0; }
  Note read(const Gid& mgid) override { return notes_[mgid]; }
  void write(const Gid& mgid, const Note& note) override { notes_[mgid] = note; }
  std::vector<Gid> groups() override { return {}; }

 private:
  std::set<Gid> turns_;
  std::map<Gid, Note> notes_;
};

/// The request itself, turned into its reply.
fuzz::Packet reply_to(const sa::Mad& request, fuzz::Input& input) {
  auto packet = std::bit_cast<umad_sa_packet>(request);
  umad_hdr& header = packet.mad_hdr;
  header.method = header.method == UMAD_METHOD_SET ? 0x81 : header.method | 0x80;
  header.status =
      htons(input.PickValueInArray<std::uint16_t>({0, 0, 0, 0, 0x1, 0x100, 0x200, 0x300, 0x700}));
  if (packet.data[0] == 0) store_big(packet.data, 0xff12a01bU);
  const auto reply = std::bit_cast<sa::Mad>(packet);
  return {reply.begin(), reply.end()};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::array groups{Group::parse("239.1.2.3"), Group::any_sa()};
  fuzz::Input input(data, size);
  Time now = Time{} + std::chrono::hours(1);
  LoneLedger ledger;
  sa::Exchange exchange(std::chrono::seconds(1), 4, 1);
  sa::Protocol protocol({}, exchange, ledger, std::chrono::seconds(5), 1);
  const auto listing = sa::start_listing(exchange, 1);
  std::array<sa::Join, 3> joins;
  bool replies_are_lost = false;

  for (int step = 0; step < 100 && input.remaining_bytes() > 0; ++step) {
    if (const auto choice = input.ConsumeIntegralInRange<std::size_t>(0, 9);
        choice < joins.size()) {
      sa::Join& join = joins[choice];
      protocol.leave(join);
      join = {
          .group = groups[input.ConsumeBool() ? 1 : 0],
          .options = {.state = input.ConsumeBool() ? JoinState::full : JoinState::send_only_full},
          .or_full = true,
          .observer = [&join](EventKind kind) {
            require(kind == EventKind::joined ? IpAddress{join.record.mgid}.is_multicast()
                                              : join.error.has_value(),
                    "a join has a group or a reason");
          }};
      join.plan({});
      protocol.join(join);
    } else if (choice == 7) {
      replies_are_lost = !replies_are_lost;
    } else if (choice >= 8) {
      now = std::max(
          now, std::min({exchange.deadline(), protocol.deadline(), now + std::chrono::seconds(5)}));
    }
    exchange.expire(now);
    protocol.poll(now);
    for (const sa::Mad& request : exchange.transmit(now)) {
      if (replies_are_lost) continue;
      const fuzz::Packet reply = reply_to(request, input);
      exchange.handle(input.ConsumeIntegralInRange(0, 3) == 0 ? fuzz::altered(reply, input)
                                                              : reply);
    }
  }
  return 0;
}
