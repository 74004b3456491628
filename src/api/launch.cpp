// Launches of users' kernels on a device's queue.

#include "treadle/offload/launch.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <memory_resource>
#include <ranges>

#include "api/resident.h"
#include "base/error.h"
#include "base/fork.h"
#include "checker/checker.h"
#include "lockstep/prepare.h"
#include "offload/bounds.h"
#include "offload/checks.h"
#include "offload/lower.h"
#include "runtime/context.h"
#include "runtime/kernel_cache.h"

namespace treadle::offload {
namespace {

using Arguments = std::span<const trace::Argument>;

/// A kernel, compiled without the checks of its `safe` accesses.
struct Code {
  std::vector<bool> safe;
  std::int64_t first_site = 0;
  std::shared_ptr<const CompiledKernel> compiled;
};

/// A tape with a workgroup's shape, and the code that its latest launches needed.
struct Variant {
  Tape tape;
  Grid threads;
  std::vector<Use> uses;
  std::int64_t shared_bytes = 0;

  Mutex mutex;
  /// By a launch's numbers, the latest last. Most share one code.
  std::vector<std::pair<std::vector<std::int64_t>, std::shared_ptr<const Code>>> launches;
};

/// A device with the kernels that it has run, and the faults that those report.
class Launcher final : public FaultLog {
 public:
  /// Never destroyed, as the device is not.
  static Launcher& of(std::string_view name) {
    thread_local std::string last_name;
    thread_local Launcher* last = nullptr;
    if (!name.empty() && name == last_name) {
      require_usable(last->device());
      return *last;
    }

    static Mutex mutex;
    static auto& all = *new std::map<std::string, Launcher>;
    NamedDevice opened;
    try {
      opened = open_device(name);
    } catch (const Error& error) {
      refuse(error.what());
    }
    const std::scoped_lock lock(mutex);
    last = &all.try_emplace(opened.name, opened).first->second;
    last_name = name;
    return *last;
  }

  explicit Launcher(NamedDevice place)
      : place_(std::move(place)),
        status_(allocate(device(), sizeof(std::int64_t), "faults", Placement::shared)) {
    *status() = 0;
    device().watch(*this);
  }

  const std::string& name() const { return place_.name; }
  Device& device() const { return *place_.device; }
  std::int64_t* status() const { return static_cast<std::int64_t*>(status_.get()); }

  std::shared_ptr<Variant> variant(const Tape& tape, Grid threads) {
    std::shared_ptr<Variant>
        dropped;  // Unloading waits for the device, so it comes after the lock.
    const std::scoped_lock lock(mutex_);
    auto found = std::ranges::find_if(variants_, [&](const auto& variant) {
      return variant->threads == threads && same(variant->tape, tape);
    });
    if (found == variants_.end()) {
      if (variants_.size() == kMostVariants) {
        dropped = std::move(variants_.back());
        variants_.pop_back();
      }
      found = variants_.insert(
          variants_.end(),
          std::make_shared<Variant>(tape, threads, uses_of(tape), static_shared_bytes(tape)));
    }
    std::rotate(variants_.begin(), found, found + 1);
    return variants_.front();
  }

  std::shared_ptr<const Code> code(Variant& variant, std::span<const std::int64_t> numbers) {
    std::unique_lock lock(variant.mutex);
    auto& launches = variant.launches;
    for (const auto& [known, code] : std::views::reverse(launches)) {
      if (std::ranges::equal(known, numbers)) return code;
    }
    std::vector<bool> safe = prove_bounds(variant.tape, variant.threads, numbers);
    const auto like = std::ranges::find_if(
        launches, [&](const auto& entry) { return entry.second->safe == safe; });
    std::shared_ptr<const Code> code = like != launches.end() ? like->second : nullptr;
    if (code == nullptr) {
      lock.unlock();  // Threads that race compile twice.
      code = compile(variant, std::move(safe));
      lock.lock();
    }
    if (launches.size() == kMostLaunches) launches.erase(launches.begin());
    launches.emplace_back(std::vector(numbers.begin(), numbers.end()), code);
    return code;
  }

  std::int64_t number_sites(const std::vector<std::string>& sites) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, added] = first_sites_.try_emplace(sites, std::ssize(sites_));
    if (added) sites_.insert(sites_.end(), sites.begin(), sites.end());
    return entry->second;
  }

