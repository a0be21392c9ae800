#include "process.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <functional>

#include <fmt/core.h>

#include <verbcast/error.hpp>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "host.hpp"

namespace pmpi {
namespace {

namespace environment = verbcast::detail::environment;

/// False, and says so, if `read` meets a value that is not understood.
bool understood(const char* consequence, const std::function<void()>& read) try {
  read();
  return true;
} catch (const verbcast::Error& error) {
  if (rank_in(MPI_COMM_WORLD) == 0) say(fmt::format("{}: {}", consequence, error.what()));
  return false;
}

Settings read_settings() {
  Settings result;
  const auto read_number = [](const char* name, int& target) {
    if (const auto value = environment::number(name, 0, INT_MAX)) target = static_cast<int>(*value);
  };
  if (!understood("using the host MPI", [&] {
        const std::string mode = environment::word("VERBCAST_MPI", {"auto", "always", "never"});
        if (mode == "always") result.mode = Mode::always;
        if (mode == "never") result.mode = Mode::never;
        read_number("VERBCAST_MPI_GROUPS", result.max_groups);
        read_number("VERBCAST_MPI_TIMEOUT_MS", result.timeout_ms);
      })) {
    result.mode = Mode::never;
  }
  understood("making no report",
             [&] { result.report = environment::is_on("VERBCAST_MPI_REPORT"); });
  result.interface = environment::text("VERBCAST_INTERFACE");
  if (verbcast::detail::lower_case(result.interface) == "auto") result.interface.clear();
  return result;
}

}  // namespace

const Settings& settings() {
  // Never destroyed, since MPI_Finalize may come from an exit handler.
  static const Settings& once = *new Settings(read_settings());
  return once;
}

long long hash_of_node() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  check(PMPI_Get_processor_name(name.data(), &length));
  return static_cast<long long>(std::hash<std::string_view>{}(name.data()) >> 1);
}

bool gpu_runtime_is_loaded() noexcept {
  struct Search {
    unsigned long long loads = 0;  // By the dynamic linker, when we last looked.
    bool begun = false;
    bool found = false;
  };
  thread_local Search last;
  last.begun = false;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* /*data*/) {
        if (!std::exchange(last.begun, true) &&
            std::exchange(last.loads, object->dlpi_adds) == object->dlpi_adds)
          return 1;
        constexpr std::array runtimes{"/libcuda.so", "/libamdhip64.so", "/libhsa-runtime64.so",
                                      "/libze_loader.so"};
        const std::string_view path = object->dlpi_name;
        last.found = last.found || std::ranges::any_of(runtimes, [path](const char* name) {
                       return path.find(name) != std::string_view::npos;
                     });
        return 0;
      },
      nullptr);
  return last.found;
}

void say(std::string_view line) {
  std::string text(line);
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  std::fputs(fmt::format("verbcast: {}\n", text).c_str(), stderr);
}

}  // namespace pmpi
