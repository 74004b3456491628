#include "schedules/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "schedules/prefetch.h"
#include "tiles/vector_loads.h"
#include "tiles/vector_loop.h"

namespace treadle::kernel {
namespace {

/// The elements that a thread holds at once, unless a prime needs more.
constexpr int kRadix = 16;
/// The fewest neighbouring lines that fill a sector of a GPU's memory.
constexpr int kFewestAcross = 4;

int power_above(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(count, most)));
}

int most_threads(const Target& target, DType dtype) {
  return std::min(target.max_threads, 2048 / byte_width(dtype));
}

/// The complex numbers that a workgroup can transform. A CPU keeps two copies and the twiddles, and
/// a GPU pads.
std::int64_t capacity(const Target& target, DType dtype) {
  const std::int64_t room = target.workgroup_bytes / byte_width(dtype) / 2;
  if (!target.is_gpu()) return room / 4;
  return std::min<std::int64_t>(room * 7 / 8, std::int64_t{most_threads(target, dtype)} * kRadix);
}

/// Joins `radix` transforms of `done` elements. Butterfly `q * done + k` reads every `count`-th
/// element from its own number on.
struct Pass {
  int radix;
  std::int64_t done;
  std::int64_t count;
  bool puts;  ///< Whether its results are final.

  bool is_first() const { return done == 1; }
  Dim source(const Dim& q, const Dim& k, int t) const { return q * done + k + t * count; }
  Dim destination(const Dim& q, const Dim& k, int t) const { return (q * radix + t) * done + k; }

  std::vector<Complex> twiddles_at(Builder& builder, DType dtype, const Dim& k) const {
    return twiddles(builder, dtype, k, is_first() ? 1 : radix, done * radix);
  }
};

std::vector<Complex> turned_butterfly(std::vector<Complex> x, const std::vector<Complex>& turns) {
  for (std::size_t t = 0; t < turns.size(); ++t) x[t + 1] = x[t + 1] * turns[t];
  return butterfly(x);
}

std::vector<Pass> plan_passes(const Fourier& fourier, int most) {
  const std::int64_t length = fourier.length;
  std::vector<Pass> passes;
  for (std::int64_t done = 1; done < length; done *= passes.back().radix) {
    const std::int64_t left = length / done;
    // A first pass of half the radix fills more of a vector, if it adds no pass.
    int radix = length == 64 || length == 32 ? kRadix / 2 : most;
    while (left % radix != 0) --radix;
    if (radix < 4 && radix < left) {  // Too few for a pass, if a greater factor is to be had.
      int greater = most + 1;
      while (greater <= kLargestRadix && left % greater != 0) ++greater;
      if (greater <= kLargestRadix) radix = greater;
    }
    passes.push_back({radix, done, length / radix, radix == left && !fourier.real});
  }
  return passes;
}

Complex real_twiddle(Builder& builder, const Fourier& fourier, const Dim& k) {
  return twiddles(builder, fourier.dtype, k, 2, 2 * fourier.length)[0];
}

/// Terms k and `length` - k of a real transform, from the same two of the complex one.
std::array<Complex, 2> untangle(const Complex& z, const Complex& mirrored, const Complex& turn) {
  const Value half = z.re.like(0.5);
  const Complex even{(z.re + mirrored.re) * half, (z.im - mirrored.im) * half};
  const Complex odd = Complex{(z.im + mirrored.im) * half, (mirrored.re - z.re) * half} * turn;
  return {{{even.re + odd.re, even.im + odd.im}, {even.re - odd.re, odd.im - even.im}}};
}

/// A workgroup takes one line with vectors along it, or a vector of lines. Passes go back and forth
/// between two copies, each with a plane of real and one of imaginary parts. The twiddles lie in a
/// table, which the first of the workgroups that a core runs together fills for all of them.
class WithVectors {
 public:
  WithVectors(const Context& context, const Fourier& fourier)
      : builder_(context.builder),
        fourier_(fourier),
        passes_(plan_passes(fourier, std::min(kRadix, context.target.vector_registers / 2))),
        native_(context.target.vector_bytes / byte_width(fourier.dtype)) {
    if (fourier.loads_across || fourier.stores_across) {
      const std::uint64_t room = capacity(context.target, fourier.dtype) / fourier.length;
      width_ = std::min<int>(power_above(fourier.lines.back().range().max, native_),
                             static_cast<int>(std::bit_floor(room)));
    }
    Shape groups = fourier.lines;
    groups.back() = ceil_div(groups.back(), width_);
    line_ = coordinates(builder_, builder_.workgroups(product(groups)), groups);
    line_.back() = line_.back() * width_ + builder_.lane(width_);
    exists_ = builder_.less(line_.back(), fourier.lines.back());
    // The extra vector keeps the planes in different sets of the cache.
    plane_ = round_up(fourier.length * width_, native_).value() + native_;
    memory_ = builder_.workgroup_memory(fourier.dtype, 4 * plane_);
    table_ = builder_.workgroup_memory(fourier.dtype, 2 * (fourier.length * 3 / 2 + 2 * native_));
  }

