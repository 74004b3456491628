#include "host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "base/error.h"
#include "base/limits.h"
#include "device/launcher.h"
#include "isa.h"
#include "thread_pool.h"

namespace treadle::cpu {
namespace {

constexpr int kManyCores = 8;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  return value == nullptr ? "" : value;
}

/// What follows `key` on the first line of a file that starts with it.
std::string line_after(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return "";
}

/// The tightest CPU quota of this process's control group and those above it, in whole cores.
int quota_cores() {
  std::int64_t cores = ThreadPool::kMaxThreads;
  for (const std::string& folder : control_groups("cpu")) {
    std::int64_t quota = number_in(folder + "/cpu.cfs_quota_us").value_or(0);
    std::int64_t period = number_in(folder + "/cpu.cfs_period_us").value_or(0);
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::clamp<std::int64_t>(quota / period, 1, cores);
  }
  return static_cast<int>(cores);
}

int thread_count() {
  if (const std::string_view text = environment("TREADLE_THREADS"); !text.empty()) {
    int count = 0;
    const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
    if (end != text.end() || count < 1 || count > ThreadPool::kMaxThreads) {
      fail(ErrorKind::argument, "TREADLE_THREADS is \"", text,
           "\", but must be a number from 1 to ", ThreadPool::kMaxThreads);
    }
    return count;
  }
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  if (!launcher()) return std::clamp(cores, 1, quota_cores());
  // Threads that spin would take the cores from other ranks, for which they are waiting.
  const int shared = std::min(launcher()->cores.value_or(cores), quota_cores());
  const int own = std::clamp(shared / launcher()->local_size, 1, cores);
  // Of many cores, one is better spent on exchanging.
  return own >= kManyCores && launcher()->size != 1 ? own - 1 : own;
}

}  // namespace

Target host_target() {
  Target target = host_isa();
  target.cores = thread_count();
  if (const std::int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE); cache > 0) {
    target.workgroup_bytes = cache;
  }
  return target;
}

std::string host_description() {
  const std::string name = line_after("/proc/cpuinfo", "model name\t: ");
  return name.empty() ? "x86-64" : name;
}

}  // namespace treadle::cpu
