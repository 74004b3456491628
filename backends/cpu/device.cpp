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

using Clock = std::chrono::steady_clock;

/// What it costs the caller to wake the pool, and a thread to arrive.
constexpr auto kWakingTime = std::chrono::microseconds(30);

/// The workgroup memory of a thread that has no help from a pool.
Scratch& own_scratch(std::int64_t bytes) {
  thread_local Scratch scratch(1);
  scratch.reserve(bytes);
  return scratch;
}

class CpuRecording : public Recording {
 public:
  /// With `fixed` as its workgroup memory, it does not have to allocate any in its first run.
  CpuRecording(std::vector<Command> commands, std::shared_ptr<ThreadPool> pool,
               std::shared_ptr<Scratch> fixed)
      : commands_(std::move(commands)), pool_(std::move(pool)), fixed_(std::move(fixed)) {
    for (const Command& command : commands_) {
      arguments_.resize(arguments_.size() + command.buffers.size());
      arguments_.insert(arguments_.end(), command.scalars.begin(), command.scalars.end());
    }
    for (const std::int64_t* arguments = arguments_.data(); const Command& command : commands_) {
      tasks_.push_back({static_cast<const LinkedKernel*>(command.kernel)->entry(), arguments,
                        command.workgroups});
      arguments += command.buffers.size() + command.scalars.size();
      shares_ = shares_ || command.workgroups > 1;
      workgroup_bytes_ = std::max(workgroup_bytes_, command.workgroup_bytes);
    }
    if (!fixed_) return;
    fixed_->reserve(workgroup_bytes_);
    std::memset(fixed_->lend_to({}).memory, 0, workgroup_bytes_);  // Its pages fault now.
  }

  void run(std::span<void* const> slots) override {
    execute(slots, [] {});
  }

  void submit(std::span<void* const> slots, std::int64_t times) override {
    execute(slots, [] {}, times);
  }

  std::vector<double> profile(std::span<void* const> slots) override {
    std::vector<Clock::time_point> marks(commands_.size() + 1);
    auto next = marks.begin();
    execute(slots, [&] { *next++ = Clock::now(); });
    std::vector<double> seconds(commands_.size());
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] = std::chrono::duration<double>(marks[i + 1] - marks[i]).count();
    }
    return seconds;
  }

 private:
  /// Calls `mark` before the first command, and after each.
  template <class Callback>
  void execute(std::span<void* const> slots, const Callback& mark, std::int64_t times = 1) {
    const StandardMode mode;
    bind(slots);
    std::unique_lock pool(*pool_, std::defer_lock);
    const auto each_task = [&](const auto& run) {
      mark();
      for (std::int64_t i = 0; i < times; ++i) {
        for (const Task& task : tasks_) {
          if (task.workgroups > 0) run(task);
          mark();
        }
      }
    };
    if (!shares_ || !pool.try_lock()) {
      const Scratch& own = fixed_ ? *fixed_ : own_scratch(workgroup_bytes_);
      return each_task([&](const Task& task) { own.lend_to(task).run(0, 0, task.workgroups); });
    }
    pool_->prepare(workgroup_bytes_);
    if (times > 1 || !pool_->is_asleep())
      return each_task([&](const Task& task) { pool_->run(task); });

    // A brief run would end before the others arrive, so only frequent ones wake them.
    const bool alone =
        last_took_ < kWakingTime && Clock::now() - last_start_ > ThreadPool::kSpinTime;
    if (!alone) pool_->wake();
    last_start_ = Clock::now();
    each_task([&](const Task& task) { alone ? pool_->run_alone(task) : pool_->run(task); });
    last_took_ = Clock::now() - last_start_;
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
  std::vector<Task> tasks_;
  std::int64_t workgroup_bytes_ = 0;
  bool shares_ = false;  ///< Whether any has work for more than one thread.
  /// Of the latest run that found the pool asleep.
  Clock::time_point last_start_;
  Clock::duration last_took_ = kWakingTime;
  std::shared_ptr<ThreadPool> pool_;
  std::shared_ptr<Scratch> fixed_;
};

class CpuDevice : public Device {
 public:
  std::string description() const override { return host_description(); }
  const Target& target() const override { return target_; }
  bool uses_host_memory() const override { return true; }
  bool can_reach(const void* /*data*/) override { return true; }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement /*placement*/) override {
    return allocate_memory(bytes, 256);
  }
  std::unique_ptr<Reservation> reserve(std::int64_t bytes) override {
    return reserve_addresses(bytes);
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

  std::string compiler() const override { return host_compiler(); }
  std::string compile(const std::string& source) override {
    return compile_for_host(source, target_);
  }
  std::unique_ptr<LoadedKernel> load(std::string_view binary) override {
    return std::make_unique<LinkedKernel>(binary);
  }

  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    return std::make_unique<CpuRecording>(std::move(commands), pool_, fixed_);
  }

  std::shared_ptr<Device> for_one_thread() const override {
    const std::shared_ptr<CpuDevice> device = sibling(1);
    device->fixed_ = std::make_shared<Scratch>(1);
    return device;
  }

  std::shared_ptr<Device> with_threads(int threads) const override {
    return sibling(std::min(threads, ThreadPool::kMaxThreads));
  }

  /// The caller's thread helps, so nothing is left to wait for.
  void launch(const Dispatch& dispatch) override {
    const auto [x, y, z] = dispatch.workgroups;
    if (x == 0 || y == 0 || z == 0) return;
    const StandardMode mode;
    const std::unique_lock pool(*pool_, std::try_to_lock);
    const Task task{static_cast<const LinkedKernel*>(dispatch.kernel)->entry(),
                    dispatch.arguments.data(), x * y * z};
    if (!pool) return own_scratch(dispatch.workgroup_bytes).lend_to(task).run(0, 0, x * y * z);
    pool_->prepare(dispatch.workgroup_bytes);
    pool_->run(task);
  }
  void join(Stream /*stream*/) override {}
  void synchronize() override {}

 private:
  std::shared_ptr<CpuDevice> sibling(int threads) const {
    const auto device = std::make_shared<CpuDevice>();
    device->target_.cores = threads;
    device->pool_ = std::make_shared<ThreadPool>(threads);
    return device;
  }

  Target target_ = host_target();
  std::shared_ptr<ThreadPool> pool_ = std::make_shared<ThreadPool>(target_.cores);
  std::shared_ptr<Scratch> fixed_;  ///< Set if one thread at a time uses the device.
};

std::shared_ptr<Device> open(int /*ordinal*/) { return std::make_shared<CpuDevice>(); }

}  // namespace
}  // namespace treadle::cpu

extern "C" TREADLE_API const treadle::Backend* treadle_backend() {
  static constexpr treadle::Backend kBackend{treadle::Backend::kVersion, [] { return 1; },
                                             treadle::cpu::open};
  return &kBackend;
}
