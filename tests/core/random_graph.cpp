// Random graphs, which find the fusions that nobody thought to put in the table.

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "harness.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

/// Integer graphs must match exactly. Float graphs keep their values near 1 and use only continuous
/// functions of computed values, so that rounding cannot grow into a real difference.
class Generator {
 public:
  Generator(Trace& trace, int seed)
      : trace_(trace),
        random_(seed),
        dtype_(seed % 2 == 0 ? DType::f32 : DType::i32),
        symbolic_(seed % 3 == 0) {}

  Arrays generate() {
    static constexpr std::array kSteps{
        &Generator::unary,    &Generator::binary, &Generator::binary, &Generator::permute,
        &Generator::regroup,  &Generator::cut,    &Generator::extend, &Generator::reduction,
        &Generator::contract, &Generator::index,  &Generator::update, &Generator::slide,
        &Generator::attend,   &Generator::project};
    Shape shape(random_.between(1, 4));
    for (Dim& size : shape) size = random_size();
    while (largest(shape) > kMostElements) shape.pop_back();
    values_.push_back(fresh(shape, false));
    for (int steps = random_.between(3, 14); steps > 0; --steps) {
      const Array x = random_.one_in(4) ? random_.pick(values_) : values_.back();
      const Array y = (this->*random_.pick(kSteps))(x.rank() == 0 ? reshape(x, {1}) : x);
      if (y.rank() <= 5 && largest(y.shape()) <= kMostElements) values_.push_back(y);
    }
    Arrays outputs{values_.back()};
    while (random_.one_in(2)) outputs.push_back(random_.pick(values_));
    return outputs;
  }

 private:
  static constexpr std::int64_t kMostElements = 20000;

  static std::int64_t largest(const Shape& shape) {
    return std::max(product(shape).evaluate({{"n", 70}, {"m", 64}}),
                    product(shape).evaluate({{"n", 16}, {"m", 133}}));
  }
  int any_axis(const Array& x) { return random_.between(0, x.rank() - 1); }

  Dim random_size() {
    if (symbolic_ && random_.one_in(3)) return random_.one_in(3) ? kM : kN;
    return random_.pick(std::array{1, 2, 3, 4, 6, 7, 16, 17, 32, 40});
  }

  Array fresh(const Shape& shape, bool may_be_constant = true) {
    Source source = is_float(dtype_) ? normal(shape) : whole(shape, -5, 5, dtype_);
    source.is_constant =
        may_be_constant && std::ranges::all_of(shape, &Dim::is_constant) && random_.one_in(2);
    return trace_.add(source);
  }

  /// Preferably an earlier value, which is then shared.
  Array partner(Shape shape) {
    const auto fits = [&](const Dim& size, const Dim& wanted) {
      return size == wanted || size == 1;
    };
    for (int tries = 0; tries < 3; ++tries) {
      const Array other = random_.pick(values_);
      if (std::ranges::equal(other.shape(), shape, fits)) return other;
    }
    for (Dim& size : shape) size = random_.one_in(3) ? 1 : size;
    return fresh(shape);
  }

  /// Brings a sum of `terms` products back near 1.
  Array tamed(const Array& sum, const Dim& terms) const {
    return is_float(dtype_) ? tanh(sum / terms) : sum;
  }

  Array unary(const Array& x) {
    if (!is_float(dtype_)) return random_.one_in(2) ? x / 3 + 1 : cast(cast(x, DType::i8), dtype_);
    return map(random_.pick(std::array{Fn::neg, Fn::abs, Fn::tanh, Fn::sigmoid, Fn::erf}), {x});
  }

  Array binary(const Array& x) {
    const Array y = partner(x.shape());
    if (random_.one_in(5)) return where((is_float(dtype_) ? fresh(x.shape()) : x) < 0, y, x * 2);
    return map(random_.pick(std::array{Fn::add, Fn::add, Fn::mul, Fn::min, Fn::max}), {x, y});
  }

  Array permute(const Array& x) {
    Axes order = axis_range(0, x.rank());
    for (int i = 1; i < x.rank(); ++i) std::swap(order[i], order[random_.between(0, i)]);
    return transpose(x, order);
  }

  Array regroup(const Array& x) {
    const int axis = any_axis(x);
    const int factor = random_.between(1, 4);
    if (random_.one_in(2) && x.size(axis) % factor == 0)
      return split_axis(x, axis, {x.size(axis) / factor, factor});
    if (random_.one_in(3))
      return transpose(reshape(x, {x.size(axis), x.count() / x.size(axis)}), {1, 0});
    return merge_axes(x, axis, random_.between(axis + 1, x.rank()));
  }

  Array cut(const Array& x) {
    const int axis = any_axis(x);
    if (!x.size(axis).is_constant() || random_.one_in(4)) return flip(x, axis);
    const auto size = static_cast<int>(x.size(axis).value());
    const int start = random_.between(0, size / 2);
    const int step = random_.between(1, 2);
    if (random_.one_in(3)) return windows(x, axis, std::min(size, 3), step);
    return slice(x, axis, start, (size - start + step - 1) / step, step);
  }

