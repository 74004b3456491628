#pragma once

#include <cuda.h>

#include <memory>
#include <string_view>

#include "device/shared_library.h"

namespace treadle::cuda {

struct Driver : Library {
  Driver();

  TREADLE_IMPORT(cuInit);
  TREADLE_IMPORT(cuDriverGetVersion);
  TREADLE_IMPORT(cuGetErrorString);
  TREADLE_IMPORT(cuDeviceGetCount);
  TREADLE_IMPORT(cuDeviceGet);
  TREADLE_IMPORT(cuDeviceGetName);
  TREADLE_IMPORT(cuDeviceGetUuid);
  TREADLE_IMPORT(cuDeviceGetAttribute);
  TREADLE_IMPORT(cuDevicePrimaryCtxRetain);
  TREADLE_IMPORT(cuCtxGetCurrent);
  TREADLE_IMPORT(cuCtxPushCurrent);
  TREADLE_IMPORT(cuCtxPopCurrent);
  TREADLE_IMPORT(cuMemAlloc);
  TREADLE_IMPORT(cuMemFree);
  TREADLE_IMPORT(cuMemHostAlloc);
  TREADLE_IMPORT(cuMemFreeHost);
  TREADLE_IMPORT(cuMemGetAllocationGranularity);
  TREADLE_IMPORT(cuMemAddressReserve);
  TREADLE_IMPORT(cuMemAddressFree);
  TREADLE_IMPORT(cuMemCreate);
  TREADLE_IMPORT(cuMemRelease);
  TREADLE_IMPORT(cuMemMap);
  TREADLE_IMPORT(cuMemUnmap);
  TREADLE_IMPORT(cuMemSetAccess);
  TREADLE_IMPORT(cuMemsetD8);
  TREADLE_IMPORT(cuMemcpy);
  TREADLE_IMPORT(cuPointerGetAttribute);
  TREADLE_IMPORT(cuModuleLoadData);
  TREADLE_IMPORT(cuModuleUnload);
  TREADLE_IMPORT(cuModuleGetFunction);
  TREADLE_IMPORT(cuModuleGetGlobal);
  TREADLE_IMPORT(cuTensorMapEncodeTiled);
  TREADLE_IMPORT(cuFuncGetAttribute);
  TREADLE_IMPORT(cuFuncSetAttribute);
  TREADLE_IMPORT(cuLaunchKernel);
  TREADLE_IMPORT(cuStreamWaitEvent);
  TREADLE_IMPORT(cuStreamCreate);
  TREADLE_IMPORT(cuStreamDestroy);
  TREADLE_IMPORT(cuStreamSynchronize);
  TREADLE_IMPORT(cuEventCreate);
  TREADLE_IMPORT(cuEventRecord);
  TREADLE_IMPORT(cuEventDestroy);
  TREADLE_IMPORT(cuEventElapsedTime);
  TREADLE_IMPORT(cuGraphCreate);
  TREADLE_IMPORT(cuGraphDestroy);
  TREADLE_IMPORT(cuGraphAddKernelNode);
  TREADLE_IMPORT(cuGraphKernelNodeSetAttribute);
  TREADLE_IMPORT(cuGraphAddEventRecordNode);
  TREADLE_IMPORT(cuGraphAddDependencies);
  TREADLE_IMPORT(cuGraphInstantiateWithFlags);
  TREADLE_IMPORT(cuGraphExecKernelNodeSetParams);
  TREADLE_IMPORT(cuGraphExecDestroy);
  TREADLE_IMPORT(cuGraphLaunch);
};

/// The initialised driver. Throws if there is none that works.
const Driver& driver();

/// Throws unless the driver succeeded in `doing` something.
void check(CUresult result, std::string_view doing);

/// Makes a context current for a scope, and leaves the thread's own as it was.
class Current {
 public:
  explicit Current(CUcontext context) noexcept
      : pushed_(!is_current(context) && driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (pushed_) driver().cuCtxPopCurrent(nullptr);
  }

 private:
  static bool is_current(CUcontext context) {
    CUcontext current = nullptr;
    return driver().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context;
  }

  /// Pushing fails once the driver has shut down. Later calls then fail too, and say why.
  bool pushed_;
};

template <class Handle>
struct Destroy {
  CUcontext context = nullptr;
  CUresult (*function)(Handle) = nullptr;

  void operator()(Handle handle) const {
    const Current current(context);
    function(handle);
  }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

/// Calls `create(&handle, arguments...)` in the current `context`, and owns the result.
template <class Handle, class... Parameters, class... Arguments>
Owned<Handle> make(CUcontext context, std::string_view doing, CUresult (*destroy)(Handle),
                   CUresult (*create)(Handle*, Parameters...), Arguments... arguments) {
  Handle handle = nullptr;
  check(create(&handle, arguments...), doing);
  return {handle, {context, destroy}};
}

}  // namespace treadle::cuda
