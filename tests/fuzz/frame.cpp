// A RoCE frame, as it comes from a UDP socket.
#include "fabric/udp/frame.hpp"

#include <algorithm>

#include "fabric/udp/icrc.hpp"
#include "fuzz.hpp"

using namespace verbcast;
using namespace verbcast::detail;
using fuzz::require;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes bytes = std::as_bytes(std::span(data, size));
  const frame::View view(bytes);
  if (view.verdict() != frame::Verdict::datagram) return 0;
  require(contains(bytes, view.payload()), "the payload lies in the frame");

  Message message{.payload = view.payload()};
  if (view.has_immediate()) message.immediate = view.immediate();
  fuzz::Packet again(frame::size_for(message.size(), view.has_immediate()));
  require(again.size() == size, "every byte is accounted for");
  frame::write(again.data(), view.addressing(), 0, {}, message);
  const frame::View reread(again);
  require(reread.verdict() == frame::Verdict::datagram &&
              std::ranges::equal(reread.payload(), view.payload()) &&
              reread.addressing().source == view.addressing().source,
          "what was read can be written");

  const IpAddress host = view.has_immediate() ? IpAddress::from_ipv4(0x0a000001) : IpAddress{};
  Icrc icrc({.source = host, .destination = host}, size);
  std::ignore = icrc.verify(bytes);
  icrc.seal(again, 0);
  require(icrc.verify(again), "a sealed frame is accepted");
  again[size - frame::icrc_size - 1] ^= std::byte{1};
  require(!icrc.verify(again), "a damaged frame is not");
  return 0;
}
