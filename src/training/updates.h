#pragma once

#include "numpy/support.h"
#include "treadle/optim.h"

/// What the files of optimizers share.
namespace treadle::optim {

/// The type in which arithmetic on `x` is done. In f16, Adam's epsilon would be 0.
inline ElementType wide_type(const Array& x) { return numpy::widened(numpy::kind_of(x)).dtype; }
inline Array widened(const Array& x) { return numpy::astype(x, wide_type(x)); }

inline Array zero_count() { return numpy::zeros({}, DType::i32); }
/// One more, but never past the largest.
Array counted(const Array& count);
Array value_at(const Rate& rate, const Array& count);

/// Throws unless a state has just so many arrays and inner states.
void check_state(std::string_view name, const State& state, std::size_t arrays, std::size_t inner);

}  // namespace treadle::optim
