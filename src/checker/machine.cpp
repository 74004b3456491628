// Runs one thread at a time, each until it must wait for others.

#include "checker/machine.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "kernel/thread_builder.h"
#include "reference/interpreter.h"

namespace treadle::checker {
namespace {

using namespace kernel;
using Kind = Fault::Kind;

/// Where a thread is in one block.
struct Frame {
  const Block* block;
  Id owner = -1;
  std::size_t next = 0;
  std::int64_t round = 0;

  bool operator==(const Frame&) const = default;
};

struct Thread {
  int number = 0;
  std::vector<Frame> frames;  ///< None once it has finished.
  std::vector<Scalar> values;

  Id current() const { return (*frames.back().block)[frames.back().next]; }
};

std::string_view verb(Op op) {
  if (op == Op::load) return "reads";
  return op == Op::store ? "writes" : "atomically updates";
}

template <class Number, class Sizes>
std::array<Number, 3> spread(Number flat, const Sizes& sizes) {
  return {flat % sizes[0], flat / sizes[0] % sizes[1], flat / sizes[0] / sizes[1]};
}

class Machine {
 public:
  Machine(const Kernel& kernel, const Arguments& arguments, int width)
      : kernel_(kernel),
        arguments_(arguments),
        width_(width),
        threads_(kernel.threads),
        memory_(kernel.workgroup_bytes + arguments.scalars.at(kDynamicBytesScalar)) {
    ensure(std::ssize(arguments.buffers) == kernel.buffer_count &&
               std::ssize(arguments.scalars) == kernel.scalar_count,
           "the arguments do not fit the kernel");
    outcome_.shadows.resize(arguments.buffers.size());
  }

  Outcome run() && {
    const std::vector<std::int64_t>& counts = arguments_.scalars;
    for (; workgroup_ < counts[0] * counts[1] * counts[2] && !outcome_.fault; ++workgroup_)
      run_workgroup();
    return std::move(outcome_);
  }

 private:
  void run_workgroup() {
    starts_.push_back(++epoch_);
    memory_shadow_ = {};
    for (int number = 0; Thread& thread : threads_) {
      thread.number = number++;
      thread.frames = {Frame{&kernel_.body}};
      thread.values.resize(kernel_.instructions.size());
    }
    for (;; ++epoch_) {
      for (int first = 0; first < kernel_.threads; first += width_) {
        run_subgroup(std::span(threads_).subspan(first, std::min(width_, kernel_.threads - first)));
      }
      if (!have_met(threads_, Op::barrier)) return;
      for (Thread& thread : threads_) ++thread.frames.back().next;
    }
  }

  void run_subgroup(std::span<Thread> members) {
    for (;;) {
      for (Thread& thread : members) advance(thread);
      if (!have_met(members, Op::shuffle)) return;
      const Id id = members[0].current();
      const Instruction& in = kernel_[id];
      for (Thread& thread : members) {
        const std::int64_t wanted = in.op == Op::shuffle ? thread.values[in.operands[1]].to_int()
                                                         : thread.number ^ in.immediate;
        const std::int64_t member = wanted & (width_ - 1);
        thread.values[id] = member < std::ssize(members) ? members[member].values[in.operands[0]]
                                                         : Scalar{in.type.dtype};
        ++thread.frames.back().next;
      }
    }
  }

  /// Whether all wait at the same barrier, or shuffle. It is a fault if only some do.
  bool have_met(std::span<const Thread> threads, Op op) {
    if (outcome_.fault) return false;
    const bool barrier = op == Op::barrier;
    const auto waiter = std::ranges::find_if(threads, [&](const Thread& thread) {
      return !thread.frames.empty() && (kernel_[thread.current()].op == Op::barrier) == barrier;
    });
    if (waiter == threads.end()) return false;
    const auto absent = std::ranges::find_if(
        threads, [&](const Thread& thread) { return thread.frames != waiter->frames; });
    if (absent == threads.end()) return true;
    std::string elsewhere = "has finished";
    if (!absent->frames.empty()) {
      elsewhere = absent->current() == waiter->current()
                      ? "does so in another round of a loop"
                      : "waits at " + describe(kernel_[absent->current()].site);
    }
    report(Kind::divergence, waiter->current(),
           cat(name(waiter->number, workgroup_), " reaches this ",
               barrier ? "barrier" : "subgroup operation", ", but thread ",
               spread(absent->number, kernel_.shape), " ", elsewhere, ". All threads of a ",
               barrier ? "workgroup" : "subgroup", " must reach it together"));
    return false;
  }

