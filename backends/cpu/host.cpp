#include "host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <ranges>
#include <thread>
#include <vector>

#include "base/error.h"
#include "thread_pool.h"

namespace treadle::cpu {
namespace {

/// A level of vector instructions.
struct Isa {
  std::string_view name;
  std::string_view feature;    ///< The processor has the level if it has this.
  std::string_view processor;  ///< One that has the level and no more.
  int vector_bytes;
  int vector_registers;
};

/// Best first.
constexpr std::array kIsas{
    Isa{"avx512", "+avx512vl", "x86-64-v4", 64, 32},
    Isa{"avx2", "+avx2", "x86-64-v3", 32, 16},
    Isa{"sse4", "+sse4.2", "x86-64-v2", 16, 16},
    Isa{"neon", "+neon", "generic", 16, 32},
};

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  return value == nullptr ? "" : value;
}

std::vector<std::string_view> enabled(std::string_view features) {
  std::vector<std::string_view> names;
  for (const auto part : std::views::split(features, ',')) {
    if (!part.empty() && part.front() == '+') names.emplace_back(part.begin(), part.end());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<Isa> levels_of(const Processor& processor) {
  const std::vector<std::string_view> features = enabled(processor.features);
  std::vector<Isa> levels;
  for (const Isa& isa : kIsas) {
    if (std::ranges::binary_search(features, isa.feature)) levels.push_back(isa);
  }
  return levels;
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
  const auto limit = [&](std::istream&& quota_file, const std::string& period_path) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    quota_file >> quota >> period;
    std::ifstream(period_path) >> period;
    if (quota > 0 && period > 0) cores = std::clamp<std::int64_t>(quota / period, 1, cores);
  };
  limit(std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
        "/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  for (std::string group = line_after("/proc/self/cgroup", "0::");;
       group.resize(group.rfind('/'))) {
    limit(std::ifstream(cat("/sys/fs/cgroup", group, "/cpu.max")), "");
    if (!group.starts_with('/')) return static_cast<int>(cores);
  }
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
  return std::clamp(cores, 1, quota_cores());
}

}  // namespace

Processor host_processor() {
  Processor host = llvm_library::this_processor();
  const std::string_view cap = environment("TREADLE_CPU_ISA");
  if (cap.empty()) return host;
  if (std::ranges::find(kIsas, cap, &Isa::name) == kIsas.end()) {
    fail(ErrorKind::argument, "TREADLE_CPU_ISA is \"", cap, "\", but must be one of ",
         join(kIsas | std::views::transform(&Isa::name), ", "));
  }
  const std::vector<Isa> levels = levels_of(host);
  const auto level = std::ranges::find(levels, cap, &Isa::name);
  if (level == levels.begin() || level == levels.end()) return host;
  return {std::string(level->processor), std::string(level->feature)};
}

Target host_target(const Processor& processor) {
  constexpr std::int64_t kUsualCache = 512 << 10;
  const std::int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  Target target{.architecture = cat(processor.name, join(enabled(processor.features), "")),
                .cores = thread_count(),
                .workgroup_bytes = cache > 0 ? cache : kUsualCache};
  if (const std::vector<Isa> levels = levels_of(processor); !levels.empty()) {
    target.vector_bytes = levels.front().vector_bytes;
    target.vector_registers = levels.front().vector_registers;
    target.byte_dot = Target::ByteDot::pairs;
  }
  return target;
}

std::string host_description() {
  const std::string name = line_after("/proc/cpuinfo", "model name\t: ");
  return name.empty() ? llvm_library::this_processor().name : name;
}

}  // namespace treadle::cpu