  void raise() override { raise(std::atomic_ref(*status()).exchange(0)); }
  void raise(std::int64_t report) {
    if (report == 0) return;
    const std::scoped_lock lock(mutex_);
    fail(ErrorKind::argument, describe_fault(report, sites_));
  }

 private:
  /// Any more are loaded again from the kernel cache.
  static constexpr std::size_t kMostVariants = 256;
  static constexpr std::size_t kMostLaunches = 32;

  std::shared_ptr<const Code> compile(const Variant& variant, std::vector<bool> safe) {
    const Lowered lowered =
        lower(variant.tape, variant.threads, device().target(), Purpose::launch, safe);
    return std::make_shared<const Code>(
        std::move(safe), number_sites(lowered.sites),
        load_kernels(place_.device, std::array{&lowered.kernel}).front());
  }

  NamedDevice place_;
  std::shared_ptr<void> status_;
  Mutex mutex_;
  std::vector<std::shared_ptr<Variant>> variants_;  ///< The latest first.
  std::vector<std::string> sites_;
  std::map<std::vector<std::string>, std::int64_t> first_sites_;
};

/// One launch. Its lists lie on the stack, so that a steady one allocates nothing.
class Launch {
 public:
  Launch(const LaunchOptions& options, Arguments arguments)
      : options_(options),
        arguments_(arguments),
        launcher_(Launcher::of(options.device)),
        device_(launcher_.device()),
        footprints_(arguments.size(), &arena_),
        buffers_(arguments.size(), &arena_),
        streams_(&arena_),
        words_(&arena_) {
    for (int i = 0; i < std::ssize(arguments); ++i) {
      if (!arguments[i].is_scalar) locate(i);
    }
    check_launch(options, device_.target(), arguments, footprints_);
  }

  bool is_checked() const {
    if (device_.target().is_gpu()) {
      if (options_.check) refuse("the checking mode runs on the CPU, not on ", launcher_.name());
      return false;
    }
    const char* variable = std::getenv("TREADLE_CHECK");
    return options_.check || (variable != nullptr && std::string_view(variable) == "1");
  }

  void run(const Tape& tape) {
    const std::shared_ptr<Variant> variant = launcher_.variant(tape, options_.threads);
    check_shared(variant->shared_bytes, options_, device_.target());
    words_.reserve(kLeastWords + 5 * arguments_.size());
    add_numbers(/*floats=*/false);
    const std::shared_ptr<const Code> code = launcher_.code(*variant, words_);

    const bool in_place = device_.uses_host_memory();
    // A CPU has finished when it returns, so each launch can have a status of its own.
    std::int64_t report = 0;
    words_.assign(1, std::bit_cast<std::int64_t>(in_place ? &report : launcher_.status()));
    bool staged = false;
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      if (arguments_[i].is_scalar) continue;
      const bool stages = !in_place && is_container(i);
      words_.push_back(
          std::bit_cast<std::int64_t>(stages ? stage(i, variant->uses[i]) : bytes(i).data()));
      staged = staged || stages;
    }
    add_numbers(/*floats=*/true);
    words_.push_back(code->first_site);

