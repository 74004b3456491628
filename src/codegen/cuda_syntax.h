#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernel/ir.h"

/// How scalars and their functions are spelled in CUDA C. Every result is safe to use as an
/// operand.
namespace treadle::cuda {

/// One expression for each lane of a value, or for each 32-bit word of it.
using Expressions = std::vector<std::string>;

/// The definitions that the spellings below rely on. NVRTC needs no header for them.
std::string_view prelude();
/// What `update` relies on besides.
std::string_view atomics_prelude();

/// The type of a value in registers. f16 and bf16 are held as their bits.
std::string_view type_name(DType dtype);
/// The type of an element in memory.
std::string_view storage_name(DType dtype);

std::string literal(Scalar scalar);
/// `fn` of operands whose type, a select's condition aside, is `dtype`.
std::string call(Fn fn, DType dtype, const Expressions& operands);
std::string convert(const std::string& value, DType from, DType to);
std::string reinterpret(const std::string& value, DType from, DType to);
/// An atomic update. The operands are a pointer, a value and perhaps the expected value.
std::string update(kernel::Atomic atomic, DType dtype, const Expressions& operands);

/// Packs elements into 32-bit words as memory holds them, and back.
Expressions to_words(std::span<const std::string> elements, DType dtype);
Expressions from_words(std::span<const std::string> words, DType dtype);

}  // namespace treadle::cuda
