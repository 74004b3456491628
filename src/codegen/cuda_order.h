#pragma once

#include "kernel/ir.h"

namespace treadle::cuda {

/// A kernel's body, split where it must wait for the kernel before it.
///
/// A kernel starts while its predecessor still runs. So no pointer may be declared free of aliases:
/// the compiler would take that as leave to read through it before the wait. That in turn stops it
/// from moving a load above a store, and these functions do it instead.
struct Phases {
  kernel::Block early;  ///< It touches only weights and the workgroup's memory.
  kernel::Block late;
};

/// Starts the loads of `body` itself as early as they may, while registers last.
Phases split_phases(const kernel::Kernel& kernel, const kernel::Block& body);

/// The body of a loop with its loads first, if it only computes and stores, as an epilogue does.
kernel::Block loads_first(const kernel::Kernel& kernel, const kernel::Block& body);

/// Whether `block` is only a choice between two kernels that share a launch. Each has its phases.
bool is_choice(const kernel::Kernel& kernel, const kernel::Block& block);

/// `block` with its stores to buffers put off a little, so that the loads between them overlap.
kernel::Block delay_stores(const kernel::Kernel& kernel, const kernel::Block& block);

}  // namespace treadle::cuda
