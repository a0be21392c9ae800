// Pings and their answers.
#include "control/ping_responder.hpp"
#include "fuzz.hpp"

using namespace verbcast;
using namespace verbcast::detail;
using fuzz::require;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::Input input(data, size);
  const Presence presence{.mgid = IpAddress::from_ipv4(0xef010203).gid};
  PingResponder responder({.host = "host"});
  responder.show(&presence, presence);
  const fuzz::Packet packet =
      fuzz::altered(input.ConsumeBool() ? write_ping({1, presence.mgid}) : write_pong({}), input);
  if (const auto ping = read_ping(packet)) {
    const auto answers = responder.answer(*ping, {});
    require(answers.size() == (ping->mgid == presence.mgid ? 1 : 0), "only a member answers");
  }
  if (const auto pong = read_pong(packet))
    require(read_pong(write_pong(*pong)) == pong, "an answer is written as it was read");
  return 0;
}
