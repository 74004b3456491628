// Fourier transforms on a CPU.

#include <algorithm>
#include <bit>
#include <numeric>

#include "schedules/fourier_plan.h"
#include "schedules/prefetch.h"
#include "tiles/vector_loads.h"

namespace treadle::kernel::stockham {
namespace {

using Samples = Fourier::Samples;

/// The terms of a looped butterfly that share its loads. Each has four sums.
constexpr int kTermsTogether = 2;

/// Complex numbers in workgroup memory, as a plane of real and one of imaginary parts.
struct Planes {
  Builder* builder = nullptr;
  MemoryRef memory;
  std::int64_t plane = 0;

  /// The spare elements take what a transposing pass writes past the end, and keep the planes in
  /// different sets of the cache.
  static Planes of(Builder& builder, DType dtype, std::int64_t count) {
    const std::int64_t plane = round_up(count, kLargestSpelled).value() + kLargestSpelled;
    return {&builder, builder.workgroup_memory(dtype, 2 * plane), plane};
  }
  Value load(int part, const Dim& place) const {
    return builder->load(memory, part * plane + place, builder->always());
  }
  Complex load(const Dim& place) const { return {load(0, place), load(1, place)}; }
  void store(const Dim& part, const Dim& place, Value value) const {
    builder->store(memory, part * plane + place, builder->always(), value);
  }
  void store(const Dim& place, const Complex& z) const {
    store(0, place, z.re);
    store(1, place, z.im);
  }
};

Complex reversed(const Complex& z) {
  const auto part = [](Value value) {
    std::vector<int> picks(value.lanes());
    std::iota(picks.rbegin(), picks.rend(), 0);
    return value.lanes() == 1 ? value : permute({&value, 1}, picks);
  };
  return {part(z.re), part(z.im)};
}

/// A workgroup takes one line with vectors along it, or a vector of lines. Passes go back and forth
/// between two copies. The twiddles lie in a table, which the first of the workgroups that a core
/// runs together fills for all of them.
class WithVectors {
 public:
  WithVectors(const Context& context, const Fourier& fourier)
      : builder_(context.builder),
        fourier_(fourier),
        plan_(plan_vectors(context, fourier)),
        native_(context.target.vector_bytes / byte_width(fourier.dtype)),
        width_(plan_.width),
        turns_in_(width_ > 1 && !fourier.loads_across),
        turns_out_(width_ > 1 && !fourier.stores_across) {
    Shape groups = fourier.lines;
    groups.back() = ceil_div(groups.back(), width_);
    first_line_ = coordinates(builder_, builder_.workgroups(product(groups)), groups);
    if (width_ > 1)
      first_line_.back() = builder_.min(first_line_.back() * width_, fourier.lines.back() - width_);

    const auto planes = [&](std::int64_t count) {
      return Planes::of(builder_, fourier.dtype, count);
    };
    from_ = planes((fourier.length + 1) * width_);
    to_ = planes((fourier.length + 1) * width_);
    table_ = planes(fourier.length * 3 / 2 + 1);
    const int prime = std::ranges::max(plan_.passes, {}, &Pass::radix).radix;
    if (prime <= kLargestSpelled) return;
    roots_ = planes(first_root(plan_.passes.data() + plan_.passes.size()));
    folded_ = planes(std::int64_t{prime} * native_);
  }

  void run() {
    const Value workgroup = builder_.emit({Op::workgroup, {builder_.index_type()}}, true);
    const Value first = builder_.emit({Op::batch, {builder_.index_type()}}, true);
    builder_.branch(workgroup <= first, [&] { fill_tables(); });
    if (fourier_.response) return convolve();

    const Read get = [&](const Dim& position) { return get_of(builder_.lane(width_), position); };
    const Write put = [&](const Dim& position, const Complex& z) {
      put_of(builder_.lane(width_), position, z);
    };
    if (turns_in_) read_lines();
    const Write last = turns_out_ ? kept() : put;
    const bool pairs = fourier_.samples == Samples::pairs;
    transform(turns_in_ ? held() : get, pairs ? kept() : last);
    if (pairs) untangle_all(last);
    if (turns_out_) write_lines();
  }

 private:
  using Read = std::function<Complex(const Dim& position)>;
  using Write = std::function<void(const Dim& position, const Complex&)>;

  Dim place(const Dim& position) const { return position * width_ + builder_.lane(width_); }
  /// Reads what the last stage left.
  Read held() const {
    return [this](const Dim& position) { return from_.load(place(position)); };
  }
  /// Writes for the next stage.
  Write kept() const {
    return [this](const Dim& position, const Complex& z) { to_.store(place(position), z); };
  }
  void next_stage() { std::swap(from_, to_); }

