#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/target.h"

namespace treadle {

/// The entry point of every kernel's source.
inline constexpr const char* kEntryPoint = "treadle_kernel";

/// A place in the memory that will be bound to `slot` when a recording runs.
struct Address {
  int slot = 0;
  std::int64_t offset = 0;
  /// How far a kernel may reach from there. It is negative if only the allocation's end tells.
  std::int64_t bytes = -1;
};

/// A kernel that a device has loaded.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;
};

/// One launch. It sees everything that earlier commands wrote.
struct Command {
  const LoadedKernel* kernel = nullptr;
  std::int64_t workgroups = 0;  ///< May be 0.
  int threads = 1;
  std::int64_t workgroup_bytes = 0;
  /// The kernel's arguments: first the buffers, then the 64-bit scalars.
  std::vector<Address> buffers;
  std::vector<std::int64_t> scalars;
  /// If set, a vendor library gets the arguments, and there is no kernel.
  std::shared_ptr<const LibraryCall> library = {};
  bool cooperative = false;  ///< See `Kernel::cooperative`.
};

/// Commands, ready to be submitted whole. One thread uses it at a time.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Runs every command and waits for the last. It allocates nothing, whether or not the slots
  /// are those of the previous run.
  virtual void run(std::span<void* const> slots) = 0;
  /// Queues `times` runs as launches, and need not wait for them. A `run` of some recording or
  /// another wait follows before this one is destroyed, and until then the slots stay the same.
  virtual void submit(std::span<void* const> slots, std::int64_t times) {
    for (std::int64_t i = 0; i < times; ++i) run(slots);
  }
  /// Runs as `run` does, and gives the seconds that each command took.
  virtual std::vector<double> profile(std::span<void* const> slots) = 0;
};

/// A stream of the driver's, which a user works on. Null is the default one.
using Stream = void*;

/// One launch on a device's queue, within the limits of its target.
struct Dispatch {
  const LoadedKernel* kernel = nullptr;
  /// Any may be 0. A CPU's kernel sees one number, with the first axis counting fastest.
  std::array<std::int64_t, 3> workgroups{1, 1, 1};
  /// A CPU ignores it, since its kernels loop over their own threads.
  std::array<int, 3> threads{1, 1, 1};
  std::int64_t workgroup_bytes = 0;  ///< All of it, static and dynamic.
  /// First the buffers' addresses, then the 64-bit scalars.
  std::span<const std::int64_t> arguments;
  /// The launch follows the earlier work of these and precedes their later work; with none, that of
  /// the default stream. Each must last until the next `join` or `synchronize`.
  std::span<const Stream> streams;
};

/// The faults that launched kernels have recorded and nobody has been told of.
class FaultLog {
 public:
  virtual ~FaultLog() = default;
  /// Throws the first, if there is one, and forgets it. Any thread may call it.
  virtual void raise() = 0;
};

enum class Placement : std::uint8_t {
  device,
  /// As `device`, for what the host writes or reads whole at every run.
  boundary,
  /// Kernels and the host both use it through the same pointer. It may be slow for kernels.
  shared,
};

/// A range of addresses whose parts take memory only once they are committed. One thread uses it at
/// a time.
class Reservation {
 public:
  virtual ~Reservation() = default;
  virtual void* data() const = 0;
  /// Makes usable some bytes that no earlier call has named. They hold zeros. Throws
  /// `ErrorKind::memory` if there is too little.
  virtual void commit(std::int64_t offset, std::int64_t bytes) = 0;
};

/// Memory and a way to run kernels. A device knows no tensor operation. Any thread may call it,
/// and every call but `launch` has finished its work when it returns. Launches form one queue:
/// each follows the earlier ones, as do copies, runs of recordings and the reuse of freed memory.
class Device {
 public:
  virtual ~Device() = default;

  /// The hardware's own name.
  virtual std::string description() const = 0;
  virtual const Target& target() const = 0;
  /// Whether kernels can use any host memory where it lies.
  virtual bool uses_host_memory() const = 0;
  /// Whether the host can use all that `allocate` gives in place, while no kernel is using it.
  virtual bool shares_memory() const { return uses_host_memory(); }
  /// Whether a driver imitates a GPU on the CPU. Such a device is for tests, and `auto` passes it
  /// by.
  virtual bool is_software() const { return false; }
  /// Whether kernels can use the memory at `data`.
  virtual bool can_reach(const void* data) = 0;

  /// Uninitialised memory, aligned to 256 bytes, which may outlive the device object. Throws
  /// `ErrorKind::memory` if there is too little.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement) = 0;
  /// Addresses for memory that grows without moving. Null if the device has no virtual memory.
  virtual std::unique_ptr<Reservation> reserve(std::int64_t /*bytes*/) { return nullptr; }
  virtual void upload(void* to, std::int64_t offset, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const void* from, std::int64_t offset) = 0;
  /// Copies within the device's memory.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// The compiler's name, version and options, for cache keys.
  virtual std::string compiler() const = 0;
  /// Turns source in the target's language into a binary that `load` takes, in any process.
  virtual std::string compile(const std::string& source) = 0;
  virtual std::unique_ptr<LoadedKernel> load(std::string_view binary) = 0;

  /// The kernels must outlive the recording.
  virtual std::unique_ptr<Recording> record(std::vector<Command> commands) = 0;

  /// On a CPU, a device with the same kernels and memory, for one thread at a time. Its recordings
  /// run on that thread alone, and neither lock nor call the system.
  virtual std::shared_ptr<Device> for_one_thread() const { return nullptr; }
  /// On a CPU, a device with the same kernels and memory, and so many threads of its own.
  virtual std::shared_ptr<Device> with_threads(int /*threads*/) const { return nullptr; }

  /// Queues a kernel, and need not wait for it.
  virtual void launch(const Dispatch& dispatch) = 0;
  /// Makes the device's later work follow what is on `stream` now.
  virtual void join(Stream stream) = 0;
  /// Waits for every launch so far.
  virtual void synchronize() = 0;

  /// Sets the log that `raise_faults` reads. It must never be destroyed.
  void watch(FaultLog& log) { faults_.store(&log, std::memory_order_release); }
  /// The API calls this whenever it has waited for the device on a user's behalf.
  void raise_faults() {
    if (FaultLog* log = faults_.load(std::memory_order_acquire)) log->raise();
  }

 private:
  std::atomic<FaultLog*> faults_ = nullptr;
};

/// What a back end's module, libtreadle_NAME.so, offers through its one exported function:
/// `extern "C" const Backend* treadle_backend()`.
struct Backend {
  static constexpr int kVersion = 4;

  int version;
  /// The number of devices, at least 1. Otherwise throws `ErrorKind::device`, saying why.
  int (*count)();
  std::shared_ptr<Device> (*open)(int ordinal);
};

}  // namespace treadle