  void advance(Thread& thread) {
    while (!thread.frames.empty() && !outcome_.fault) {
      Frame& frame = thread.frames.back();
      if (frame.next == frame.block->size()) {
        ++frame.round;
        begin_round(thread);
        continue;
      }
      const Id id = thread.current();
      const Instruction& in = kernel_[id];
      if (in.op == Op::barrier || in.op == Op::shuffle || in.op == Op::shuffle_xor) return;
      ++frame.next;
      if (in.op == Op::branch) {
        thread.frames.push_back(
            {thread.values[in.operands[0]].bits != 0 ? &in.body : &in.otherwise});
      } else if (in.op == Op::loop || in.op == Op::repeat) {
        thread.frames.push_back({&in.body, id});
        begin_round(thread);
      } else {
        thread.values[id] = execute(thread, id, in);
      }
    }
  }

  /// Starts the innermost block from its top if it is a loop that goes on, and otherwise leaves it.
  void begin_round(Thread& thread) const {
    Frame& frame = thread.frames.back();
    frame.next = 0;
    if (frame.owner >= 0) {
      const Instruction& in = kernel_[frame.owner];
      const Scalar operand = thread.values[in.operands[0]];
      thread.values[frame.owner] = Scalar::of(operand.dtype, frame.round);
      if (in.op == Op::loop ? frame.round < operand.to_int() : operand.bits != 0) return;
    }
    thread.frames.pop_back();
  }

  Scalar execute(Thread& thread, Id id, const Instruction& in) {
    std::array<Scalar, 4> x;
    std::ranges::transform(in.operands, x.begin(),
                           [&](Id operand) { return thread.values[operand]; });
    const DType dtype = in.type.dtype;
    switch (in.op) {
      case Op::constant: return in.scalar();
      case Op::argument: return Scalar::of(dtype, arguments_.scalars[in.immediate]);
      case Op::workgroup:
        ensure(dtype == DType::i64, "the checker's grid is flat");
        return Scalar::of(dtype, workgroup_);
      case Op::thread:
        return Scalar::of(dtype, coordinate(thread.number, static_cast<Coordinate>(in.immediate)));
      case Op::map: return reference::apply(in.fn(), std::span(x).first(in.operands.size()));
      case Op::cast: return x[0].cast(dtype);
      case Op::bitcast: return {dtype, x[0].bits};
      case Op::load:
      case Op::store:
      case Op::atomic:
        return x[1].bits != 0 ? access({epoch_, thread.number, id}, x) : Scalar{dtype};
      case Op::variable: return {dtype};
      case Op::read: return x[0];
      case Op::write: return thread.values[in.operands[0]] = x[1];
      case Op::assume: ensure(x[0].bits != 0, "an assumption does not hold"); return {};
      default: bug("an instruction has no place in a thread kernel");
    }
  }

  int coordinate(int flat, Coordinate which) const {
    switch (which) {
      case Coordinate::flat: return flat;
      case Coordinate::member: return flat % width_;
      case Coordinate::subgroup: return flat / width_;
      case Coordinate::width: return width_;
      default: return spread(flat, kernel_.shape).at(static_cast<std::size_t>(which) - 1);
    }
  }

  std::span<std::byte> bytes_of(const Memory& memory) {
    if (memory.kind != Memory::Kind::workgroup) return arguments_.buffers[memory.position].bytes;
    const std::span<std::byte> rest = std::span(memory_).subspan(memory.position);
    return memory.count == Memory::kDynamic ? rest
                                            : rest.first(memory.count * byte_width(memory.dtype));
  }

