#include "device/launcher.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <thread>

#include "base/limits.h"
#include "base/text.h"

namespace treadle {
namespace {

/// The first of these variables that is set.
std::optional<int> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name)) return static_cast<int>(std::strtol(text, {}, 10));
  }
  return std::nullopt;
}

std::optional<cpu_set_t> affinity_of(pid_t process) {
  cpu_set_t cores;
  return sched_getaffinity(process, sizeof cores, &cores) == 0 ? std::optional(cores)
                                                               : std::nullopt;
}

int count_cores(pid_t process) {
  const std::optional<cpu_set_t> cores = affinity_of(process);
  return cores ? CPU_COUNT(&*cores) : static_cast<int>(std::thread::hardware_concurrency());
}

std::optional<Launcher> find_launcher() {
  using enum Launcher::Vendor;
  const std::optional<int> size = first_variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  if (!size && !first_variable({"PMIX_RANK"})) return std::nullopt;
  Launcher found{.size = size};
  if (size) found.vendor = first_variable({"OMPI_COMM_WORLD_SIZE"}) ? open_mpi : mpich;
  found.local_rank =
      std::max(first_variable({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"})
                   .value_or(0),
               0);
  found.local_size =
      std::max(first_variable({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}).value_or(1), 1);
  // A rank leads a group of processes, which may be a script that has started this one.
  found.process = static_cast<pid_t>(
      number_in(cat("/proc/", getpgrp(), "/status"), "PPid:").value_or(getppid()));
  return found;
}

}  // namespace

const std::optional<Launcher>& launcher() {
  static const std::optional<Launcher> found = find_launcher();
  return found;
}

int cores_of_rank() {
  const int shared =
      launcher() ? count_cores(launcher()->process) / launcher()->local_size : INT_MAX;
  return std::max(std::min(shared, count_cores(0)), 1);
}

void loosen_default_binding() {
  if (!launcher() || launcher()->vendor != Launcher::Vendor::open_mpi) return;
  const std::optional<cpu_set_t> all = affinity_of(launcher()->process);
  if (!all || first_variable({"TREADLE_THREADS"}) == 1) return;
  const auto threads_of_core = 1 + number_in("/sys/devices/system/cpu/smt/active").value_or(0);
  const int bound = count_cores(0);
  if (bound <= threads_of_core && CPU_COUNT(&*all) > bound * launcher()->local_size) {
    sched_setaffinity(0, sizeof *all, &*all);
  }
}

}  // namespace treadle
