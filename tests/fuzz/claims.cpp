// Claim packets, and a process that holds and claims addresses while they come.
#include "control/claim_protocol.hpp"
#include "fuzz.hpp"

using namespace verbcast;
using namespace verbcast::detail;
using fuzz::require;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::uint32_t base = 0xef010200;
  static const Prefix range = Prefix::parse("239.1.2.0/30");
  fuzz::Input input(data, size);
  Time now = Time{} + std::chrono::hours(1);
  ClaimProtocol protocol(1);
  protocol.hold(base);
  std::vector<ClaimToken> tokens{ClaimToken{0}};
  std::vector<ClaimRecord> records;

  for (int step = 0; step < 200 && input.remaining_bytes() > 0; ++step) {
    const ClaimToken token =
        tokens[input.ConsumeIntegralInRange<std::size_t>(0, tokens.size() - 1)];
    const ClaimRecord record{static_cast<ClaimRecord::Kind>(input.ConsumeIntegralInRange(1, 3)),
                             base + input.ConsumeIntegralInRange(0U, 4U), token};
    fuzz::Packet packet = write_claims({&record, 1}).front();
    switch (input.ConsumeIntegralInRange(0, 4)) {
      case 0: tokens.push_back(protocol.claim(range, std::chrono::milliseconds(36), now)); break;
      case 1: protocol.release(token); break;
      case 2:
        now = std::max(now, std::min(protocol.deadline(), now + std::chrono::minutes(1)));
        break;
      case 3: packet = fuzz::altered(packet, input); [[fallthrough]];
      default:
        if (read_claims(packet, records)) protocol.handle(records, now);
        require(records.size() <= max_claims_per_packet, "a packet has few records");
    }
    for (const ClaimOutcome& outcome : protocol.poll(now).outcomes) {
      require(outcome.kind != ClaimOutcome::Kind::granted || outcome.address - base < 4,
              "a grant is within the range");
    }
  }
  return 0;
}
