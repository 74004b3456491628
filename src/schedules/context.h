#pragma once

#include "base/guards.h"
#include "device/target.h"
#include "kernel/builder.h"

/// A schedule decides which thread computes which element, and when. What the elements are comes
/// from hooks, which is how the work before and after it is fused in.
namespace treadle::kernel {

struct Context {
  Builder& builder;
  const Target& target;
  Guards& guards;
};

/// Like `unflatten`, but the coordinates are computed here, once, and opaque from then on.
inline Index coordinates(Builder& builder, const Dim& position, const Shape& shape) {
  Index index = unflatten(position, shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index[axis] = builder.name(builder.value(index[axis]), {0, shape[axis].range().max - 1});
  }
  return index;
}

}  // namespace treadle::kernel
