// Four ranks of a team on a binary tree, whose packets are lost, repeated and forged, with
// strangers among them. It carries collectives, or mail.
#include <deque>

#include "fuzz.hpp"
#include "reseal.hpp"
#include "team/team_protocol.hpp"

namespace verbcast::fuzz {
namespace {

using namespace detail;
using namespace std::chrono_literals;

constexpr std::size_t team_size = 4;
constexpr Position fan = 2;
constexpr std::array<Peer, team_size> addresses{
    {{.qpn = Qpn{0}}, {.qpn = Qpn{1}}, {.qpn = Qpn{2}}, {.qpn = Qpn{3}}}};
// The ranks' tags pass 2^32.
constexpr TeamTerms terms{0x11223344ffffffff, 256, 1};

std::byte byte_at(std::size_t place) { return static_cast<std::byte>(place % 251); }

class TeamRig {
 public:
  explicit TeamRig(Input& input) : input_(input), mail_(input.ConsumeBool()) {
    for (std::size_t rank = 0; rank < team_size; ++rank) ranks_.emplace_back(*this, rank);
    require(settles(), "the team passes its opening proof");
  }

  void step() {
    const auto amount = input_.ConsumeIntegral<std::uint8_t>();
    Rank& some = ranks_[amount % team_size];
    switch (input_.ConsumeIntegralInRange(0, 15)) {
      case 0:
      case 1: return start(amount, false);
      case 2: return start(amount, amount < 64);
      case 3: some.losses = input_.ConsumeIntegral<std::uint32_t>(); return;
      case 4: some.deaf = amount >= 128; return;
      case 5: forge_after_ = amount % 32; return;
      case 6: return replay(some);
      case 7: return stranger(some);
      case 8: return exchange(amount * 2ms);
      case 9: return end(some, amount);
      case 10: return break_lifeline(some, amount);
      case 11: return describe(some);
      default:
        for (int round = 0; round <= amount % 16; ++round) exchange(round % 4 == 0 ? 50ms : 2ms);
    }
  }

  /// With the network whole again: right data everywhere, or an error everywhere.
  void finish() {
    if (!honest_) return;
    for (Rank& rank : ranks_) {
      rank.losses = 0;
      rank.deaf = false;
    }
    forge_after_ = -1;
    if (!agreed_) {
      const auto failed = [](const Rank& each) { return each.protocol.error().has_value(); };
      return require(comes_to_hold(failed), "a disagreement fails every rank");
    }
    require(settles(), "loss, repeats and strangers do not fail a team");
    for (const Rank& rank : ranks_) {
      for (const Packet& buffer : rank.buffers) {
        for (std::size_t i = 0; i < buffer.size(); ++i)
          require(buffer[i] == byte_at(i), "a collective's data is right");
      }
    }
  }

 private:
  struct Rank final : PacketSink {
    Rank(TeamRig& in, std::size_t rank)
        : rig(in),
          self{rank, team_size, fan},
          protocol(self, {terms.identity, terms.packet_size, terms.window, in.mail_}, addresses,
                   *this) {}

    SendResult send(const PacketDestination& to, std::span<const Message> packets) override {
      for (Rank& each : rig.ranks_) {
        if (to.peer ? to.peer->qpn == Qpn(each.self.rank) : &each != this && !each.deaf)
          rig.post(*this, each, packets);
      }
      return {packets.size()};
    }

    TeamRig& rig;
    RankInfo self;
    TeamProtocol protocol;
    std::deque<Packet> buffers;
    std::deque<Mailbox::Send> sends;
    std::deque<Mailbox::Receive> receives;
    std::vector<std::pair<Packet, Peer>> inbox;
    std::uint32_t losses = 0;  // A bit for each of the next packets.
    bool deaf = false;         // To multicast.
  };

  void post(const Rank& from, Rank& to, std::span<const Message> packets) {
    for (const Message& message : packets) {
      require(message.size() <= terms.packet_size, "a packet fits");
      Packet packet(message.size());
      gather(packet.data(), message);
      const Peer source{.qpn = Qpn(from.self.rank)};
      if (seen_.size() < 1000) seen_.emplace_back(packet, source);
      if (forge_after_-- == 0) packet = forged(std::move(packet));
      if ((std::exchange(to.losses, to.losses / 2) & 1U) == 0)
        to.inbox.emplace_back(std::move(packet), source);
    }
  }

  Packet forged(Packet packet) {
    honest_ = false;
    packet = altered(std::move(packet), input_);
    reseal(packet, terms.stream_of(
                       terms.origin_of(decode<PacketHeader>(packet).value_or(PacketHeader{}).tag)));
    return packet;
  }

  // With `disagree`, the last rank names another root or size.
  void start(std::size_t amount, bool disagree) {
    if (mail_) return post_letter(amount);
    const auto kind = disagree ? 0 : input_.ConsumeIntegralInRange(0, 2);
    const bool by_root = input_.ConsumeBool();
    agreed_ = agreed_ && !disagree;
    for (Rank& rank : ranks_) {
      const bool differs = disagree && rank.self.rank == team_size - 1;
      const std::size_t block = (amount * 6) + (differs && !by_root ? 1 : 0);
      const std::size_t root = (amount + (differs && by_root ? 1 : 0)) % team_size;
      Packet& buffer = rank.buffers.emplace_back(kind == 2 ? 0 : team_size * block);
      for (std::size_t i = 0; i < buffer.size(); ++i) {
        if ((kind == 0 ? root : i / block) == rank.self.rank) buffer[i] = byte_at(i);
      }
      rank.protocol.start(schedule_of(kind, rank.self, buffer, root));
    }
  }

