// The start and the end of this library's part in a job.
#pragma once

#include "job.hpp"

namespace pmpi {

/// Once the host MPI is initialised. Collective over MPI_COMM_WORLD, unless that MPI is unknown.
void begin_job() noexcept;
/// Null before that, with an unknown MPI, and once MPI_Finalize has run the program's callbacks.
Job* current_job() noexcept;

}  // namespace pmpi
