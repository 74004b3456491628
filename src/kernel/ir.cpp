#include "kernel/ir.h"

namespace treadle::kernel {

bool has_effect(Op op) {
  switch (op) {
    case Op::store:
    case Op::prefetch:
    case Op::write:
    case Op::loop:
    case Op::branch:
    case Op::barrier:
    case Op::copy:
    case Op::commit_copies:
    case Op::await_copies:
    case Op::subgroup_product:
    case Op::quad_product:
    case Op::publish:
    case Op::begin_products:
    case Op::commit_products:
    case Op::await_products:
    case Op::parts_barrier: return true;
    default: return false;
  }
}

}  // namespace treadle::kernel