  static Collective schedule_of(int kind, RankInfo self, Packet& buffer, std::size_t root) {
    const std::size_t block = buffer.size() / team_size;
    if (kind == 0) return broadcast_schedule(self, buffer, root);
    if (kind == 2) return barrier_schedule(self);
    return allgather_schedule(self, AllgatherLimits::of(terms, {}),
                              Bytes(buffer).subspan(self.rank * block, block), buffer,
                              std::vector(team_size, block));
  }

  // Some come before their receive is posted, and the largest are not eager.
  void post_letter(std::size_t amount) {
    const std::size_t root = amount % team_size;
    const std::size_t size = amount < 250 ? amount * 8 : Mailbox::eager_limit;
    Rank& from = ranks_[root];
    Packet& data = from.buffers.emplace_back(size);
    for (std::size_t i = 0; i < size; ++i) data[i] = byte_at(i);
    from.protocol.mailbox().post(from.sends.emplace_back(Mailbox::Send{amount % 2, data}));
    for (Rank& to : ranks_) {
      if (&to == &from) continue;
      if (input_.ConsumeBool()) exchange(2ms);
      to.protocol.mailbox().post(to.receives.emplace_back(
          Mailbox::Receive{{root}, amount % 2, to.buffers.emplace_back(size)}));
    }
  }

  void replay(Rank& to) {
    auto [packet, source] = seen_[input_.ConsumeIntegralInRange<std::size_t>(0, seen_.size() - 1)];
    if (input_.ConsumeBool()) packet = forged(packet);
    to.inbox.emplace_back(packet, source);
  }

  // A receiver that is no rank, and has heard that rank's stream.
  void stranger(Rank& to) {
    ControlEncoder encoder;
    const Bytes packet = encoder.encode(Report{
        .stream = terms.stream_of({to.self.rank}),
        .receiver = ReceiverId{input_.ConsumeIntegralInRange<std::uint64_t>(team_size, UINT64_MAX)},
        .state = static_cast<Report::State>(input_.ConsumeIntegralInRange(1, 4)),
        .serial = static_cast<std::uint32_t>(first_serial),
        .packet_size = min_packet_size});
    to.inbox.emplace_back(Packet(packet.begin(), packet.end()), Peer{.qpn = Qpn{99}});
  }

  // The neighbour is asked whether it lives. If it is deaf to that, it counts as dead.
  void break_lifeline(Rank& some, std::uint8_t amount) {
    honest_ = false;
    Rank& neighbour = ranks_[(some.self.rank + 1) % team_size];
    if (amount >= 128) neighbour.losses = UINT32_MAX;
    some.protocol.on_lifeline_broken(neighbour.self.rank, amount < 8, now_);
    for (int round = 0; round < 12; ++round) exchange(keepalive);
  }

  // What packets have left in a rank's tables is shown to its user.
  static void describe(const Rank& some) {
    require(!some.protocol.diagnosis().empty(), "a rank can say what it waits for");
    for (const StreamSnapshot& each : some.protocol.snapshot())
      require(each.id == terms.identity, "a team shows under one id");
  }

  // Seldom, since little can happen afterwards.
  void end(Rank& some, std::uint8_t amount) {
    if (amount >= 24) {
      some.protocol.resume(now_);
      return;
    }
    honest_ = false;
    if (amount < 12) return some.protocol.close(now_);
    some.protocol.abort({Status::no_resources, "out of memory"});
  }

  void exchange(Duration passed) {
    now_ += passed;
    for (Rank& rank : ranks_) {
      for (const auto& [packet, source] : std::exchange(rank.inbox, {}))
        rank.protocol.handle(packet, source, now_);
      rank.protocol.transmit(now_);
      std::ignore = std::pair(rank.protocol.deadline(), rank.protocol.coalesce_until());
      require(rank.protocol.sender().receivers().size() < team_size, "no stranger is admitted");
    }
  }

  bool comes_to_hold(bool (*of_each)(const Rank&)) {
    for (int round = 0; round < 5000 && !std::ranges::all_of(ranks_, of_each); ++round)
      exchange(round < 100 ? 2ms : 40ms);
    return std::ranges::all_of(ranks_, of_each);
  }
  bool settles() {
    return comes_to_hold([](const Rank& each) {
      return each.protocol.flushed() && std::ranges::all_of(each.receives, &Mailbox::Receive::done);
    });
  }

  Input& input_;
  bool mail_;
  Time now_ = Time{} + 1h;
  std::deque<Rank> ranks_;
  std::vector<std::pair<Packet, Peer>> seen_;
  int forge_after_ = -1;
  bool honest_ = true;  // No rank has been given a forgery, or has gone.
  bool agreed_ = true;
};

}  // namespace
}  // namespace verbcast::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  verbcast::fuzz::Input input(data, size);
  verbcast::fuzz::TeamRig rig(input);
  for (int step = 0; step < 60 && input.remaining_bytes() > 0; ++step) rig.step();
  rig.finish();
  return 0;
}
