// Uses librdmacm and libibverbs, and prints what they do. It passes no judgement.
//
//     rdma_probe IPV4_ADDRESS SCENARIO...
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <vector>

#include "transcript.hpp"

namespace probe {
namespace {

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::string given_address;
std::string running;

}  // namespace

Scenario::Scenario(const char* name, void (*run)()) noexcept { scenarios()[name] = run; }

const std::string& own_address() { return given_address; }

std::string await_line() {
  std::string line;
  if (!std::getline(std::cin, line)) throw std::runtime_error("the input has ended");
  return line;
}

void note_text(std::string_view label, std::string_view value) {
  fmt::print("{}: {}: {}\n", running, label, value);
  std::fflush(stdout);
}

std::string errno_name(int error) {
  const char* const name = error != 0 ? strerrorname_np(error) : nullptr;
  return name != nullptr ? name : std::to_string(error);
}

std::string outcome(int result) {
  const int error = errno;
  return result < 0 ? fmt::format("{} {}", result, errno_name(error)) : errno_name(result);
}

std::string outcome(const void* object) {
  const int error = errno;
  return object != nullptr ? "made" : "null " + errno_name(error);
}

}  // namespace probe

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() < 3) throw std::runtime_error("give an IPv4 address, and then scenarios");
  probe::given_address = words[1];
  for (std::size_t i = 2; i < words.size(); ++i) {
    probe::running = words[i];
    if (!probe::scenarios().contains(words[i])) throw std::runtime_error("no such scenario");
    probe::scenarios()[words[i]]();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rdma_probe: " << probe::running << ": " << error.what() << '\n';
  return 1;
}
