#include "lockstep/prepare.h"

#include "lockstep/lower.h"
#include "lockstep/ranges.h"

namespace treadle::kernel {

Kernel prepare(Kernel kernel, const Target& target) {
  const int width = subgroup_width(target);
  lockstep::drop_decided_tests(kernel, width);
  if (target.is_gpu()) return kernel;
  return lockstep::lower(kernel, width);
}

}  // namespace treadle::kernel
