#include "runtime/service_thread.hpp"

#include <atomic>
#include <thread>

#include "runtime/poller.hpp"
#include "support/matchers.hpp"

namespace verbcast::detail {
namespace {

using namespace std::chrono_literals;

TEST(ServiceThread, TriesABusyServiceOnlyAfterItsDelayWhateverElseWakesIt) {
  std::array<Flag, 3> flags;
  for (Flag& flag : flags) flag.set(true);
  std::atomic<int> tries = 0;
  std::atomic<int> turns = 0;
  const Service busy({flags[0].fd(), flags[1].fd()}, [&] { return ++tries < 0; }, 1h);
  const Service restless({flags[2].fd()}, [&] { return ++turns > 0; });
  while (turns < 1000) std::this_thread::yield();
  EXPECT_EQ(tries, 2);
}

}  // namespace
}  // namespace verbcast::detail
