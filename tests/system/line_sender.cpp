// `line_sender GROUP INTERFACE` sends each line of its input as a message of a stream, to one
// receiver. A line has two hexadecimal digits for each byte.
#include <iostream>

#include <verbcast/verbcast.hpp>

using namespace std::chrono_literals;

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  verbcast::StreamSender sender(verbcast::Group::parse(argv[1]),
                                {.endpoint = {.interface = argv[2]}, .min_receivers = 1});
  for (std::string line; std::getline(std::cin, line);) {
    std::string message;
    for (std::size_t at = 0; at < line.size(); at += 2)
      message += static_cast<char>(std::stoi(line.substr(at, 2), nullptr, 16));
    while (!sender.send(verbcast::as_bytes(message))) {
      if (!sender.wait_writable(60s)) return 1;
    }
  }
  sender.finish();
  return sender.wait_finished(60s) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