  void run() {
    const Value workgroup = builder_.emit({Op::workgroup, {builder_.index_type()}}, true);
    const Value first = builder_.emit({Op::batch, {builder_.index_type()}}, true);
    builder_.branch(workgroup <= first, [&] { fill_table(); });
    for (const Pass& pass : passes_) {
      if (width_ == 1 && pass.is_first() && pass.count > 1) {
        transposing(pass);
      } else {
        builder_.loop(pass.count / pass.done, [&](const Dim& q) {
          along(pass.done, [&](const Dim& k, Value mask) { plain(pass, q, k, mask); });
        });
      }
      copy_ = 1 - copy_;
    }
    if (fourier_.real) untangle_all();
  }

 private:
  /// Visits `count` positions of the workgroup's lines.
  void along(std::int64_t count, const std::function<void(const Dim&, Value)>& visit) const {
    const int lanes = width_ > 1 ? 1 : power_above(count, native_);
    builder_.loop(ceil_div(count, lanes), [&](const Dim& step) {
      const Dim position = step * lanes + builder_.lane(lanes);
      visit(position, exists_ & builder_.less(position, count));
    });
  }

  /// The twiddle of element t of butterfly k is entry `t * done + k`, and so no two passes meet.
  /// Those of a real transform follow.
  Dim entry(int part, const Dim& number) const {
    return part * (fourier_.length * 3 / 2 + 2 * native_) + number;
  }
  Complex twiddle(const Dim& number) const {
    return {builder_.load(table_, entry(0, number), builder_.always()),
            builder_.load(table_, entry(1, number), builder_.always())};
  }

  void fill_table() const {
    const auto fill = [&](std::int64_t start, std::int64_t count, const auto& twiddles_of) {
      const int lanes = power_above(count, native_);
      builder_.loop(ceil_div(count, lanes), [&](const Dim& step) {
        const Dim k = step * lanes + builder_.lane(lanes);
        for (Dim number = start + k; const Complex& turn : twiddles_of(k)) {
          builder_.store(table_, entry(0, number), builder_.less(k, count), turn.re);
          builder_.store(table_, entry(1, number), builder_.less(k, count), turn.im);
          number += count;
        }
      });
    };
    for (const Pass& pass : passes_)
      fill(pass.done, pass.done,
           [&](const Dim& k) { return pass.twiddles_at(builder_, fourier_.dtype, k); });
    if (!fourier_.real) return;
    fill(fourier_.length, fourier_.length / 2 + 1,
         [&](const Dim& k) { return std::array{real_twiddle(builder_, fourier_, k)}; });
  }

  void untangle_all() const {
    const std::int64_t length = fourier_.length;
    store(copy_, length, exists_, load(0, exists_));
    const int lanes = width_ > 1 ? 1 : power_above(length / 2, native_);
    const auto reversed = [&](Value value) {
      std::vector<int> picks(lanes);
      std::iota(picks.rbegin(), picks.rend(), 0);
      return lanes == 1 || value.lanes() == 1 || value.constant() ? value
                                                                  : permute({&value, 1}, picks);
    };
    vector_loop(builder_, length / 2 + 1, lanes, [&](const Dim& k, Value inside) {
      const Value mask = exists_ & inside;
      const Dim opposite = length - k + 2 * builder_.lane(lanes) - (lanes - 1);
      const Complex back = load(opposite, reversed(mask));
      const auto [low, high] =
          untangle(load(k, mask), {reversed(back.re), reversed(back.im)}, twiddle(length + k));
      fourier_.put(line_, opposite, reversed(mask), {reversed(high.re), reversed(high.im)});
      fourier_.put(line_, k, mask, low);
    });
  }

  Dim place(int copy, int part, const Dim& position) const {
    return (2 * copy + part) * plane_ + position * width_ + builder_.lane(width_);
  }

  Complex load(const Dim& position, Value mask) const {
    return {builder_.load(memory_, place(copy_, 0, position), mask),
            builder_.load(memory_, place(copy_, 1, position), mask)};
  }

  void store(int copy, const Dim& position, Value mask, const Complex& z) const {
    builder_.store(memory_, place(copy, 0, position), mask, z.re);
    builder_.store(memory_, place(copy, 1, position), mask, z.im);
  }

  std::vector<Complex> compute(const Pass& pass, const Dim& q, const Dim& k, Value mask) const {
    std::vector<Complex> x(pass.radix);
    for (int t = 0; t < pass.radix; ++t) {
      const Dim position = pass.source(q, k, t);
      x[t] = pass.is_first() ? fourier_.get(line_, position, mask) : load(position, mask);
    }
    std::vector<Complex> turns;
    for (int t = 1; t < pass.radix && !pass.is_first(); ++t)
      turns.push_back(twiddle(t * pass.done + k));
    return turned_butterfly(std::move(x), turns);
  }