  Index line(const Dim& number) const {
    Index index = first_line_;
    index.back() += number;
    return index;
  }
  Complex get_of(const Dim& number, const Dim& position) const {
    return fourier_.get(line(number), position, builder_.always());
  }
  void put_of(const Dim& number, const Dim& position, const Complex& z) const {
    fourier_.put(line(number), position, builder_.always(), fourier_.response ? exchanged(z) : z);
  }

  /// Visits the first position of each vector of `lanes`.
  void in_steps(std::int64_t count, int lanes, const std::function<void(const Dim&)>& visit) const {
    builder_.loop(ceil_div(count, lanes),
                  [&](const Dim& step) { visit(builder_.min(step * lanes, count - lanes)); });
  }
  void in_vectors(std::int64_t count, int most,
                  const std::function<void(const Dim&)>& visit) const {
    const int lanes = lanes_for(count, most);
    in_steps(count, lanes, [&](const Dim& start) { visit(start + builder_.lane(lanes)); });
  }
  /// Visits `count` positions of the workgroup's lines.
  void along(std::int64_t count, const std::function<void(const Dim&)>& visit) const {
    in_vectors(count, width_ > 1 ? 1 : native_, visit);
  }

  /// A position that falls from lane to lane is the reverse of one that rises.
  Dim rising(const Dim& falling) const {
    const int lanes = builder_.lanes_of(falling);
    return falling + 2 * builder_.lane(lanes) - (lanes - 1);
  }
  Complex in_reverse(const Complex& z) const { return width_ > 1 ? z : reversed(z); }

  /// The twiddle of element t of butterfly k is entry `t * done + k`, and so no two passes meet.
  /// Those of a transform of pairs follow.
  void fill_tables() const {
    const DType dtype = fourier_.dtype;
    const auto fill = [&](const Planes& table, const Dim& start, std::int64_t count, const Dim& by,
                          std::int64_t period) {
      in_vectors(count, native_, [&](const Dim& k) {
        table.store(start + k, unit_root(builder_, dtype, k * by, period));
      });
    };
    for (const Pass& pass : plan_.passes) {
      const std::int64_t count = needed(fourier_, pass);
      if (pass.radix > kLargestSpelled) {
        const std::int64_t first = first_root(&pass);
        fill(roots_, first, pass.radix, 1, pass.radix);
        in_vectors(roots_of(pass) - pass.radix, native_, [&](const Dim& k) {
          roots_.store(first + pass.radix + k, roots_.load(first + k));
        });
        builder_.loop(pass.is_first() ? 0 : pass.radix - 1, [&](const Dim& t) {
          fill(table_, (t + 1) * pass.done, count, t + 1, pass.done * pass.radix);
        });
      } else if (!pass.is_first()) {
        in_vectors(count, native_, [&](const Dim& k) {
          for (int t = 0; const Complex& turn : pass.twiddles_at(builder_, dtype, k))
            table_.store(++t * pass.done + k, turn);
        });
      }
    }
    if (fourier_.samples == Samples::pairs)
      fill(table_, fourier_.length, fourier_.length / 2 + 1, 1, 2 * fourier_.length);
  }

  /// The roots of a looped radix repeat, so that the product of two numbers needs no remainder.
  static std::int64_t roots_of(const Pass& pass) {
    return pass.radix > kLargestSpelled ? pass.radix / 2 * (pass.radix / 2) + 1 : 0;
  }
  std::int64_t first_root(const Pass* pass) const {
    return std::transform_reduce(plan_.passes.data(), pass, std::int64_t{0}, std::plus(), roots_of);
  }

  void transform(const Read& first, const Write& last) {
    for (const Pass& pass : plan_.passes) {
      const Read read = pass.is_first() ? first : held();
      const Write write = pass.is_last() ? last : kept();
      if (pass.is_first() && !pass.is_last() && width_ == 1) {
        pass.radix <= kLargestSpelled ? transposing(pass, read) : transposing_looped(pass, read);
      } else {
        builder_.loop(pass.count / pass.done, [&](const Dim& q) {
          along(needed(fourier_, pass), [&](const Dim& k) { join(pass, q, k, read, write); });
        });
      }
      next_stage();
    }
  }

  /// The terms of a butterfly that are not the mirror image of others.
  int terms_of(const Pass& pass) const {
    return fourier_.samples == Samples::real ? pass.radix / 2 + 1 : pass.radix;
  }

