#include <exception>

#include "commands.hpp"
#include "console.hpp"
#include "session.hpp"

namespace {

/// In the order of the help.
void declare(cli::CommandSet& commands) {
  using namespace cli;
  for (const auto declare_some :
       {declare_interfaces, declare_datagram_commands, declare_put, declare_get, declare_copy,
        declare_agent, declare_keygen, declare_mpi, declare_rdma, declare_sa, declare_ping,
        declare_stat, declare_bench, declare_doctor, declare_selftest})
    declare_some(commands);
}

cli::Exit run(int argc, char** argv) try {
  cli::occupy_standard_descriptors();
  return cli::run_command_line(std::span(argv, static_cast<std::size_t>(argc)).subspan(1), declare);
} catch (const verbcast::Error& error) {
  cli::say(error.what());
  return error.status() == verbcast::Status::invalid_argument ? cli::Exit::usage
                                                              : cli::Exit::failed;
} catch (const cli::CutShort& error) {
  cli::say(error.what());
  return cli::cut_short();
} catch (const std::exception& error) {
  cli::say(error.what());
  return cli::Exit::failed;
}

}  // namespace

int main(int argc, char** argv) { return static_cast<int>(run(argc, argv)); }