  void plain(const Pass& pass, const Dim& q, const Dim& k, Value mask) const {
    for (int t = 0; const Complex& y : compute(pass, q, k, mask)) {
      const Dim position = pass.destination(q, k, t++);
      if (pass.puts) {
        fourier_.put(line_, position, mask, y);
      } else {
        store(1 - copy_, position, mask, y);
      }
    }
  }

  /// The results of a first butterfly are neighbours, so a vector of butterflies is transposed.
  void transposing(const Pass& pass) const {
    const int lanes = power_above(pass.count, native_);
    const int height = power_above(pass.radix, 2 * kRadix);
    builder_.loop(ceil_div(pass.count, lanes), [&](const Dim& step) {
      const Dim q = step * lanes + builder_.lane(lanes);
      std::vector<Complex> y;
      prefetching(builder_, line_.back(), 1,
                  [&] { y = compute(pass, q, 0, builder_.less(q, pass.count)); });
      for (const int part : {0, 1}) {
        std::vector<Value> rows(height, builder_.constant(Scalar{fourier_.dtype, 0}, lanes));
        for (int t = 0; t < pass.radix; ++t) rows[t] = splat(part == 0 ? y[t].re : y[t].im, lanes);
        const Dim t = builder_.lane(height);
        for (Dim number = step * lanes; const Value column : transposed(std::move(rows))) {
          builder_.store(memory_, place(1 - copy_, part, number * pass.radix + t),
                         builder_.less(number, pass.count) & builder_.less(t, pass.radix), column);
          number += 1;
        }
      }
    });
  }

  Builder& builder_;
  const Fourier& fourier_;
  std::vector<Pass> passes_;
  int native_;
  int width_ = 1;  ///< Lines in a vector.
  Index line_;
  Value exists_;
  std::int64_t plane_;
  MemoryRef memory_;
  MemoryRef table_;
  int copy_ = 0;  ///< The one that the next pass reads.
};

/// A workgroup takes several lines. Its threads hold all their elements between the loads and the
/// stores of a pass, so one copy is enough.
class WithThreads {
 public:
  WithThreads(const Context& context, const Fourier& fourier)
      : builder_(context.builder),
        fourier_(fourier),
        passes_(plan_passes(fourier, kRadix)),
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
    if (!passes_[0].puts) memory_ = builder_.workgroup_memory(fourier.dtype, 2 * pitch_ * width_);
  }

  void run() const {
    for (const Pass& pass : passes_) {
      const bool across =
          (pass.is_first() && fourier_.loads_across) || (pass.puts && fourier_.stores_across);
      const std::vector<Task> tasks = share(pass.count, across);
      std::vector<std::vector<Complex>> held(tasks.size());
      for (std::size_t i = 0; i < tasks.size(); ++i) held[i] = compute(pass, tasks[i]);
      if (!pass.is_first() && !pass.puts) builder_.barrier();
      for (std::size_t i = 0; i < tasks.size(); ++i) store(pass, tasks[i], held[i]);
      if (!pass.puts) builder_.barrier();
    }
    if (!fourier_.real) return;
    const std::int64_t length = fourier_.length;
    for (const Task& task : share(length / 2 + 1, fourier_.stores_across)) {
      const Dim& k = task.number;
      const Complex z = load(task, k);
      const Complex mirrored = load(task, (length - k) % length);
      const auto [low, high] = untangle(z, mirrored, real_twiddle(builder_, fourier_, k));
      fourier_.put(task.line, k, task.active, low);
      fourier_.put(task.line, length - k, task.active & builder_.less(2 * k, length), high);
    }
  }

 private:
  struct Task {
    Dim slot;  ///< Which of the workgroup's lines.
    Index line;
    Dim number;
    Value active;
  };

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

  std::vector<Complex> compute(const Pass& pass, const Task& task) const {
    std::vector<Complex> x(pass.radix);
    for (int t = 0; t < pass.radix; ++t) {
      const Dim position = pass.source(0, task.number, t);
      x[t] = pass.is_first() ? fourier_.get(task.line, position, builder_.always())
                             : load(task, position);
    }
    return turned_butterfly(std::move(x),
                            pass.twiddles_at(builder_, fourier_.dtype, task.number % pass.done));
  }

  void store(const Pass& pass, const Task& task, const std::vector<Complex>& y) const {
    for (int t = 0; t < pass.radix; ++t) {
      const Dim position = pass.destination(task.number / pass.done, task.number % pass.done, t);
      if (pass.puts) {
        fourier_.put(task.line, position, task.active, y[t]);
      } else {
        builder_.store(memory_, place(task, position), task.active,
                       permute(std::array{y[t].re, y[t].im}, {0, 1}));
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

std::int64_t longest_fourier(const Target& target, DType dtype, bool across) {
  const int together = target.is_gpu() ? kFewestAcross : target.vector_bytes / byte_width(dtype);
  return capacity(target, dtype) / (across ? together : 1);
}

void schedule(const Context& context, const Fourier& fourier) {
  context.target.is_gpu() ? WithThreads(context, fourier).run()
                          : WithVectors(context, fourier).run();
}

}  // namespace treadle::kernel