  /// Reads and turns the elements of butterfly `q * done + k`.
  Read elements_of(const Pass& pass, const Dim& q, const Dim& k, const Read& read) const {
    return [=, this](const Dim& t) {
      const Complex z = read(pass.source(q, k, t));
      return pass.is_first() || t == 0 ? z : z * table_.load(t * pass.done + k);
    };
  }

  static std::vector<Complex> spelled(int radix, const Read& element) {
    std::vector<Complex> x(radix);
    for (int t = 0; t < radix; ++t) x[t] = element(t);
    return butterfly(x);
  }

  /// Does butterfly `q * done + k`.
  void join(const Pass& pass, const Dim& q, const Dim& k, const Read& read,
            const Write& write) const {
    const Write term = [&](const Dim& t, const Complex& y) {
      if (t.range().max < terms_of(pass)) {
        write(pass.destination(q, k, t), y);
      } else if (!pass.is_first()) {
        write(rising(pass.destination(q, -k, pass.radix - t)), in_reverse({y.re, -y.im}));
      }
    };
    const Read element = elements_of(pass, q, k, read);
    if (pass.radix > kLargestSpelled) {
      return looped(pass, std::max(width_, builder_.lanes_of(k)), element, term);
    }
    for (int t = 0; const Complex& y : spelled(pass.radix, element)) term(t++, y);
  }

  /// A butterfly of a prime, as a product by cosines and sines. Elements at equal distances from
  /// the two ends are folded into their sum and difference, and two such terms share their work.
  void looped(const Pass& pass, int lanes, const Read& element, const Write& term) const {
    const int half = pass.radix / 2;
    const bool real = pass.is_first() && fourier_.samples == Samples::real;
    const auto folded = [&](const Dim& j, int which) {
      return (2 * j + which) * lanes + builder_.lane(lanes);
    };
    const Complex head = element(0);
    const auto sum_from = [&](Value first) { return builder_.variable(splat(first, lanes)); };
    const std::array total{sum_from(head.re), sum_from(head.im)};
    builder_.loop(half, [&](const Dim& j) {
      const Complex a = element(j + 1);
      const Complex b = element(pass.radix - 1 - j);
      const Complex sum = a + b;
      folded_.store(folded(j, 0), sum);
      folded_.store(folded(j, 1), a - b);
      total[0].set(total[0].get() + sum.re);
      total[1].set(total[1].get() + sum.im);
    });
    term(0, {total[0].get(), total[1].get()});

    const int together = kTermsTogether * (real ? 2 : 1);
    const Value zero = head.re.like(0);
    in_steps(half, together, [&](const Dim& before) {
      std::vector<std::array<Variable, 4>> sums;  // By cosines and then by sines, in both parts.
      for (int i = 0; i < together; ++i) {
        sums.push_back({sum_from(head.re), sum_from(zero), sum_from(head.im), sum_from(zero)});
      }
      builder_.loop(half, [&](const Dim& j) {
        for (int i = 0; i < together; ++i) {
          const Dim root = first_root(&pass) + (before + i + 1) * (j + 1);
          for (int n = 0; n < (real ? 2 : 4); ++n) {
            const Value factor = folded_.load(n / 2, folded(j, n % 2));
            sums[i][n].set(fma(factor, roots_.load(n % 2, root), sums[i][n].get()));
          }
        }
      });
      for (int i = 0; i < together; ++i) {
        const Complex even{sums[i][0].get(), sums[i][2].get()};
        const Complex odd{-sums[i][3].get(), sums[i][1].get()};
        term(before + i + 1, even + odd);
        term(pass.radix - 1 - i - before, even - odd);
      }
    });
  }

  /// The results of a first butterfly are neighbours, so a vector of butterflies is transposed.
  /// What a column has too many, the next one overwrites.
  void transposing(const Pass& pass, const Read& read) const {
    const int lanes = lanes_for(pass.count, native_);
    const int terms = terms_of(pass);
    in_steps(pass.count, lanes, [&](const Dim& start) {
      std::vector<Complex> y;
      prefetching(builder_, first_line_.back(), 1, [&] {
        y = spelled(pass.radix, elements_of(pass, start + builder_.lane(lanes), 0, read));
      });
      for (const int part : {0, 1}) {
        // The last square goes first, as it may reach into the next column.
        for (int first = (terms - 1) / lanes * lanes; first >= 0; first -= lanes) {
          std::vector<Value> rows(lanes, builder_.constant(Scalar{fourier_.dtype, 0}, lanes));
          for (int t = first; t < std::min(first + lanes, terms); ++t)
            rows[t - first] = splat(part == 0 ? y[t].re : y[t].im, lanes);
          for (Dim q = start; const Value column : transposed(std::move(rows))) {
            to_.store(part, q * pass.radix + first + builder_.lane(lanes), column);
            q += 1;
          }
        }
      }
    });
  }

