#include "transfer/receive/output_name.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <charconv>

namespace verbcast::transfer {
namespace {

namespace fs = std::filesystem;

std::optional<int> descriptor_at(const fs::path& path) {
  const auto matches = [&](const char* pattern) {
    return fnmatch(pattern, path.c_str(), FNM_PATHNAME) == 0;
  };
  const std::string name = path.filename();
  int number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc{} || end != name.data() + name.size()) return std::nullopt;
  if (matches("/proc/*/fd/*") || matches("/proc/*/task/*/fd/*") || matches("/dev/fd/*"))
    return number;
  return std::nullopt;
}

}  // namespace

// One link at a time, since a descriptor's link leads on to a file that must not be replaced.
OutputName resolve_output(const std::string& name) {
  if (name == "-") return {.descriptor = STDOUT_FILENO};
  constexpr int most_links = 40;  // As in the kernel, whose error the caller then meets.
  fs::path path = fs::path(".") / name;
  for (int links = 0; links < most_links; ++links) {
    std::error_code error;
    const fs::path folder = fs::canonical(path.parent_path(), error);
    if (!error) path = folder / path.filename();
    if (const auto descriptor = descriptor_at(path)) return {path, descriptor};
    const fs::path target = fs::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / target;
  }
  return {path};
}

}  // namespace verbcast::transfer
