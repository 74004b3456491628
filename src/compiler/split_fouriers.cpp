#include <algorithm>
#include <bit>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/fourier.h"
#include "ops/ops.h"
#include "schedules/fourier.h"

namespace treadle {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

bool is_smooth(std::int64_t length, std::int64_t largest_prime) {
  for (std::int64_t factor = 2; factor <= largest_prime; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// A length of at least `least` that transforms quickly.
std::int64_t quick_length(std::int64_t least) {
  const auto power = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(least));
  for (const int sixteenths : {9, 10, 12, 14}) {
    if (power / 16 * sixteenths >= least) return power / 16 * sixteenths;
  }
  return power;
}

Array stored(const Array& x) { return ops::apply(prim::Stored{}, {x}); }

/// A table of `unit_roots`, with the two parts along a new first axis.
Array root_table(const Array& turns, std::int64_t period, DType dtype) {
  const Complex roots = unit_roots(expand_dims(turns, {0}), period, dtype);
  return stored(where(iota(turns.graph(), 2, 0, turns.rank() + 1) > 0, roots.imag, roots.real));
}

Complex entries_of(const Array& table) { return {pick(table, 0, 0), pick(table, 0, 1)}; }

class Splitter {
 public:
  explicit Splitter(const Target& target) : target_(target) {}

  Array transform(const prim::Fourier& p, const Array& x) const {
    if (compute_type(x.dtype()) != x.dtype()) return cast(transform(p, widen(x)), x.dtype());
    const std::int64_t length = x.guards().pin(x.size(p.axis));
    const Shape shape = x.shape();
    const bool across = product(std::span(shape).subspan(p.axis + 1)) != shape.back();
    const std::int64_t longest = kernel::longest_fourier(target_, x.dtype(), across);
    const bool singles = shape.back() == 1;
    if (length > 1 && length <= longest && is_smooth(length, kernel::largest_radix(target_)))
      return ops::apply(p, {x});
    if (p.real && !singles) return untangle_fourier(transform({p.axis}, x), p.axis);

    const std::int64_t wanted = singles ? length / 2 + 1 : length;
    const std::int64_t size = quick_length(length + wanted - 1);
    if (length > 1 && size <= longest) {
      const Chirp chirp = chirp_for(x, length, wanted, size);
      return ops::apply(p, {x, chirp.turns, chirp.response});
    }
    if (singles) return slice(transform({p.axis}, pad(x, -1, 0, 1)), p.axis, 0, wanted);
    if (length == 1) return x;
    // A prime factor below a third of the longest is a convolution in one kernel.
    const std::int64_t largest = kernel::longest_fourier(target_, x.dtype(), true) / 3;
    if (is_smooth(length, largest)) return in_two_steps(p, x, length);
    return as_convolution(p, x, length, size);
  }

 private:
  /// Bluestein's method: jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a
  /// chirp, which transforms of any greater length can do. Both are tables, with two planes.
  struct Chirp {
    Array turns;  ///< For the elements before it, and the terms after it.
    Array response;
  };

  Chirp chirp_for(const Array& x, std::int64_t length, std::int64_t wanted,
                  std::int64_t size) const {
    const Array place = iota(x.graph(), size);
    const Array distance = where(place < wanted, place, size - place);
    const Array filter = paired(entries_of(root_table(square(distance), 2 * length, x.dtype())));
    return {root_table(-square(iota(x.graph(), length)), 2 * length, x.dtype()),
            stored(swap_axes(transform({0}, filter) / size, 0, 1))};
  }

  /// Sees a line as a matrix. Transforms its columns, turns each element, and transforms the rows,
  /// which become the columns of the result.
  Array in_two_steps(const prim::Fourier& p, const Array& x, std::int64_t length) const {
    const std::int64_t longest = kernel::longest_fourier(target_, x.dtype(), true);
    std::int64_t rows = 1;
    for (std::int64_t size = 2; size <= longest && (rows == 1 || size * size <= length); ++size) {
      if (length % size == 0) rows = size;
    }
    const std::int64_t columns = length / rows;
    const Array matrix = transform(p, split_axis(x, p.axis, {rows, columns}));
    const Array steps =
        iota(x.graph(), rows, p.axis, x.rank()) * iota(x.graph(), columns, p.axis + 1, x.rank());
    const Array turns = root_table(p.inverse ? steps : -steps, length, x.dtype());
    const Array turned = paired(parts_of(matrix) * entries_of(turns));
    return merge_axes(transform(p, swap_axes(turned, p.axis, p.axis + 1)), p.axis, p.axis + 2);
  }

  Array as_convolution(const prim::Fourier& p, const Array& x, std::int64_t length,
                       std::int64_t size) const {
    const int axis = p.axis;
    // The filter is even, so the response of its conjugate is the conjugate of its response.
    const auto directed = [&](const Array& table) {
      const Complex z = entries_of(expand_dims(table, axis_range(2, x.rank() - axis)));
      return p.inverse ? conjugate(z) : z;
    };
    const Chirp chirp = chirp_for(x, length, length, size);
    const Complex turns = directed(chirp.turns);
    const Complex spectrum = parts_of(
        transform({axis}, stored(pad(paired(parts_of(x) * turns), axis, 0, size - length))));
    const Array filtered = transform({axis, true}, paired(spectrum * directed(chirp.response)));
    return paired(parts_of(slice(filtered, axis, 0, length)) * turns);
  }

  const Target& target_;
};

}  // namespace

Graph split_fouriers(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* fourier = graph[old].as<prim::Fourier>();
    if (fourier == nullptr || operands.size() > 1)
      return out.add(graph[old].primitive, std::move(operands));
    return Splitter(context.target).transform(*fourier, {out, operands[0]}).id();
  });
}

}  // namespace treadle
