// Runs many of the seeded fault schedules, of which the unit tests take a sample.
//
//     fault_schedules FIRST-SEED COUNT [MOST-MEMBERS [LEAST-MEMBERS]]
#include <iostream>
#include <string>
#include <vector>

#include "sim/fault_schedule.hpp"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::uint64_t first = std::stoull(words.at(1));
  const std::uint64_t count = std::stoull(words.at(2));
  const std::size_t most = words.size() > 3 ? std::stoul(words[3]) : 1000;
  const std::size_t least = words.size() > 4 ? std::stoul(words[4]) : 3;
  std::uint64_t failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    try {
      verbcast::test::run_fault_schedule(seed, most, least);
    } catch (const std::logic_error& error) {
      std::cout << seed << ": " << error.what() << '\n' << std::flush;
      ++failures;
    }
  }
  std::cout << failures << " of " << count << " schedules failed\n";
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "fault_schedules: " << error.what() << '\n';
  return 2;
}
