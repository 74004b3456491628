// A Rust panic cannot be caught: it aborts the process if it unwinds into C, and also if C++ drops
// it. But before anything is unwound, the unwinder asks the personality routine of each frame
// whether it has a handler. Ours answers by leaving.

#include "webgpu/panic.h"

#include <unwind.h>

#include <csetjmp>

namespace treadle::webgpu {
namespace {

thread_local std::jmp_buf way_out;

[[gnu::used]] _Unwind_Reason_Code leave(int, _Unwind_Action, _Unwind_Exception_Class,
                                        _Unwind_Exception*,
                                        _Unwind_Context*) asm("treadle_leave_panic");
_Unwind_Reason_Code leave(int /*version*/, _Unwind_Action actions, _Unwind_Exception_Class /*kind*/,
                          _Unwind_Exception* /*panic*/, _Unwind_Context* /*frame*/) {
  // The cancellation of a thread has no such phase, and passes.
  if ((actions & _UA_SEARCH_PHASE) != 0) std::longjmp(way_out, 1);
  return _URC_CONTINUE_UNWIND;
}

}  // namespace

bool survives(void (*call)(const void*), const void* context) {
  asm(".cfi_personality 0x1b, treadle_leave_panic");  // A signed offset of four bytes.
  if (setjmp(way_out) != 0) return false;
  call(context);
  return true;
}

}  // namespace treadle::webgpu
