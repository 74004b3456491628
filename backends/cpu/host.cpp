#include "host.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/limits.h"
#include "device/launcher.h"
#include "isa.h"
#include "thread_pool.h"

namespace treadle::cpu {
namespace {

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
  const Launcher job = launcher().value_or(Launcher{.size = 1});
  const int cores = std::clamp(quota_cores() / job.local_size, 1, cores_of_rank());
  // Of many cores, one is better spent on exchanges, and all the more if those cross a network.
  const int many = job.size == job.local_size ? 8 : 4;
  return job.size != 1 && cores >= many ? cores - 1 : cores;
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