  Scalar access(Touch touch, const std::array<Scalar, 4>& operands) {
    const Instruction& in = kernel_[touch.instruction];
    const Memory& memory = kernel_.memories[in.memory];
    const std::span<std::byte> bytes = bytes_of(memory);
    const int width = byte_width(memory.dtype);
    const std::int64_t index = operands[0].to_int();
    if (const std::int64_t count = std::ssize(bytes) / width; index < 0 || index >= count) {
      report(Kind::out_of_bounds, touch.instruction,
             cat(deed(touch, index), ", which has ", count, " elements"));
      return {memory.dtype};
    }
    if (memory.kind == Memory::Kind::output)
      watch(outcome_.shadows[memory.position], index, touch, index);
    // Dynamic arrays of different types overlap, so the workgroup's memory is watched by the byte.
    for (int byte = 0; memory.kind == Memory::Kind::workgroup && byte < width; ++byte) {
      const std::int64_t cell = memory.position + index * width + byte;
      if (in.op != Op::store && !memory_shadow_.writer(cell)) {
        report(Kind::unwritten, touch.instruction,
               cat(deed(touch, index),
                   ", which nothing has written. Write it first, with a barrier in between if "
                   "another thread does"));
      }
      watch(memory_shadow_, cell, touch, index);
    }
    const Scalar old = element(bytes, memory.dtype, index);
    if (in.op != Op::load) {
      const Scalar now = in.op == Op::store ? operands[2]
                                            : updated(static_cast<Atomic>(in.immediate), old,
                                                      operands[2], operands[3]);
      std::memcpy(&bytes[index * width], &now.bits, width);
    }
    return old;
  }

  static Scalar updated(Atomic kind, Scalar old, Scalar value, Scalar expected) {
    if (kind == Atomic::exchange) return value;
    if (kind == Atomic::compare_exchange) return old == expected ? value : old;
    return reference::apply(function_of(kind), std::array{old, value});
  }

  void watch(Shadow& shadow, std::int64_t cell, Touch touch, std::int64_t index) {
    const auto rival = shadow.note(cell, kernel_[touch.instruction].op, touch, starts_.back());
    if (!rival) return;
    const std::int64_t workgroup =
        std::ranges::upper_bound(starts_, rival->epoch) - starts_.begin() - 1;
    const Instruction& other = kernel_[rival->instruction];
    report(Kind::race, touch.instruction,
           cat("a race: ", deed(touch, index), ", and ", name(rival->thread, workgroup), " ",
               verb(other.op), " it at ", describe(other.site),
               workgroup == workgroup_
                   ? ", with no barrier in between"
                   : ". Workgroups may share a written element only through atomics"));
  }

  std::string name(int thread, std::int64_t workgroup) const {
    return cat("thread ", spread(thread, kernel_.shape), " of workgroup ",
               spread(workgroup, arguments_.scalars));
  }

  std::string deed(Touch touch, std::int64_t index) const {
    const Instruction& in = kernel_[touch.instruction];
    const Memory& memory = kernel_.memories[in.memory];
    return cat(name(touch.thread, workgroup_), " ", verb(in.op), " element ", index, " of ",
               memory.kind == Memory::Kind::workgroup ? "a shared array"
                                                      : arguments_.buffers[memory.position].name);
  }

  void report(Kind kind, Id id, const std::string& message) {
    const Site site = kernel_[id].site;
    if (!outcome_.fault) outcome_.fault = Fault{kind, site, cat(describe(site), ": ", message)};
  }

  const Kernel& kernel_;
  const Arguments& arguments_;
  int width_;
  std::vector<Thread> threads_;
  std::vector<std::byte> memory_;
  Shadow memory_shadow_;
  std::int64_t workgroup_ = 0;
  std::int64_t epoch_ = 0;
  std::vector<std::int64_t> starts_;  ///< The first epoch of each workgroup so far.
  Outcome outcome_;
};

}  // namespace

std::string describe(Site site) { return cat(site.file, ':', site.line); }

Scalar element(std::span<const std::byte> bytes, DType dtype, std::int64_t index) {
  Scalar value{dtype};
  std::memcpy(&value.bits, &bytes[index * byte_width(dtype)], byte_width(dtype));
  return dtype == DType::boolean ? Scalar::of(dtype, value.bits) : value;
}

Outcome run(const Kernel& kernel, const Arguments& arguments, int width) {
  return Machine(kernel, arguments, width).run();
}

}  // namespace treadle::checker
