#include "ops/rotary.h"

#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {

Array rotary(const Array& x, const Array& cosines, const Array& sines, bool interleaved) {
  const Dim count = cosines.size(-1);
  const int last = x.rank() - 1;
  const int part = interleaved ? last + 1 : last;
  const Array pairs = split_axis(widen(slice(x, last, 0, 2 * count)), last,
                                 interleaved ? Shape{count, 2} : Shape{2, count});
  const Array real = pick(pairs, part, 0);
  const Array imaginary = pick(pairs, part, 1);
  const Array cos = cast(cosines, pairs.dtype());
  const Array sin = cast(sines, pairs.dtype());
  const Array turned = stack({real * cos - imaginary * sin, real * sin + imaginary * cos}, part);
  const Array result = cast(merge_axes(turned, last, last + 2), x.dtype());
  if (2 * count == x.size(last)) return result;
  return concatenate({result, slice(x, last, 2 * count, x.size(last) - 2 * count)}, last);
}

}  // namespace treadle::ops
