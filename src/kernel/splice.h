#pragma once

#include "kernel/builder.h"

/// Makes one GPU launch of several. They must have the same threads and index type, and
/// equal tags mean the same buffer.
namespace treadle::kernel {

/// The workgroups of `first`, and then those of `second`, which must not depend on them. If both
/// have parts, they must have equally many.
Launch side_by_side(Launch first, Launch second);

/// Each workgroup of `main` does the only one of `prologue` first.
Launch after(Launch prologue, Launch main);

/// Gives each workgroup its own copy of the buffer `tag`, in its memory, instead of an argument.
void make_private(Launch& launch, int tag, std::int64_t bytes);

}  // namespace treadle::kernel
