#pragma once

#include <optional>

#include "codegen/llvm_writer.h"
#include "device/target.h"

/// `Op::word_dot`, given its operands and its `immediate`, and the rounding of its terms.
namespace treadle::llvm_ir {

/// Term by term, for any processor.
Operand plain_word_dot(Writer& out, std::span<const Operand> in, std::int64_t signs);

/// With x86's instructions, if the target has ones that serve.
std::optional<Operand> x86_word_dot(Writer& out, std::span<const Operand> in, std::int64_t signs,
                                    const Target& target);

/// The exact cast of a vector of f32, for a target with `bf16_dot`.
Operand x86_round_to_bf16(Writer& out, const Operand& single);

}  // namespace treadle::llvm_ir
