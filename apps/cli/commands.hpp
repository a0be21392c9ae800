// The commands. Each declares its own arguments, in the file that runs it.
#pragma once

#include "command_line.hpp"

namespace cli {

void declare_interfaces(CommandSet& commands);
/// recv, send and join.
void declare_datagram_commands(CommandSet& commands);
void declare_put(CommandSet& commands);
void declare_get(CommandSet& commands);
void declare_copy(CommandSet& commands);
void declare_agent(CommandSet& commands);
void declare_keygen(CommandSet& commands);
void declare_mpi(CommandSet& commands);
void declare_rdma(CommandSet& commands);
void declare_sa(CommandSet& commands);
void declare_ping(CommandSet& commands);
void declare_stat(CommandSet& commands);
void declare_bench(CommandSet& commands);
void declare_doctor(CommandSet& commands);
void declare_selftest(CommandSet& commands);

}  // namespace cli
