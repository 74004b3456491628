#pragma once

#include <memory>
#include <string_view>

#include "codegen/llvm_abi.h"
#include "device/device.h"

namespace treadle::cpu {

/// A kernel's object file, linked into this process. Its code is unmapped on destruction.
///
/// Kernels have no writable data and call only the C library and a few helpers, so linking one
/// takes two kinds of relocation, and no LLVM.
class LinkedKernel final : public LoadedKernel {
 public:
  explicit LinkedKernel(std::string_view object);

  CpuKernel entry() const { return entry_; }

 private:
  std::shared_ptr<char> pages_;
  CpuKernel entry_ = nullptr;
};

}  // namespace treadle::cpu
