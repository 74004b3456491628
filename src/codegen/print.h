#pragma once

#include <string>

#include "device/target.h"
#include "kernel/ir.h"

namespace treadle {

std::string print_llvm(const kernel::Kernel& kernel, const Target& target);
std::string print_wgsl(const kernel::Kernel& kernel, const Target& target);
std::string print_cuda(const kernel::Kernel& kernel, const Target& target);
/// LLVM IR too, for its SPIR-V target.
std::string print_spirv(const kernel::Kernel& kernel, const Target& target);

/// The kernel's source in the target's language, ready for `Device::compile`.
inline std::string print(const kernel::Kernel& kernel, const Target& target) {
  switch (target.language) {
    case Target::Language::cuda: return print_cuda(kernel, target);
    case Target::Language::spirv: return print_spirv(kernel, target);
    case Target::Language::wgsl: return print_wgsl(kernel, target);
    default: return print_llvm(kernel, target);
  }
}

}  // namespace treadle
