// Makes each MPI_Allreduce poll, as on a network, for as long as its bytes would take at 2.5 Gbit/s.
// Build it with `mpicc -shared -fPIC`, and name the result in TREADLE_MPI_LIBRARY.

#include <mpi.h>

int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
  int width = 0;
  MPI_Type_size(type, &width);
  for (const double end = MPI_Wtime() + 8.0 * width * count / 2.5e9; MPI_Wtime() < end;) {
  }
  return PMPI_Allreduce(from, to, count, type, op, comm);
}
