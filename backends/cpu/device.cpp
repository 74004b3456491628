#include "device/device.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <mutex>

#include "allocator.h"
#include "float_mode.h"
#include "host.h"
#include "isa.h"
#include "linker.h"
#include "thread_pool.h"
#include "treadle/export.h"

namespace treadle::cpu {
namespace {

/// Workgroup memory for some threads.
struct Scratch {
  std::int64_t stride = 0;
  std::shared_ptr<void> block;

  Scratch(std::int64_t bytes, int threads)
      : stride(static_cast<std::int64_t>(
            std::bit_ceil<std::uint64_t>(std::max(bytes, kWorkgroupAlignment)))),
        block(allocate_memory(stride * threads, kWorkgroupAlignment)) {}
};

class CpuRecording : public Recording {
 public:
  /// `shared` belongs to whoever holds the pool, and `own` serves a run that does without it.
  CpuRecording(std::vector<Command> commands, std::shared_ptr<ThreadPool> pool, Scratch shared,
               Scratch own)
      : commands_(std::move(commands)),
        pool_(std::move(pool)),
        shared_(std::move(shared)),
        own_(std::move(own)) {
    for (const Command& command : commands_) {
      arguments_.resize(arguments_.size() + command.buffers.size());
      arguments_.insert(arguments_.end(), command.scalars.begin(), command.scalars.end());
    }
    for (const std::int64_t* arguments = arguments_.data(); const Command& command : commands_) {
      tasks_.push_back({static_cast<const LinkedKernel*>(command.kernel)->entry(), arguments,
                        command.workgroups, static_cast<std::byte*>(own_.block.get()), 0});
      arguments += command.buffers.size() + command.scalars.size();
      shares_ = shares_ || command.workgroups > 1;
    }
  }

  void run(std::span<void* const> slots) override {
    execute(slots, [] {});
  }

  void submit(std::span<void* const> slots, std::int64_t times) override {
    execute(slots, [] {}, times);
  }

  std::vector<double> profile(std::span<void* const> slots) override {
    using Clock = std::chrono::steady_clock;
    std::vector<double> seconds;
    seconds.reserve(commands_.size());
    Clock::time_point start = Clock::now();
    execute(slots, [&] {
      const Clock::time_point end = Clock::now();
      seconds.push_back(std::chrono::duration<double>(end - start).count());
      start = end;
    });
    return seconds;
  }

 private:
  template <class Callback>
  void execute(std::span<void* const> slots, const Callback& after_each, std::int64_t times = 1) {
    const StandardMode mode;
    bind(slots);
    std::unique_lock pool(*pool_, std::defer_lock);
    const bool helped = shares_ && pool.try_lock();
    for (; times > 0; --times) {
      for (const Task& task : tasks_) {
        if (helped && task.workgroups > 0) {
          pool_->run({task.kernel, task.arguments, task.workgroups,
                      static_cast<std::byte*>(shared_.block.get()), shared_.stride});
        } else if (task.workgroups > 0) {
          task.run(0, 0, task.workgroups);
        }
        after_each();
      }
    }
  }

  void bind(std::span<void* const> slots) {
    std::int64_t* argument = arguments_.data();
    for (const Command& command : commands_) {
      for (const Address& buffer : command.buffers) {
        const std::int64_t address =
            std::bit_cast<std::int64_t>(slots[buffer.slot]) + buffer.offset;
        // An address that is not written again stays in the other cores' caches.
        if (*argument != address) *argument = address;
        ++argument;
      }
      argument += command.scalars.size();
    }
  }

  std::vector<Command> commands_;
  std::vector<std::int64_t> arguments_;
  std::vector<Task> tasks_;  ///< As the caller runs them alone.
  bool shares_ = false;      ///< Whether any has work for more than one thread.
  std::shared_ptr<ThreadPool> pool_;
  Scratch shared_;
  Scratch own_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(bool one_thread) : one_thread_(one_thread) {}

  std::string description() const override { return host_description(); }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return true; }
  bool can_reach(const void* /*data*/) override { return true; }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement /*placement*/) override {
    return allocate_memory(bytes, 256);
  }
  void upload(void* to, std::int64_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, static_cast<std::byte*>(to) + offset);
  }
  void download(std::span<std::byte> to, const void* from, std::int64_t offset) override {
    std::copy_n(static_cast<const std::byte*>(from) + offset, to.size(), to.begin());
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    download({static_cast<std::byte*>(to), bytes}, from, 0);
  }

  std::string compiler() const override { return host_compiler(target_); }
  std::string compile(const std::string& source) override {
    return compile_for_host(source, target_);
  }
  std::unique_ptr<LoadedKernel> load(std::string_view binary) override {
    return std::make_unique<LinkedKernel>(binary);
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    std::int64_t bytes = 0;
    for (const Command& command : commands) bytes = std::max(bytes, command.workgroup_bytes);
    const Scratch shared = shared_scratch(bytes);
    return std::make_unique<CpuRecording>(std::move(commands), pool_, shared,
                                          one_thread_ ? shared : Scratch(bytes, 1));
  }

  std::shared_ptr<Device> for_one_thread() const override {
    return std::make_shared<CpuDevice>(/*one_thread=*/true);
  }

  /// The caller's thread helps, so nothing is left to wait for.
  void launch(const Dispatch& dispatch) override {
    const auto [x, y, z] = dispatch.workgroups;
    if (x == 0 || y == 0 || z == 0) return;
    const StandardMode mode;
    const std::unique_lock pool(*pool_, std::try_to_lock);
    const std::int64_t bytes = dispatch.workgroup_bytes;
    const Scratch scratch = pool ? shared_scratch(bytes) : Scratch(bytes, 1);
    const Task task{static_cast<const LinkedKernel*>(dispatch.kernel)->entry(),
                    dispatch.arguments.data(), x * y * z,
                    static_cast<std::byte*>(scratch.block.get()), scratch.stride};
    pool ? pool_->run(task) : task.run(0, 0, task.workgroups);
  }
  void join(Stream /*stream*/) override {}
  void synchronize() override {}

 private:
  Scratch shared_scratch(std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (scratch_.stride >= bytes) return scratch_;
    scratch_ = Scratch(bytes, pool_->threads());
    if (one_thread_) std::memset(scratch_.block.get(), 0, bytes);  // Its pages fault now.
    return scratch_;
  }

  bool one_thread_;
  Target target_ = host_target();
  std::shared_ptr<ThreadPool> pool_ = std::make_shared<ThreadPool>(one_thread_ ? 1 : target_.cores);
  std::mutex mutex_;
  Scratch scratch_{0, pool_->threads()};  ///< Enough for every recording so far.
};

std::shared_ptr<Device> open(int /*ordinal*/) {
  return std::make_shared<CpuDevice>(/*one_thread=*/false);
}

}  // namespace
}  // namespace treadle::cpu

extern "C" TREADLE_API const treadle::Backend* treadle_backend() {
  static constexpr treadle::Backend kBackend{treadle::Backend::kVersion, [] { return 1; },
                                             treadle::cpu::open};
  return &kBackend;
}
