#include "runtime/service_thread.hpp"

#include <sched.h>

#include <atomic>
#include <optional>
#include <thread>

#include <verbcast/options.hpp>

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

TEST(ServiceThread, ARetryDoesNotListenToADescriptorThatWasTurnedOff) {
  std::array<Flag, 2> flags;
  std::atomic<int> tries = 0;
  std::atomic<int> turns = 0;
  std::optional<Service> busy;
  const auto turn_off = [&] {
    busy.value().listen(flags[0].fd(), false);
    return ++tries < 0;
  };
  busy.emplace(std::vector{flags[0].fd()}, turn_off, 0ms);
  const Service restless({flags[1].fd()}, [&] { return ++turns > 0; });
  for (Flag& flag : flags) flag.set(true);
  while (turns < 1000) std::this_thread::yield();
  EXPECT_EQ(tries, 1);
}

/// In a process of its own, since a pin lasts. It exits with the number of CPUs that may serve.
void exit_with_service_cpus(const std::function<void(unsigned)>& pin) {
  pin(static_cast<unsigned>(sched_getcpu()));
  Flag flag;
  flag.set(true);
  const Service service({flag.fd()}, []() -> bool {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    _exit(CPU_COUNT(&allowed));
  });
  pause();
}

TEST(ServiceThread, CanBePinnedByACallOrByTheEnvironment) {
  EXPECT_EXIT(exit_with_service_cpus(pin_service_thread), testing::ExitedWithCode(1), "");
  const auto by_variable = [](unsigned cpu) {
    setenv("VERBCAST_SERVICE_CPU", std::to_string(cpu).c_str(),
           1);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(exit_with_service_cpus(by_variable), testing::ExitedWithCode(1), "");
  EXPECT_THAT([] { pin_service_thread(1023); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("CPU 1023")));
}

}  // namespace
}  // namespace verbcast::detail
