#include "kernel/ir.h"

namespace treadle::kernel {

bool has_effect(Op op) {
  switch (op) {
    case Op::store:
    case Op::prefetch:
    case Op::write:
    case Op::loop:
    case Op::branch:
    case Op::barrier: return true;
    default: return false;
  }
}

}  // namespace treadle::kernel
