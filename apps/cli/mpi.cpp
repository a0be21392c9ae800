// The command mpi.
#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>

#include <cstdlib>

#include "commands.hpp"
#include "console.hpp"
#include "preload.hpp"

namespace cli {
namespace {

/// The libraries that a program names itself. A script has none.
std::vector<std::string> needed_by(const std::string& path) {
  std::vector<std::string> names;
  elf_version(EV_CURRENT);
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  Elf* const file = elf_begin(fd, ELF_C_READ, nullptr);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(file, section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNAMIC) continue;
    GElf_Dyn entry{};
    for (int i = 0; gelf_getdyn(elf_getdata(section, nullptr), i, &entry) != nullptr; ++i) {
      const char* const name =
          entry.d_tag == DT_NEEDED ? elf_strptr(file, header.sh_link, entry.d_un.d_val) : nullptr;
      if (name != nullptr) names.emplace_back(name);
    }
  }
  elf_end(file);
  if (fd >= 0) close(fd);
  return names;
}

// A program that loads its MPI later, or by way of another library, goes by its launcher.
std::string mpi_of(const std::string& program) {
  for (const std::string& name : needed_by(find_program(program))) {
    if (name.starts_with("libmpich")) return "mpich";
    if (name.starts_with("libmpi") && name.ends_with(".so.40")) return "openmpi";
    if (name.starts_with("libmpi.so")) return {};
  }
  if (getenv("OMPI_COMM_WORLD_RANK") != nullptr) return "openmpi";
  // Intel's launcher is MPICH's too.
  return getenv("MPI_LOCALRANKID") != nullptr && getenv("I_MPI_ROOT") == nullptr ? "mpich" : "";
}

}  // namespace

Exit run_mpi(const Arguments& arguments) {
  const std::string& program = arguments.program.front();
  if (!arguments.endpoint.interface.empty())
    setenv("VERBCAST_INTERFACE", arguments.endpoint.interface.c_str(), 1);
  if (const std::string mpi = arguments.mpi.empty() ? mpi_of(program) : arguments.mpi;
      !mpi.empty()) {
    preload("libverbcast-" + mpi + ".so");
  } else {
    say("'" + program + "' shows no sign of Open MPI or MPICH, and runs as it is; see --mpi");
  }
  become(arguments.program);
}

}  // namespace cli
