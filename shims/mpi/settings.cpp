#include "settings.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include <fmt/core.h>

#include <verbcast/error.hpp>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace pmpi {
namespace {

Settings read_settings() {
  namespace environment = verbcast::detail::environment;
  Settings to;
  const auto number = [](const char* name) { return environment::number(name, 0, UINT32_MAX); };
  try {
    const std::string mode = environment::word("VERBCAST_MPI", {"auto", "always", "never"});
    if (mode == "always") to.mode = Mode::always;
    if (mode == "never") to.mode = Mode::never;
    to.abi = environment::word("VERBCAST_MPI_ABI", {"openmpi", "mpich"});
    to.min_bytes = number("VERBCAST_MPI_MIN_BYTES");
    to.max_groups = number("VERBCAST_MPI_GROUPS").value_or(to.max_groups);
    to.timeout_ms = number("VERBCAST_MPI_TIMEOUT_MS").value_or(to.timeout_ms);
  } catch (const verbcast::Error& error) {
    to.mode = Mode::never;
    to.complaints.push_back(fmt::format("using the host MPI: {}", error.what()));
  }
  try {
    to.report = environment::is_on("VERBCAST_MPI_REPORT");
  } catch (const verbcast::Error& error) {
    to.complaints.push_back(fmt::format("making no report: {}", error.what()));
  }
  // The program may change its folder before it ends.
  std::error_code no_name;
  to.report_file =
      std::filesystem::absolute(environment::text("VERBCAST_MPI_REPORT_FILE"), no_name);
  to.interface = environment::text("VERBCAST_INTERFACE");
  if (verbcast::detail::lower_case(to.interface) == "auto") to.interface.clear();
  return to;
}

}  // namespace

const Settings& settings() {
  // Never destroyed, since MPI_Finalize may come from an exit handler.
  static const Settings& once = *new Settings(read_settings());
  return once;
}

void say(std::string_view line) {
  std::string text(line);
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  std::fputs(fmt::format("verbcast: {}\n", text).c_str(), stderr);
}

}  // namespace pmpi
