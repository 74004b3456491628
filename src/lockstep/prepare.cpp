#include "lockstep/prepare.h"

#include "base/error.h"

namespace treadle::kernel {

Kernel prepare(Kernel kernel, const Target& target) {
  if (!target.is_gpu()) fail(ErrorKind::unsupported, "thread kernels need a GPU");
  return kernel;
}

}  // namespace treadle::kernel
