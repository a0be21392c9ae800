// The Fortran bindings that would go straight to PMPI, and so past us: all of Open MPI's, and three
// of MPICH's. An mpi_f08 handle is a struct of one integer, and its error argument is optional.
#include <mpi.h>

namespace {

void set_error(MPI_Fint* error, int code) noexcept {
  if (error != nullptr) *error = code;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator
#define ALIAS(name, target) [[gnu::alias(#target)]] decltype(target) name;
// As different compilers spell the name.
#define SPELLINGS(lower, upper) \
  ALIAS(lower, lower##_f08_)    \
  ALIAS(lower##_, lower##_f08_) ALIAS(lower##__, lower##_f08_) ALIAS(upper, lower##_f08_)

// NOLINTBEGIN(bugprone-reserved-identifier)
#pragma GCC visibility push(default)
extern "C" {

void mpi_barrier_f08_(const MPI_Fint* comm, MPI_Fint* error) {
  set_error(error, MPI_Barrier(MPI_Comm_f2c(*comm)));
}

void mpi_finalize_f08_(MPI_Fint* error) { set_error(error, MPI_Finalize()); }

#ifdef OPEN_MPI

// Fortran's MPI_BOTTOM and MPI_IN_PLACE are the addresses of these.
extern MPI_Fint mpi_fortran_bottom_;
extern MPI_Fint mpi_fortran_in_place_;

static void* to_c(void* buffer) {
  if (buffer == &mpi_fortran_bottom_) return MPI_BOTTOM;
  return buffer == &mpi_fortran_in_place_ ? MPI_IN_PLACE : buffer;
}

// With MPI_IN_PLACE, the type beside it may be any number.
static MPI_Datatype type_to_c(void* buffer, MPI_Fint type) {
  return buffer == &mpi_fortran_in_place_ ? MPI_DATATYPE_NULL : MPI_Type_f2c(type);
}

void mpi_bcast_f08_(void* buffer, const MPI_Fint* count, const MPI_Fint* type, const MPI_Fint* root,
                    const MPI_Fint* comm, MPI_Fint* error) {
  set_error(error,
            MPI_Bcast(to_c(buffer), *count, MPI_Type_f2c(*type), *root, MPI_Comm_f2c(*comm)));
}

void mpi_allgather_f08_(void* mine, const MPI_Fint* mine_count, const MPI_Fint* mine_type,
                        void* all, const MPI_Fint* count, const MPI_Fint* type,
                        const MPI_Fint* comm, MPI_Fint* error) {
  set_error(error, MPI_Allgather(to_c(mine), *mine_count, type_to_c(mine, *mine_type), to_c(all),
                                 *count, MPI_Type_f2c(*type), MPI_Comm_f2c(*comm)));
}

void mpi_allgatherv_f08_(void* mine, const MPI_Fint* mine_count, const MPI_Fint* mine_type,
                         void* all, const MPI_Fint* counts, const MPI_Fint* displacements,
                         const MPI_Fint* type, const MPI_Fint* comm, MPI_Fint* error) {
  set_error(error, MPI_Allgatherv(to_c(mine), *mine_count, type_to_c(mine, *mine_type), to_c(all),
                                  counts, displacements, MPI_Type_f2c(*type), MPI_Comm_f2c(*comm)));
}

SPELLINGS(mpi_bcast, MPI_BCAST)
SPELLINGS(mpi_allgather, MPI_ALLGATHER)
SPELLINGS(mpi_allgatherv, MPI_ALLGATHERV)
SPELLINGS(mpi_barrier, MPI_BARRIER)
SPELLINGS(mpi_finalize, MPI_FINALIZE)

#else

// Open MPI's needs none: it ends our attribute within the call.
void mpi_comm_free_f08_(MPI_Comm* comm, MPI_Fint* error) { set_error(error, MPI_Comm_free(comm)); }

#endif

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)