  /// A looped butterfly gives its terms one by one, so they are transposed afterwards.
  void transposing_looped(const Pass& pass, const Read& read) {
    along(pass.count, [&](const Dim& q) {
      const Write term = [&](const Dim& t, const Complex& y) {
        if (t.range().max < terms_of(pass)) to_.store(t * pass.count + q, y);
      };
      looped(pass, builder_.lanes_of(q), elements_of(pass, q, 0, read), term);
    });
    next_stage();
    transpose(terms_of(pass), pass.count, pass.radix);
  }

  void untangle_all(const Write& write) {
    const std::int64_t length = fourier_.length;
    from_.store(place(length), from_.load(place(0)));
    along(length / 2 + 1, [&](const Dim& k) {
      const Dim opposite = rising(length - k);
      const auto [low, high] =
          untangle(held()(k), in_reverse(held()(opposite)), table_.load(length + k));
      write(opposite, in_reverse(high));
      write(k, low);
    });
    next_stage();
  }

  /// Both transforms are one loop, which halves the code.
  void convolve() {
    const Value zero = builder_.constant(fourier_.dtype, 0);
    read_lines();
    along(fourier_.length - fourier_.given,
          [&](const Dim& k) { from_.store(place(fourier_.given + k), {zero, zero}); });
    const Planes start = from_;
    builder_.loop(2, [&](const Dim& round) {
      transform(held(), kept());
      builder_.branch(builder_.less(round, 1), [&] {
        // It may work in place, and so no vector may overlap another.
        const int lanes = width_ > 1 ? 1 : static_cast<int>(std::gcd(fourier_.length, native_));
        in_vectors(fourier_.length, lanes, [&](const Dim& k) {
          start.store(place(k), exchanged(held()(k) * fourier_.response(k)));
        });
      });
    });
    write_lines();
  }

  /// Leaves the given elements for the first pass.
  void read_lines() {
    const std::int64_t count = fourier_.given;
    if (turns_in_) {
      builder_.loop(width_, [&](const Dim& number) {
        in_vectors(count, native_,
                   [&](const Dim& k) { to_.store(number * count + k, get_of(number, k)); });
      });
      next_stage();
      transpose(width_, count, width_);
    } else {
      along(count, [&](const Dim& k) { kept()(k, get_of(builder_.lane(width_), k)); });
    }
    next_stage();
  }

  void write_lines() {
    const std::int64_t count = fourier_.wanted;
    if (!turns_out_)
      return along(count, [&](const Dim& k) { put_of(builder_.lane(width_), k, held()(k)); });
    transpose(count, width_, count);
    next_stage();
    builder_.loop(width_, [&](const Dim& number) {
      in_vectors(count, native_,
                 [&](const Dim& k) { put_of(number, k, from_.load(number * count + k)); });
    });
  }

  /// Transposes a matrix, and leaves its columns `pitch` apart.
  void transpose(std::int64_t rows, std::int64_t columns, std::int64_t pitch) const {
    const int height = lanes_for(rows, native_);
    const int lanes = lanes_for(columns, native_);
    builder_.loop(2, [&](const Dim& part) {
      in_steps(rows, height, [&](const Dim& row) {
        in_steps(columns, lanes, [&](const Dim& column) {
          const Dim corner = part * from_.plane + row * columns + column + builder_.lane(lanes);
          std::vector<Value> block(height);
          for (int i = 0; i < height; ++i) block[i] = from_.load(0, corner + i * columns);
          for (int i = 0; const Value turned : transposed(std::move(block)))
            to_.store(part, (column + i++) * pitch + row + builder_.lane(height), turned);
        });
      });
    });
  }

  Builder& builder_;
  const Fourier& fourier_;
  VectorPlan plan_;
  int native_;
  int width_;
  /// Whether a vector of lines must be transposed, as it comes and as it goes.
  bool turns_in_;
  bool turns_out_;
  Index first_line_;
  Planes from_;
  Planes to_;
  Planes table_;
  Planes roots_;   ///< Of each looped radix.
  Planes folded_;  ///< The elements of a looped butterfly.
};

}  // namespace

void with_vectors(const Context& context, const Fourier& fourier) {
  WithVectors(context, fourier).run();
}

}  // namespace treadle::kernel::stockham
