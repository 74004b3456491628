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

bool is_smooth(std::int64_t length, int largest_prime) {
  for (int factor = 2; factor <= largest_prime; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

class Splitter {
 public:
  explicit Splitter(const Target& target) : target_(target) {}

  Array transform(const prim::Fourier& p, const Array& x) const {
    if (compute_type(x.dtype()) != x.dtype()) return cast(transform(p, widen(x)), x.dtype());
    const std::int64_t length = x.guards().pin(x.size(p.axis));
    const bool across = product(std::span(x.graph()[x.id()].type.shape).subspan(p.axis + 1)) != 2;
    const bool smooth = is_smooth(length, kernel::kLargestRadix);
    if (length > 1 && smooth && length <= kernel::longest_fourier(target_, x.dtype(), across))
      return ops::apply(p, {x});
    if (p.real) return untangle_fourier(transform({p.axis}, x), p.axis);
    if (length == 1) return x;
    return smooth ? in_two_steps(p, x, length) : as_convolution(p, x, length);
  }

 private:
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
        iota(x.graph(), columns, p.axis, x.rank()) * iota(x.graph(), rows, p.axis + 1, x.rank());
    const Complex turns = unit_roots(p.inverse ? steps : -steps, length, x.dtype());
    Array turned = paired(parts_of(swap_axes(matrix, p.axis, p.axis + 1)) * turns);
    // Vectors of lines need a transposition in memory, where threads need none.
    if (!target_.is_gpu()) turned = ops::apply(prim::Stored{}, {turned});
    return merge_axes(transform(p, turned), p.axis, p.axis + 2);
  }

  /// Bluestein's method: jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a
  /// chirp, which transforms of any greater length can do.
  Array as_convolution(const prim::Fourier& p, const Array& x, std::int64_t length) const {
    auto size = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(2 * length - 1));
    for (const int sixteenths : {9, 10, 12, 14, 15}) {
      if (size / 16 * sixteenths < 2 * length - 1) continue;
      size = size / 16 * sixteenths;
      break;
    }
    const Array steps = square(iota(x.graph(), length, p.axis, x.rank() - 1));
    const Complex chirp = unit_roots(p.inverse ? steps : -steps, 2 * length, x.dtype());
    const auto padded = [&](const Complex& z) { return pad(paired(z), p.axis, 0, size - length); };
    const Array ahead = paired(conjugate(chirp));
    const Array filter = concatenate({pad(ahead, p.axis, 0, size - 2 * length + 1),
                                      slice(ahead, p.axis, length - 1, length - 1, -1)},
                                     p.axis);
    const Complex response = parts_of(transform({p.axis}, filter) / size);
    const Complex spectrum = parts_of(transform({p.axis}, padded(parts_of(x) * chirp)));
    const Array filtered = transform({p.axis, true}, paired(spectrum * response));
    return paired(parts_of(slice(filtered, p.axis, 0, length)) * chirp);
  }

  const Target& target_;
};

}  // namespace

Graph split_fouriers(const Graph& graph, const PassContext& context) {
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const auto* fourier = graph[old].as<prim::Fourier>();
    if (fourier == nullptr) return out.add(graph[old].primitive, std::move(operands));
    return Splitter(context.target).transform(*fourier, {out, operands[0]}).id();
  });
}

}  // namespace treadle
