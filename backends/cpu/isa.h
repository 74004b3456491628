#pragma once

#include <string>
#include <string_view>

#include "device/target.h"

namespace treadle::cpu {

/// The best level of instructions that this processor has, within what TREADLE_CPU_ISA allows. Its
/// `architecture` names the level, and its cores and cache are only typical ones.
Target host_isa();

/// The compiler, its options and the processor that `compile_for_host` tunes for.
std::string host_compiler();
/// Unless `target` is a lesser level, the code may use all that this very processor has.
std::string compile_for_host(const std::string& source, const Target& target);

}  // namespace treadle::cpu
