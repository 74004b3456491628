#pragma once

#include <string>

#include "device/target.h"
#include "kernel/ir.h"

namespace treadle {

std::string print_llvm(const kernel::Kernel& kernel, const Target& target);
std::string print_cuda(const kernel::Kernel& kernel, const Target& target);

/// The kernel's source in the target's language, ready for `Device::compile`.
inline std::string print(const kernel::Kernel& kernel, const Target& target) {
  return target.language == Target::Language::cuda ? print_cuda(kernel, target)
                                                   : print_llvm(kernel, target);
}

}  // namespace treadle