    const CompiledKernel& kernel = *code->compiled;
    device_.launch({.kernel = kernel.loaded.get(),
                    .workgroups = axes_of(options_.workgroups),
                    .threads = {kernel.threads, 1, 1},
                    .workgroup_bytes = kernel.workgroup_bytes + options_.shared_bytes,
                    .arguments = words_,
                    .streams = streams_});
    launcher_.raise(report);
    if (staged) bring_back(variant->uses);
  }

  void check(const Tape& tape) {
    const Target& target = device_.target();
    check_shared(static_shared_bytes(tape), options_, target);
    add_numbers(/*floats=*/true);
    const Lowered lowered = lower(tape, options_.threads, target, Purpose::check,
                                  prove_bounds(tape, options_.threads, words_));
    std::int64_t report = 0;
    checker::Arguments given{{{"the status", std::as_writable_bytes(std::span(&report, 1))}}};
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      if (arguments_[i].is_scalar) continue;
      check_cover(i);
      given.buffers.push_back({cat("argument ", i), bytes(i)});
    }
    words_.push_back(launcher_.number_sites(lowered.sites));
    given.scalars.assign(words_.begin(), words_.end());
    const auto fault = checker::check(lowered.kernel, given, kernel::subgroup_width(target));
    launcher_.raise(report);
    if (fault) fail(ErrorKind::argument, fault->message);
  }

 private:
  static constexpr int kLeastWords = 8;

  bool is_container(int number) const {
    return !arguments_[number].is_scalar && arguments_[number].buffer.memory == nullptr;
  }
  std::span<std::byte> bytes(int number) const {
    const Footprint& place = footprints_[number];
    return {std::bit_cast<std::byte*>(place.begin), place.end - place.begin};
  }

  void locate(int number) {
    const trace::Argument& argument = arguments_[number];
    if (argument.buffer.graph_tensor) {
      refuse_argument(number, "a model's tensor can only be launched through its OperatorCall");
    }
    const void* data = argument.buffer.host;
    std::int64_t length = argument.buffer.length;
    if (const Memory* memory = argument.buffer.memory) {
      data = hold(number, *memory);
      length = memory->descriptor().count();
    }
    const auto begin = std::bit_cast<std::uintptr_t>(data);
    footprints_[number] = {length, begin, begin + length * byte_width(argument.dtype)};
  }

  void* hold(int number, const Memory& memory) {
    const Descriptor& descriptor = memory.descriptor();
    check_type(number, arguments_[number].dtype, descriptor.dtype());
    if (memory.device() != launcher_.name()) {
      refuse_argument(number, "it lies on ", memory.device(), ", but the launch is on ",
                      launcher_.name(), ". Use copy_to, or set the option `device`");
    }
    if (!descriptor.is_row_major()) {
      refuse_argument(number, "kernels take row-major memory, but it is ", descriptor,
                      ". Reorder it");
    }
    Resident held;
    try {
      held = resident(memory, "it");
    } catch (const Error& error) {
      refuse_argument(number, error.what());
    }
    if (held.stream) streams_.push_back(*held.stream);
    buffers_[number] = std::move(held.buffer);
    return buffers_[number].get();
  }

  void* stage(int number, Use use) {
    const std::span<const std::byte> host = bytes(number);
    buffers_[number] = allocate(device_, std::ssize(host), "a copy of a kernel's argument");
    if (!use.overwritten) device_.upload(buffers_[number].get(), 0, host);
    return buffers_[number].get();
  }

  void bring_back(std::span<const Use> uses) {
    device_.synchronize();
    launcher_.raise();
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      if (is_container(i) && uses[i].written) device_.download(bytes(i), buffers_[i].get(), 0);
    }
  }

  void add_numbers(bool floats) {
    append_numbers(words_, options_, arguments_,
                   std::views::transform(footprints_, &Footprint::length), floats);
  }

  /// A strategy's own check promises this. That views are disjoint shows in the lack of races.
  void check_cover(int number) const {
    const std::optional<trace::Partition>& partition = arguments_[number].partition;
    if (!partition || partition->cover == nullptr) return;
    std::vector<bool> covered(footprints_[number].length);
    partition->cover(partition->strategy, covered, options_.workgroups, options_.threads);
    if (const auto gap = std::ranges::find(covered, false); gap != covered.end()) {
      refuse_argument(number, "its strategy accepts the launch, but gives element ",
                      gap - covered.begin(), " to no thread");
    }
  }

  const LaunchOptions& options_;
  Arguments arguments_;
  Launcher& launcher_;
  Device& device_;
  std::array<std::byte, 1024> storage_;
  std::pmr::monotonic_buffer_resource arena_{storage_.data(), storage_.size()};
  std::pmr::vector<Footprint> footprints_;
  std::pmr::vector<std::shared_ptr<void>> buffers_;  ///< On the device, and kept alive here.
  std::pmr::vector<Stream> streams_;
  std::pmr::vector<std::int64_t> words_;
};

}  // namespace

void trace::launch(const Body& body, const LaunchOptions& options, Arguments arguments) {
  Launch launch(options, arguments);
  const bool checked = launch.is_checked();
  const Tape& tape = record(body);
  checked ? launch.check(tape) : launch.run(tape);
}

}  // namespace treadle::offload
