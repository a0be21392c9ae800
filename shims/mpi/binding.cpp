#include "binding.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <vector>

namespace pmpi {
namespace {

std::vector<std::string> loaded_files() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* all) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

}  // namespace

void* next_symbol(const char* name) noexcept {
  if (void* const global = dlsym(RTLD_NEXT, name)) return global;
  const std::string own = file_of(reinterpret_cast<void*>(&next_symbol));
  for (const std::string& path : loaded_files()) {
    void* const scope = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (scope == nullptr) continue;
    // The handle stays open, so that the MPI cannot be unloaded from under us.
    if (void* const found = dlsym(scope, name); found != nullptr && file_of(found) != own)
      return found;
    dlclose(scope);
  }
  dlerror();  // The program must not find an error of ours there.
  return nullptr;
}

void* variable_address(const char* name) noexcept {
  void* const global = dlsym(RTLD_DEFAULT, name);
  return global != nullptr ? global : next_symbol(name);
}

std::string file_of(const void* address) {
  Dl_info info{};
  return address != nullptr && dladdr(address, &info) != 0 ? info.dli_fname : "";
}

bool is_loaded(const char* part) noexcept {
  const auto matches = [](dl_phdr_info* object, std::size_t /*size*/, void* wanted) {
    return std::strstr(object->dlpi_name, *static_cast<const char**>(wanted)) != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(matches, static_cast<void*>(&part)) != 0;
}

}  // namespace pmpi
