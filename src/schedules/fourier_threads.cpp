// Fourier transforms on a GPU.

#include <algorithm>
#include <bit>

#include "schedules/fourier_passes.h"

namespace treadle::kernel::stockham {
namespace {

/// A workgroup takes several lines. Its threads hold all their elements between the loads and the
/// stores of a pass, so one copy is enough.
class WithThreads {
 public:
  WithThreads(const Context& context, const Fourier& fourier)
      : builder_(context.builder),
        fourier_(fourier),
        passes_(passes_of(radices_of(fourier.length, kRadix))),
        count_(product(fourier.lines)),
        pitch_((fourier.length + fourier.length / kRadix) | 1) {
    const Target& target = context.target;
    const std::int64_t each = passes_[0].count;
    const std::int64_t lines = context.guards.example(count_);
    std::int64_t width = std::max<std::int64_t>(128 / each, 1);
    if (fourier.loads_across || fourier.stores_across)
      width = std::max<std::int64_t>(width, lines / 8 >= target.cores ? 8 : kFewestAcross);
    width = std::min({width, lines, capacity(target, fourier.dtype) / fourier.length});
    width_ = static_cast<int>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(width, 1)));
    threads_ = std::min(round_up(width_ * each, target.subgroup).value(),
                        std::int64_t{most_threads(target, fourier.dtype)});
    group_ = builder_.workgroups(ceil_div(count_, width_), static_cast<int>(threads_));
    if (passes_.size() > 1 || fourier.response || fourier.samples == Fourier::Samples::pairs)
      memory_ = builder_.workgroup_memory(fourier.dtype, 2 * pitch_ * width_);
  }

  void run() const {
    if (fourier_.response) {
      transform(From::buffers, To::filter);
      transform(From::memory, To::buffers);
    } else if (fourier_.samples == Fourier::Samples::pairs) {
      transform(From::buffers, To::memory);
      untangle_all();
    } else {
      transform(From::buffers, To::buffers);
    }
  }

 private:
  enum class From : std::uint8_t { buffers, memory };
  enum class To : std::uint8_t { buffers, memory, filter };

  struct Task {
    Dim slot;  ///< Which of the workgroup's lines.
    Index line;
    Dim number;
    Value active;
  };

  void transform(From first, To last) const {
    for (const Pass& pass : passes_) {
      const From from = pass.is_first() ? first : From::memory;
      const To to = pass.is_last() ? last : To::memory;
      const bool across = (from == From::buffers && fourier_.loads_across) ||
                          (to == To::buffers && fourier_.stores_across);
      const std::vector<Task> tasks = share(pass.count, across);
      std::vector<std::vector<Complex>> held(tasks.size());
      for (std::size_t i = 0; i < tasks.size(); ++i) held[i] = compute(pass, tasks[i], from);
      if (from == From::memory && to != To::buffers) builder_.barrier();
      for (std::size_t i = 0; i < tasks.size(); ++i) store(pass, tasks[i], held[i], to);
      if (to != To::buffers) builder_.barrier();
    }
  }

  void untangle_all() const {
    const std::int64_t length = fourier_.length;
    for (const Task& task : share(length / 2 + 1, fourier_.stores_across)) {
      const Dim& k = task.number;
      const Complex z = load(task, k);
      const Complex mirrored = load(task, (length - k) % length);
      const auto [low, high] =
          untangle(z, mirrored, unit_root(builder_, fourier_.dtype, k, 2 * length));
      fourier_.put(task.line, k, task.active, low);
      fourier_.put(task.line, length - k, task.active & builder_.less(2 * k, length), high);
    }
  }

  /// This thread's part of `count` tasks for each line. Threads with nothing to do repeat the last
  /// one, so that loads need no mask.
  std::vector<Task> share(std::int64_t count, bool across) const {
    std::vector<Task> tasks;
    for (std::int64_t first = 0; first < count * width_; first += threads_) {
      const Dim flat = first + builder_.thread();
      Index at = coordinates(builder_, builder_.min(flat, count * width_ - 1),
                             across ? Shape{count, width_} : Shape{width_, count});
      if (across) std::swap(at[0], at[1]);
      const Dim line = group_ * width_ + at[0];
      tasks.push_back({at[0], coordinates(builder_, builder_.min(line, count_ - 1), fourier_.lines),
                       at[1], builder_.less(flat, count * width_) & builder_.less(line, count_)});
    }
    return tasks;
  }

  /// Gaps spread both the neighbours of a first butterfly and the lines over the banks.
  Dim place(const Task& task, const Dim& position) const {
    return (task.slot * pitch_ + position + position / kRadix) * 2 + builder_.lane(2);
  }

  Complex load(const Task& task, const Dim& position) const {
    const Value pair = builder_.load(memory_, place(task, position), builder_.always());
    return {slice(pair, 0, 1), slice(pair, 1, 1)};
  }

  Complex get(const Task& task, const Dim& position) const {
    const Value given = builder_.less(position, fourier_.given);
    const Value zero = builder_.constant(fourier_.dtype, 0);
    if (given.is_false()) return {zero, zero};
    const Complex z = fourier_.get(task.line, position, given);
    return {select(given, z.re, zero), select(given, z.im, zero)};
  }

  std::vector<Complex> compute(const Pass& pass, const Task& task, From from) const {
    std::vector<Complex> x(pass.radix);
    for (int t = 0; t < pass.radix; ++t) {
      const Dim position = pass.source(0, task.number, t);
      x[t] = from == From::buffers ? get(task, position) : load(task, position);
    }
    return turned_butterfly(std::move(x),
                            pass.twiddles_at(builder_, fourier_.dtype, task.number % pass.done));
  }

  void store(const Pass& pass, const Task& task, const std::vector<Complex>& y, To to) const {
    for (int t = 0; t < pass.radix; ++t) {
      const Dim position = pass.destination(task.number / pass.done, task.number % pass.done, t);
      if (to == To::buffers) {
        fourier_.put(task.line, position, task.active & builder_.less(position, fourier_.wanted),
                     fourier_.response ? exchanged(y[t]) : y[t]);
      } else {
        const Complex z = to == To::filter ? exchanged(y[t] * fourier_.response(position)) : y[t];
        builder_.store(memory_, place(task, position), task.active,
                       permute(std::array{z.re, z.im}, {0, 1}));
      }
    }
  }

  Builder& builder_;
  const Fourier& fourier_;
  std::vector<Pass> passes_;
  Dim count_;
  std::int64_t pitch_;
  int width_;  ///< Lines in a workgroup.
  std::int64_t threads_;
  Dim group_;
  MemoryRef memory_;
};

}  // namespace

void with_threads(const Context& context, const Fourier& fourier) {
  WithThreads(context, fourier).run();
}

}  // namespace treadle::kernel::stockham
