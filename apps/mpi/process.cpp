#include "process.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "host.hpp"

namespace pmpi {
namespace {

std::string variable(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::string in_lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

Settings read_settings() {
  Settings result;
  const auto refuse = [&result](const char* name, const char* allowed) {
    result.mode = Mode::never;
    if (rank_in(MPI_COMM_WORLD) != 0) return;
    say(fmt::format("using the host MPI: {} takes {}, not '{}'", name, allowed,
                    variable(name).substr(0, 40)));
  };

  const std::string mode = in_lower_case(variable("VERBCAST_MPI"));
  if (mode == "always" || mode == "never") {
    result.mode = mode == "always" ? Mode::always : Mode::never;
  } else if (!mode.empty() && mode != "auto") {
    refuse("VERBCAST_MPI", "auto, always or never");
  }
  const auto read_number = [&](const char* name, int& target) {
    const std::string text = variable(name);
    const char* const end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, target);
    if (!text.empty() && (parsed.ec != std::errc{} || parsed.ptr != end || target < 0))
      refuse(name, "a whole number");
  };
  read_number("VERBCAST_MPI_GROUPS", result.max_groups);
  read_number("VERBCAST_MPI_TIMEOUT_MS", result.timeout_ms);
  const std::string report = variable("VERBCAST_MPI_REPORT");
  result.report = !report.empty() && report != "0";
  result.interface = variable("VERBCAST_INTERFACE");
  if (result.interface == "auto") result.interface.clear();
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
