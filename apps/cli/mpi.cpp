// The command mpi.
#include <cstdlib>

#include "commands.hpp"
#include "preload.hpp"

namespace cli {
namespace {

struct MpiArguments : CommonArguments {
  std::string mpi;
  std::string report_file;
  std::vector<std::string> program;
};

Exit run_mpi(const MpiArguments& arguments) {
  const auto pass_on = [](const char* variable, const std::string& value) {
    if (!value.empty()) setenv(variable, value.c_str(), 1);
  };
  pass_on("VERBCAST_INTERFACE", arguments.endpoint.interface);
  pass_on("VERBCAST_MPI_ABI", arguments.mpi);
  pass_on("VERBCAST_MPI_REPORT_FILE", arguments.report_file);
  preload("libverbcast-mpi.so");
  become(arguments.program);
}

}  // namespace

void declare_mpi(CommandSet& commands) {
  auto [mpi, to] =
      commands.add("mpi", "Run an MPI program with multicast collectives, under mpirun", run_mpi);
  mpi.interface_help("A name or an IP address [$VERBCAST_INTERFACE, or one that all nodes share]")
      .text("--mpi", "NAME", "openmpi or mpich: the ABI of an MPI that is not recognised",
            [&name = to.mpi](const std::string& value) {
              if (value != "openmpi" && value != "mpich")
                refuse_value("--mpi", "openmpi or mpich", value);
              name = value;
            })
      .word("--report-file", "FILE",
            "Where rank 0 writes its report as JSON [$VERBCAST_MPI_REPORT_FILE]", to.report_file)
      .program(to.program);
}

}  // namespace cli
