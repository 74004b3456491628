#pragma once

#include <llvm-c/LLJIT.h>

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/llvm_abi.h"
#include "device/device.h"
#include "treadle/export.h"

namespace treadle::llvm_library {

/// Links object files into this process.
class TREADLE_API Linker {
 public:
  Linker();
  Linker(const Linker&) = delete;
  Linker& operator=(const Linker&) = delete;
  ~Linker();

 private:
  friend class LinkedKernel;

  LLVMOrcJITDylibRef empty_library();
  void recycle(LLVMOrcJITDylibRef library);
  CpuKernel link(LLVMOrcJITDylibRef library, std::string_view object);

  LLVMOrcLLJITRef jit_ = nullptr;
  std::mutex mutex_;
  /// Entry points share one name, so each has a library. The C API can empty those but not free
  /// them.
  std::vector<LLVMOrcJITDylibRef> spare_;
  int libraries_ = 0;
  std::string reported_;
};

/// A kernel's code, which is unmapped on destruction.
class TREADLE_API LinkedKernel final : public LoadedKernel {
 public:
  LinkedKernel(std::shared_ptr<Linker> linker, std::string_view object);
  LinkedKernel(const LinkedKernel&) = delete;
  LinkedKernel& operator=(const LinkedKernel&) = delete;
  ~LinkedKernel() override;

  CpuKernel entry() const { return entry_; }

 private:
  std::shared_ptr<Linker> linker_;
  LLVMOrcJITDylibRef library_ = nullptr;
  CpuKernel entry_ = nullptr;
};

}  // namespace treadle::llvm_library
