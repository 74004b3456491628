#pragma once

#include "compiler/emit.h"

namespace treadle {

/// A box in the space of a group. It has the whole of every axis that is summed or mixed, and of a
/// product's batch and columns.
struct Portion {
  Index origin;
  Shape extent;
};

/// The number by which `symbol`, alone, is multiplied in `dim`.
inline std::int64_t coefficient(const Dim& dim, const Dim& symbol) {
  for (const Dim::Term& term : dim.terms()) {
    if (term.factors.size() == 1 && Dim::of(term.factors[0]) == symbol) return term.coefficient;
  }
  return 0;
}

/// These write a CPU's kernel for only a portion of a group's work.
EmittedKernel emit_product(const Emission& emission, int number, DType index_type,
                           const Portion* portion);
EmittedKernel emit_sweep(const Emission& emission, int number, const Portion& portion);

}  // namespace treadle
