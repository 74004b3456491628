#include "runtime/context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/untamed.h"
#include "device/registry.h"
#include "treadle/interruption.h"

namespace treadle {
namespace {

using enum Program::Pool;

/// The slots are the arena, the status, the inputs, the outputs, and the blocks of weights.
constexpr int kArenaSlot = 0;
constexpr int kStatusSlot = 1;
constexpr int kFirstInputSlot = 2;

/// What a kernel writes to a status buffer.
struct Fault {
  std::int64_t found;
  std::int64_t value;
};
constexpr std::int64_t kFaultBytes = sizeof(Fault);

/// A context looks back over this many requests to tell what it can give back.
constexpr int kRecentRequests = 64;
/// Less than this is never worth giving back.
constexpr std::int64_t kSmallBytes = std::int64_t{4} << 20;
/// An arena larger than this stays only once a second request has needed it.
constexpr std::int64_t kLargeBytes = std::int64_t{128} << 20;

int count_in(const Program& program, Program::Pool pool) {
  return static_cast<int>(std::ranges::count(program.buffers, pool, &Program::Buffer::pool));
}

}  // namespace

std::shared_ptr<void> allocate(Device& device, std::int64_t bytes, std::string_view purpose,
                               Placement placement) {
  require_usable(device);
  try {
    return device.allocate(std::max<std::int64_t>(bytes, 1), placement);
  } catch (const Error& error) {
    fail(error.kind(), "no memory for ", purpose, ": ", error.what());
  }
}

std::string describe_fault(std::int64_t report, std::span<const std::string> sites) {
  return cat("index ", static_cast<std::int32_t>(report), " is out of range for ",
             sites[(report >> 32) - 1]);
}

Instance::Instance(std::shared_ptr<const Executable> executable, Bindings sizes)
    : executable_(std::move(executable)), sizes_(std::move(sizes)) {
  require_usable(*executable_->device);
  const Program& program = executable_->program;
  outputs_.resize(count_in(program, output));
  for (const Program::Buffer& buffer : program.buffers) {
    if (buffer.pool == weight) weight_bytes_ += buffer.bytes().evaluate(sizes_);
    if (buffer.pool != output) continue;
    outputs_[buffer.number] = {buffer.dtype, evaluate(buffer.shape, sizes_),
                               buffer.bytes().evaluate(sizes_), buffer.donor};
    output_bytes_ += outputs_[buffer.number].bytes;
  }
  const ArenaPlan plan = executable_->plan(sizes_);
  arena_bytes_ = plan.bytes;
  script_ = std::make_unique<Script>(*executable_, sizes_, plan, assign_addresses(plan));
}

std::vector<Address> Instance::assign_addresses(const ArenaPlan& plan) {
  const Program& program = executable_->program;
  first_output_ = kFirstInputSlot + count_in(program, input);
  slots_.resize(first_output_ + outputs_.size());
  const auto address_of_weight = [&](const PackedWeight& packed) {
    auto slot = std::ranges::find(slots_, packed.block.get());
    if (slot == slots_.end()) slot = slots_.insert(slot, packed.block.get());
    return Address{static_cast<int>(slot - slots_.begin()), packed.offset};
  };

  std::vector<Address> addresses(program.buffers.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const int number = program.buffers[i].number;
    switch (program.buffers[i].pool) {
      case input: addresses[i] = {kFirstInputSlot + number}; break;
      case output: addresses[i] = {first_output_ + number}; break;
      case weight: addresses[i] = address_of_weight(*executable_->weights[number]); break;
      case scratch: addresses[i] = {kArenaSlot, plan.offsets[i]}; break;
      case status: addresses[i] = {kStatusSlot, number * kFaultBytes}; break;
    }
    addresses[i].bytes = program.buffers[i].bytes().evaluate(sizes_);
  }
  return addresses;
}

void Instance::bind_input(int number, const void* data) {
  slots_[kFirstInputSlot + number] = const_cast<void*>(data);  // Only a donated one is written.
}

bool Context::is_aligned(const void* data, DType dtype) const {
  const Target& target = device_->target();
  const unsigned alignment = target.is_gpu() ? target.vector_bytes : byte_width(dtype);
  return (reinterpret_cast<std::uintptr_t>(data) & (alignment - 1)) == 0;
}

const void* Context::stage_input(int number, const HostInput& input) {
  if (device_->uses_host_memory() && is_aligned(input.data, input.dtype)) return input.data;
  require_usable(*device_);
  void* staged = stage_input(number, input.bytes);
  const std::span bytes(static_cast<const std::byte*>(input.data), input.bytes);
  if (!bytes.empty()) device_->upload(staged, 0, bytes);
  return staged;
}

void* Context::stage_input(int number, std::int64_t bytes) {
  if (number >= std::ssize(inputs_)) inputs_.resize(number + 1);
  return grow(inputs_[number], bytes, "a copy of an input", Placement::boundary);
}

void* Context::stage_output(int number, std::int64_t bytes) {
  if (number >= std::ssize(outputs_)) outputs_.resize(number + 1);
  return grow(outputs_[number], bytes, "an output", Placement::boundary);
}

void Context::reserve(std::int64_t arena_bytes, std::size_t checks) {
  grow(arena_, arena_bytes, "the arena");
  grow(status_, static_cast<std::int64_t>(checks) * kFaultBytes, "checks", Placement::shared);
}

void Context::reserve(const Instance& instance) {
  const std::int64_t all = instance.weight_bytes_ + instance.arena_bytes_ + instance.output_bytes_;
  if (limit_ > 0 && all > limit_) {
    fail(ErrorKind::memory, "the run needs ", all, " bytes (", instance.weight_bytes_,
         " for weights, ", instance.arena_bytes_, " for the arena and ", instance.output_bytes_,
         " for outputs), but the session's memory limit is ", limit_,
         ". Use smaller inputs, or raise the limit");
  }
  reserve(instance.arena_bytes_, instance.executable().program.checks.size());
  const std::int64_t staged = instance.script_->staging_bytes();
  if (staged > std::ssize(staging_)) staging_.resize(staged);
}

void Context::touch() {
  if (arena_.bytes > 0) std::memset(arena_.data.get(), 0, arena_.bytes);
}

void Context::trim() noexcept {
  if (arena_.bytes > std::max(kLargeBytes, arena_.kept) && !std::exchange(large_is_usual_, true)) {
    arena_ = {.kept = arena_.kept};
    requests_ = 0;
  }
  if (++requests_ < kRecentRequests) return;
  requests_ = 0;
  const auto review = [](Memory& memory) {
    const bool wasted = std::exchange(memory.wanted, 0) < memory.bytes / 2;
    if (wasted && memory.bytes > std::max(kSmallBytes, memory.kept)) memory = {.kept = memory.kept};
  };
  review(arena_);
  std::ranges::for_each(inputs_, review);
  std::ranges::for_each(outputs_, review);
  large_is_usual_ = arena_.bytes > kLargeBytes;
}

void Context::keep() {
  arena_.kept = arena_.bytes;
  for (Memory& memory : inputs_) memory.kept = memory.bytes;
  for (Memory& memory : outputs_) memory.kept = memory.bytes;
}

std::int64_t Context::held_bytes() const {
  std::int64_t bytes = arena_.bytes;
  for (const Memory& memory : inputs_) bytes += memory.bytes;
  for (const Memory& memory : outputs_) bytes += memory.bytes;
  return bytes;
}

void Context::run(Instance& instance) { play(instance, {}); }

void Context::submit(Instance& instance) {
  bind(instance);
  instance.script_->play({instance.slots_, staging_.data(), [] {}}, /*wait=*/false);
}

StepTimes Context::profile(Instance& instance) {
  StepTimes times(instance.executable().program.steps.size());
  play(instance, times);
  return times;
}

void* Context::grow(Memory& memory, std::int64_t bytes, std::string_view purpose,
                    Placement placement) {
  if (bytes > memory.bytes) {
    // The old goes first, so that the two are never held together.
    memory = {.kept = memory.kept};
    memory.data = allocate(*device_, bytes, purpose, placement);
    memory.bytes = bytes;
  }
  memory.wanted = std::max(memory.wanted, bytes);
  return memory.data.get();
}

void Context::bind(Instance& instance) {
  require_usable(*device_);
  Interruption::check();
  reserve(instance);
  instance.slots_[kArenaSlot] = arena_.data.get();
  instance.slots_[kStatusSlot] = status_.data.get();
}

void Context::play(Instance& instance, std::span<StepTime> times) {
  bind(instance);
  const std::size_t checks = instance.executable().program.checks.size();
  if (checks > 0) std::memset(status_.data.get(), 0, checks * sizeof(Fault));
  instance.script_->play({instance.slots_, staging_.data(), [&] { check(instance); }, times});
  check(instance);
}

void Context::check(const Instance& instance) const {
  const auto* fault = static_cast<const Fault*>(status_.data.get());
  for (const Program::Check& check : instance.executable().program.checks) {
    if (fault->found != 0 && !check.predicate && check.origin == Untamed::kOrigin) throw Untamed();
    if (fault->found != 0 && !check.sites.empty()) {
      fail(ErrorKind::argument, describe_fault(fault->found, check.sites),
           ", in the computation of \"", check.origin, '"');
    }
    if (fault->found != 0 && !check.predicate) {
      const std::int64_t size = check.size.evaluate(instance.sizes_);
      fail(ErrorKind::argument, "index ", fault->value, " is out of range for axis ", check.axis,
           " of size ", size, ", in the computation of \"", check.origin,
           "\". Indices must lie in [", -size, ", ", size - 1, "]");
    }
    ++fault;
  }
}

}  // namespace treadle
