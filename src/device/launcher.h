#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace treadle {

/// What `mpirun`, or its like, has told this process. Reading it does not load MPI.
struct Launcher {
  enum class Vendor : std::uint8_t { open_mpi, mpich, unknown };

  Vendor vendor = Vendor::unknown;
  std::optional<int> size;
  /// Among the ranks on this machine.
  int local_rank = 0;
  int local_size = 1;
  pid_t process = 0;
};

/// Nothing if the process was started on its own.
const std::optional<Launcher>& launcher();

/// The cores that the calling thread may use, but no more than an equal share of the launcher's.
int cores_of_rank();

/// Unless told otherwise, Open MPI binds a rank to one core, however many stay idle. This frees the
/// calling thread, and so those that it starts, to use the launcher's cores.
void loosen_default_binding();

}  // namespace treadle
