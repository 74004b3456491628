#include "runtime/kernel_cache.h"

#include <sys/mman.h>

#include <atomic>
#include <future>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/fork.h"
#include "codegen/print.h"
#include "runtime/disk_cache.h"
#include "runtime/weak_cache.h"
#include "treadle/interruption.h"

namespace treadle {
namespace {

/// More compilers at once gain little, and each holds memory.
constexpr std::size_t kMostThreads = 16;
/// Several times what compiling or loading one kernel takes.
constexpr std::size_t kCompilerBytes = std::size_t{32} << 20;
/// A further thread also has a stack, and reserves a heap of its own.
constexpr std::size_t kThreadBytes = std::size_t{256} << 20;

/// Whether the process's limits allow it this much more memory. It pays to ask first, since neither
/// LLVM nor a thread that is starting survives a failed allocation.
bool has_room(std::size_t bytes) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

std::unique_ptr<LoadedKernel> load_or_compile(Device& device, const DiskCache& disk,
                                              const std::string& kernel,
                                              const std::string& source) {
  if (!has_room(kCompilerBytes)) {
    fail(ErrorKind::memory, "no memory for the compiler, which needs ", kCompilerBytes,
         " bytes to be free");
  }
  const std::string key =
      digest(cat(device.target().architecture, '\n', device.compiler(), kernel));
  if (const std::optional<std::string> binary = disk.read(key)) return device.load(*binary);
  const std::string binary = device.compile(source);
  std::unique_ptr<LoadedKernel> loaded = device.load(binary);
  disk.write(key, binary);
  return loaded;
}

}  // namespace

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto drain = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) {
        Interruption::check();
        work(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const std::size_t cores = std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; i < std::min({count, cores, kMostThreads}); ++i) {
    if (!has_room(i * kThreadBytes)) break;
    helpers.push_back(std::async(drain));  // The default policy copes with a lack of threads.
  }
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

std::string digest_of(const kernel::Kernel& kernel, std::string_view source) {
  return digest(cat(kernel.threads, ' ', kernel.workgroup_bytes, digest(source)));
}

CompiledKernels load_kernels(const std::shared_ptr<Device>& device,
                             std::span<const kernel::Kernel* const> kernels,
                             const Progress& progress, const ReadyKernels* ready) {
  static auto& in_memory = *new WeakCache<CompiledKernel>;  // Threads may use it during exit.

  const Target& target = ready != nullptr ? ready->target : device->target();
  std::vector<std::string> sources(kernels.size());
  std::vector<std::string> keys(kernels.size());
  // Weights may share a recipe, whose kernels are then printed once.
  std::unordered_map<const kernel::Kernel*, std::size_t> first_listed;
  for (std::size_t i = 0; i < kernels.size(); ++i) first_listed.emplace(kernels[i], i);
  in_parallel(kernels.size(), [&](std::size_t i) {
    if (first_listed.at(kernels[i]) != i) return;
    const kernel::Kernel& kernel = *kernels[i];
    sources[i] = print(kernel, target);
    keys[i] = digest_of(kernel, sources[i]);
  });

  CompiledKernels compiled(kernels.size());
  std::unordered_map<std::string_view, std::size_t> first_with_key;
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (keys[i].empty()) keys[i] = keys[first_listed[kernels[i]]];
    if (!first_with_key.emplace(keys[i], i).second) continue;
    compiled[i] = in_memory.find(*device, keys[i]);
    if (!compiled[i]) missing.push_back(i);
  }
  // The longest go first, so that the threads finish together.
  std::ranges::sort(missing, std::greater(), [&](std::size_t i) { return sources[i].size(); });

  const DiskCache disk;
  std::mutex progress_mutex;
  int done = 0;
  in_parallel(missing.size(), [&](std::size_t n) {
    const std::size_t i = missing[n];
    const bool is_ready = ready != nullptr && ready->binaries.contains(keys[i]);
    std::unique_ptr<LoadedKernel> loaded = [&] {
      const NoFork no_fork;  // Compilers and loaders have locks of their own.
      return is_ready ? device->load(ready->binaries.at(keys[i]))
                      : load_or_compile(*device, disk, keys[i], sources[i]);
    }();
    compiled[i] = std::make_shared<const CompiledKernel>(
        device, std::move(sources[i]), std::move(loaded), kernels[i]->threads,
        kernels[i]->workgroup_bytes, kernels[i]->cooperative);
    in_memory.insert(*device, keys[i], compiled[i]);
    const std::scoped_lock lock(progress_mutex);
    if (progress)
      progress(is_ready ? "loading kernels" : "compiling kernels", ++done,
               static_cast<int>(missing.size()));
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) compiled[i] = compiled[first_with_key[keys[i]]];
  return compiled;
}

}  // namespace treadle
