#include "preload.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include <fmt/core.h>

#include <verbcast/verbcast.hpp>

namespace cli {

void preload(const std::string& library) {
  Dl_info core{};
  dladdr(verbcast::version(), &core);
  const std::string path = std::filesystem::canonical(core.dli_fname).replace_filename(library);
  if (access(path.c_str(), R_OK) < 0)
    throw std::system_error(errno, std::generic_category(), "cannot read " + path);
  if (path.find_first_of(" :") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("LD_PRELOAD cannot name '{}', for its space or colon", path));
  }
  const char* const others = getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", (others != nullptr ? path + ":" + others : path).c_str(), 1);
}

void become(std::vector<std::string> words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv.front(), argv.data());
  throw std::system_error(errno, std::generic_category(), "cannot run '" + words.front() + "'");
}

}  // namespace cli
