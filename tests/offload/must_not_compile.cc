// Each marked line must fail to compile, with an error that matches the pattern after the mark.
// A template complains only once for each set of types, so the cases differ in theirs.

#include <treadle/offload.h>

#include <list>

using namespace treadle::offload;

void language(Float f, Int i, Long l, In<float> in, Region<const float> constant,
              Region<float> linear, AtomicRegion<float> atomic, const Var<float> fixed) {
  if (f < 1.0F) {}  // error: cannot steer a native if
  while (i) {}  // error: cannot steer a native if
  f = f + 1.0F;  // error: deleted function.*Traced.*operator=
  f + i;  // error: no match for 'operator\+'
  i * 0.5;  // error: no match for 'operator\*'
  in[l];  // error: no match for 'operator..'
  in[i] = f;  // error: deleted function.*Traced.*operator=
  fixed += f;  // error: discards qualifiers
  constant.mine([](auto) {});  // error: no matching function.*mine
  linear[i] = f;  // error: no match for 'operator..'
  atomic[i] = f;  // error: no match for 'operator='
  atomic.mine([](auto) {});  // error: no matching function.*mine
  atomic[i].bit_or(f);  // error: only integers have bitwise
  if_(f < 1.0F, [&] { linear.mine([&](Ref<float> y) { y = in[i]; }); });
}

struct Unchecked {
  template <class I>
  static I index(const Place<I>& at);
  template <class I, class Visit>
  static void view(const Place<I>& at, const Visit& visit);
};
using Bad = Region<float, Unchecked>;  // error: constraint failure

void launches(std::vector<float> x, std::vector<float> y, const std::vector<float> constant,
              std::vector<double> doubles, std::list<float> list) {
  const Kernel saxpy{[](Float, In<float>, Region<float>) {}};
  const Kernel tiled{[](Region<float, Tiled2D>) {}};
  Region region(y);
  launch(saxpy, {}, 1.0F, constant, y);
  launch(saxpy, {.workgroups = {2, 3}, .threads = x.size(), .device = "cpu"}, 1.0F, x, region);
  launch(tiled, {}, region.reborrow(Tiled2D{4, 4}));

  launch(saxpy, {.threads = 1, .threads = 2}, 1.0F, x, y);  // error: designator used multiple times
  launch(saxpy, {.blocks = 1}, 1.0F, x, y);  // error: no matching function for call to 'launch
  launch(saxpy, {.threads = 1.5}, 1.0F, x, y);  // error: no matching function for call to 'launch
  launch(saxpy, {}, 1.0F, x);  // error: one argument for each
  launch(saxpy, {}, 1.0F, x, y, y);  // error: one argument for each
  launch(saxpy, {}, 1.0, x, y);  // error: does not fit its parameter
  launch(saxpy, {}, x, x, y);  // error: does not fit its parameter
  launch(saxpy, {}, 1.0F, doubles, y);  // error: does not fit its parameter
  launch(saxpy, {}, 1.0F, list, y);  // error: does not fit its parameter
  launch(saxpy, {}, 1.0F, x, constant);  // error: does not fit its parameter
  launch(saxpy, {}, 1.0F, x, std::vector<float>(4));  // error: does not fit its parameter
  launch(saxpy, {}, 1.0F, x, Region(y, GridStride{}));  // error: does not fit its parameter
  launch(tiled, {}, y);  // error: does not fit its parameter
  Region<float> copy = region;  // error: deleted function.*Region
  const Kernel native{[](float) {}};  // error: parameters are traced scalars
}
