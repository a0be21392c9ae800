// The command mpi.
#include <cstdlib>

#include "commands.hpp"
#include "preload.hpp"

namespace cli {

Exit run_mpi(const Arguments& arguments) {
  const auto pass_on = [](const char* variable, const std::string& value) {
    if (!value.empty()) setenv(variable, value.c_str(), 1);
  };
  pass_on("VERBCAST_INTERFACE", arguments.endpoint.interface);
  pass_on("VERBCAST_MPI_ABI", arguments.mpi);
  pass_on("VERBCAST_MPI_REPORT_FILE", arguments.file);
  preload("libverbcast-mpi.so");
  become(arguments.program);
}

}  // namespace cli
