#include "lockstep/prepare.h"

#include "base/error.h"
#include "lockstep/lower.h"
#include "lockstep/ranges.h"

namespace treadle::kernel {

namespace {

/// Every pass over a kernel recurses through its blocks.
constexpr int kDeepestNesting = 256;

void check_nesting(const Kernel& kernel, const Block& block, int depth) {
  for (const Id id : block) {
    if (depth > kDeepestNesting) {
      fail(ErrorKind::unsupported,
           "a kernel nests its branches and loops deeper than the limit of ", kDeepestNesting,
           ", counting a level for what follows each break, continue or return. Use a traced loop "
           "for what repeats");
    }
    check_nesting(kernel, kernel[id].body, depth + 1);
    check_nesting(kernel, kernel[id].otherwise, depth + 1);
  }
}

}  // namespace

Kernel prepare(Kernel kernel, const Target& target) {
  check_nesting(kernel, kernel.body, 0);
  const int width = subgroup_width(target);
  lockstep::drop_decided_tests(kernel, width);
  if (target.is_gpu()) return kernel;
  return lockstep::lower(kernel, width);
}

}  // namespace treadle::kernel
