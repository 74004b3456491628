#include "ops/slopes.h"

#include "ops/elementwise.h"
#include "ops/rules.h"
#include "ops/views.h"

namespace treadle::ops {

Array with_slopes(std::string name, const Arrays& operands,
                  const std::function<Array(const Arrays&)>& body,
                  std::function<Arrays(const Arrays& operands, const Array& result)> slopes) {
  Shape shape;
  for (const Array& x : operands) shape = broadcast_shapes(shape, x.shape(), x.guards());
  Arrays wide;
  for (const Array& x : operands) wide.push_back(broadcast_to(widen(x), shape));
  const auto derivative = [slopes = std::move(slopes)](const Arrays& in, const Array& result,
                                                       const Tangents& tangents) {
    const Arrays factors = slopes(in, result);
    Tangent sum;
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (tangents[i]) sum = add_tangents(sum, *tangents[i] * factors[i]);
    }
    return sum;
  };
  return cast(with_derivative(composite_of(std::move(name), wide, {}, body), derivative),
              operands[0].dtype());
}

Array with_slope(std::string name, const Array& x, const std::function<Array(const Array&)>& body,
                 std::function<Array(const Array& x, const Array& result)> slope) {
  return with_slopes(
      std::move(name), {x}, [&](const Arrays& in) { return body(in[0]); },
      [slope = std::move(slope)](const Arrays& in, const Array& result) {
        return Arrays{slope(in[0], result)};
      });
}

}  // namespace treadle::ops
