#pragma once

#include <optional>

#include "codegen/llvm_writer.h"
#include "device/target.h"

/// `Op::word_dot`, given its operands and its `immediate`.
namespace treadle::llvm_ir {

/// Term by term, for any processor.
Operand plain_byte_dot(Writer& out, std::span<const Operand> in, std::int64_t signs);

/// With x86's instructions, if the target has ones that serve.
std::optional<Operand> x86_byte_dot(Writer& out, std::span<const Operand> in, std::int64_t signs,
                                    const Target& target);

}  // namespace treadle::llvm_ir
