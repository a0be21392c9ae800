// One endpoint asks for an unused group, and two others join it by its text.
// VERBCAST_INTERFACE chooses the interface; without it nothing leaves this host.
#include <chrono>
#include <iostream>

#include <verbcast/verbcast.hpp>

using namespace std::chrono_literals;

int main() try {
  verbcast::Endpoint speaker;
  auto mine = speaker.join(verbcast::Group::any(), {.role = verbcast::Role::send_only});
  mine.wait(5s);
  const std::string address = mine.group().to_string();  // Tell your peers this, in any way.

  verbcast::Endpoint first;
  verbcast::Endpoint second;
  auto first_member = first.join(verbcast::Group::parse(address));
  auto second_member = second.join(verbcast::Group::parse(address));
  first_member.wait(5s);
  second_member.wait(5s);

  if (const auto result = mine.send(verbcast::as_bytes("hello, everyone")); !result) {
    throw std::runtime_error(result.message());
  }

  const auto print = [](const verbcast::Datagram& datagram) {
    std::cout << datagram.source.to_string() << " to " << datagram.group.to_string() << ": "
              << verbcast::as_text(datagram.payload) << '\n';
  };
  return first.receive(print, 5s) == 1 && second.receive(print, 5s) == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
