#include "ops/sorting.h"

#include "ops/indexing.h"

namespace treadle::ops {

Array sort(const Array& x, int axis, bool descending) {
  return ops::apply(prim::Sort{normalize_axis(axis, x.rank()), x.size(axis), descending}, {x});
}

Array argsort(const Array& x, int axis, bool descending) {
  return ops::apply(prim::Sort{normalize_axis(axis, x.rank()), x.size(axis), descending, true},
                    {x});
}

Top top_k(const Array& x, const Dim& count, int axis, bool largest) {
  const Array positions =
      ops::apply(prim::Sort{normalize_axis(axis, x.rank()), count, largest, true}, {x});
  return {take_along_axis(x, positions, axis), positions};
}

}  // namespace treadle::ops
