#include "runtime/kernel_cache.h"

#include <sys/mman.h>

#include <atomic>
#include <future>
#include <thread>

#include "base/error.h"
#include "base/fork.h"
#include "codegen/llvm_abi.h"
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
                                              const Printed& kernel) {
  if (!has_room(kCompilerBytes)) {
    fail(ErrorKind::memory, "no memory for the compiler, which needs ", kCompilerBytes,
         " bytes to be free");
  }
  const std::string key =
      digest(cat(device.target().architecture, '\n', device.compiler(), kernel.digest));
  if (const std::optional<std::string> binary = disk.read(key)) return device.load(*binary);
  const std::string binary = device.compile(kernel.source());
  std::unique_ptr<LoadedKernel> loaded = device.load(binary);
  disk.write(key, binary);
  return loaded;
}

std::vector<bool> written_arguments(const kernel::Kernel& kernel) {
  std::vector<bool> writes(kernel.buffer_count);
  for (const kernel::Memory& memory : kernel.memories) {
    if (memory.kind == kernel::Memory::Kind::output) writes[memory.position] = true;
  }
  return writes;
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

void print_kernels(std::span<const kernel::Kernel* const> kernels, const Target& target,
                   Listing& listing, bool haste) {
  const char* heading = haste ? kHaste : "";
  std::vector<Listing::value_type*> missing;
  for (const kernel::Kernel* kernel : kernels) {
    if (const auto [entry, is_new] = listing.try_emplace(kernel); is_new)
      missing.push_back(&*entry);
  }
  in_parallel(missing.size(), [&](std::size_t i) {
    auto& [kernel, printed] = *missing[i];
    const auto source = std::make_shared<const std::string>(heading + print(*kernel, target));
    printed = {digest(cat(kernel->threads, ' ', kernel->workgroup_bytes, digest(*source))),
               [source] { return *source; }};
  });
}

CompiledKernels load_kernels(const std::shared_ptr<Device>& device,
                             std::span<const kernel::Kernel* const> kernels,
                             const Progress& progress, const ReadyKernels* ready, Listing listing) {
  static auto& in_memory = *new WeakCache<CompiledKernel>;  // Threads may use it during exit.

  print_kernels(kernels, ready != nullptr ? ready->target : device->target(), listing);
  std::unordered_map<std::string_view, std::shared_ptr<const CompiledKernel>> by_digest;
  std::vector<const kernel::Kernel*> missing;
  for (const kernel::Kernel* kernel : kernels) {
    const std::string& digest = listing.at(kernel).digest;
    const auto [entry, is_new] = by_digest.try_emplace(digest);
    if (is_new) entry->second = in_memory.find(*device, digest);
    if (is_new && !entry->second) missing.push_back(kernel);
  }
  // The longest go first, so that the threads finish together.
  std::ranges::sort(missing, std::greater(),
                    [](const kernel::Kernel* kernel) { return kernel->instructions.size(); });

  const DiskCache disk;
  std::mutex progress_mutex;
  int done = 0;
  in_parallel(missing.size(), [&](std::size_t n) {
    const kernel::Kernel& kernel = *missing[n];
    const Printed& printed = listing.at(&kernel);
    const bool is_ready = ready != nullptr && ready->binaries.contains(printed.digest);
    std::unique_ptr<LoadedKernel> loaded = [&] {
      const NoFork no_fork;  // Compilers and loaders have locks of their own.
      return is_ready ? device->load(ready->binaries.at(printed.digest))
                      : load_or_compile(*device, disk, printed);
    }();
    auto& compiled = by_digest.at(printed.digest);
    compiled = std::make_shared<const CompiledKernel>(
        device, printed.source, std::move(loaded), kernel.threads, kernel.workgroup_bytes,
        kernel.cooperative, written_arguments(kernel));
    in_memory.insert(*device, printed.digest, compiled);
    const std::scoped_lock lock(progress_mutex);
    if (progress)
      progress(is_ready ? "loading kernels" : "compiling kernels", ++done,
               static_cast<int>(missing.size()));
  });
  CompiledKernels compiled;
  for (const kernel::Kernel* kernel : kernels)
    compiled.push_back(by_digest.at(listing.at(kernel).digest));
  return compiled;
}

}  // namespace treadle
