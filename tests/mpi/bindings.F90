! Each of the four collectives once, through the binding that F08 or MODULE selects, or mpif.h.
program bindings
#if defined(F08)
  use mpi_f08
#define STATUS
#elif defined(MODULE)
  use mpi
#define STATUS , error
#endif
  implicit none
#ifndef STATUS
  include 'mpif.h'
#define STATUS , error
#endif
  integer :: rank, ranks, error, i
  integer :: values(3), own(1)
  integer, allocatable :: gathered(:), counts(:), places(:)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)

  values = rank * [1, 2, 3]
  error = -1
  call MPI_Bcast(values, 3, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(values /= [1, 2, 3])) error stop 'MPI_Bcast'

  allocate (gathered(ranks))
  own = rank
  call MPI_Allgather(own, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, MPI_COMM_WORLD STATUS)
  if (any(gathered /= [(i, i=0, ranks - 1)])) error stop 'MPI_Allgather'

  counts = [(1, i=1, ranks)]
  places = [(ranks - i, i=1, ranks)]
  gathered = rank
  call MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, counts, places, MPI_INTEGER, &
                      MPI_COMM_WORLD STATUS)
  if (any(gathered /= places)) error stop 'MPI_Allgatherv'

  call MPI_Barrier(MPI_COMM_WORLD STATUS)
  call MPI_Finalize(error)
  if (rank == 0) print '(a)', 'passed'
end program
