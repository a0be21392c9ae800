// The conformance suite's other host. It answers each datagram twice, with the same payload and
// immediate: to the group, and to the sender alone. It ends after ten minutes of silence.
#include <iostream>

#include <verbcast/verbcast.hpp>

using namespace std::chrono_literals;

int main() try {
  verbcast::Endpoint endpoint({.loopback = false});
  std::array members{endpoint.join(verbcast::Group::parse("239.77.0.1")),
                     endpoint.join(verbcast::Group::parse("ff15::77:1"))};
  for (verbcast::Membership& member : members) member.wait(20s);
  std::cout << "ready\n" << std::flush;

  const auto answer = [&](const verbcast::Datagram& datagram) {
    const verbcast::Message message{.payload = datagram.payload, .immediate = datagram.immediate};
    for (verbcast::Membership& member : members) {
      if (member.group() == datagram.group) member.send(message);
    }
    endpoint.reply(datagram.source, message);
  };
  while (endpoint.receive(answer, 10min) > 0) {
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