  Array extend(const Array& x) {
    const int axis = any_axis(x);
    if (random_.one_in(3)) return repeat(x, axis, random_.between(2, 3));
    if (random_.one_in(2))
      return concatenate({x, broadcast_to(partner(x.shape()), x.shape())}, axis);
    const int before = random_.between(0, 3);
    return pad(x, axis, before, 3 - before, random_.between(0, 1));
  }

  Array reduction(const Array& x) {
    Axes axes{random_.one_in(2) ? x.rank() - 1 : any_axis(x)};
    if (axes[0] > 0 && random_.one_in(3))
      axes.insert(axes.begin(), random_.between(0, axes[0] - 1));
    if (is_float(dtype_) && random_.one_in(4)) return softmax(x, axes.back());
    if (!is_float(dtype_) && random_.one_in(6)) return cumulative(Fn::add, x, axes.back());
    Array reduced = is_float(dtype_) ? mean(abs(x), axes, kKeepDims) : sum(x, axes, kKeepDims);
    if (random_.one_in(3)) reduced = max(x, axes, kKeepDims);
    if (random_.one_in(2)) return x + reduced;
    return random_.one_in(2) ? reduced : squeeze(reduced, axes);
  }

  Array contract(const Array& x) {
    const Dim depth = x.size(-1);
    if (largest({depth}) > 300) return x;
    const bool by_itself =
        x.rank() > 1 && random_.one_in(3) && largest({x.count(), x.size(-2)}) < 100 * kMostElements;
    const Array y =
        by_itself ? matmul(x, swap_axes(x, -1, -2)) : matmul(x, fresh({depth, random_size()}));
    return tamed(y, depth);
  }

  Array indices(const Shape& shape, const Dim& size) {
    const auto least = static_cast<int>(size.evaluate({{"n", 1}, {"m", 1}}));
    return trace_.add(whole(shape, -least, least - 1));
  }

  Array index(const Array& x) {
    const int axis = any_axis(x);
    return take(x, indices({random_size()}, x.size(axis)), axis);
  }

  Array update(const Array& x) {
    const int axis = any_axis(x);
    const Array places = indices(x.shape(), x.size(axis));
    const auto combine = random_.one_in(2) ? std::optional(Fn::max) : std::nullopt;
    return put_along_axis(x, places, broadcast_to(partner(x.shape()), x.shape()), axis, combine);
  }

  Array slide(const Array& x) {
    if (x.rank() < 3 || x.rank() > 4 || !x.size(1).is_constant() || x.size(1).value() > 64)
      return x;
    const std::size_t axes = x.rank() - 2;
    const int size = random_.pick(std::array{1, 3, 3});
    const Sliding sliding{
        Ints(axes, random_.between(1, 2)), {}, Shape(axes, size / 2), Shape(axes, size / 2)};
    Shape window(axes, size);
    if (random_.one_in(4)) return pool(Fn::max, x, window, sliding);
    const std::int64_t groups = random_.one_in(3) ? x.size(1).value() : 1;
    window.insert(window.begin(),
                  {groups > 1 ? groups : random_.between(1, 40), x.size(1) / groups});
    return tamed(conv(x, fresh(window), sliding, groups), window[1] * size);
  }

  Array attend(const Array& x) {
    if (!is_float(dtype_) || x.rank() < 2 || largest({x.count(), x.size(-2)}) > 20 * kMostElements)
      return x;
    const Array keys = broadcast_to(partner(x.shape()), x.shape());
    const Array values = broadcast_to(partner(x.shape()), x.shape());
    Array logits = matmul(x * 0.25, swap_axes(tanh(keys), -1, -2)) / x.size(-1);
    if (random_.one_in(2)) logits = binary(logits);
    if (random_.one_in(5)) values_.push_back(logits);
    return matmul(softmax(logits), values);
  }

  /// Two projections of one input, split into heads.
  Array project(const Array& x) {
    if (largest({x.size(-1)}) > 300) return x;
    const bool biased = random_.one_in(2);
    const auto heads = [&] {
      Array y = matmul(x, fresh({x.size(-1), 12}));
      if (biased) y = random_.one_in(2) ? y + fresh({12}) : fresh({12}) + y;
      return split_axis(y, -1, {3, 4});
    };
    const Array first = heads();
    return tamed(first + heads(), x.size(-1));
  }

  Trace& trace_;
  Random random_;
  DType dtype_;
  bool symbolic_;
  Arrays values_;
};

}  // namespace

Case random_graph(int seed) {
  return {
      cat("seed ", seed), [=](Trace& trace) { return Generator(trace, seed).generate(); }, {}, 20};
}

}  // namespace treadle::test
