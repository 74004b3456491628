#include "isa.h"

#include <cpuid.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "base/error.h"
#include "device/cross_compiler.h"
#include "llvm/compiler.h"
#include "treadle/export.h"

namespace treadle::cpu {
namespace {

using llvm_library::Processor;
using enum Target::ByteDot;

/// A level of vector instructions.
struct Isa {
  std::string_view name;
  bool (*is_here)();
  /// In LLVM's words, a processor that has the level and no more.
  const char* processor;
  const char* features;
  int vector_bytes;
  Target::ByteDot byte_dot;
  bool bf16_dot = false;
};

#define TREADLE_HAS(level, feature) \
  [] { return __builtin_cpu_supports(level) != 0 && __builtin_cpu_supports(feature) != 0; }

/// Best first.
constexpr std::array kIsas{
    Isa{"avx512-bf16",
        [] {
          return TREADLE_HAS("x86-64-v4", "avx512vnni")() &&
                 __builtin_cpu_supports("avx512bf16") != 0;
        },
        "x86-64-v4", "+avx512vnni,+avx512bf16", 64, mixed, true},
    Isa{"avx512-vnni", TREADLE_HAS("x86-64-v4", "avx512vnni"), "x86-64-v4", "+avx512vnni", 64,
        mixed},
    Isa{"avx512", TREADLE_HAS("x86-64-v4", "avx512vl"), "x86-64-v4", "", 64, pairs},
    Isa{"avx2-vnni", TREADLE_HAS("x86-64-v3", "avxvnni"), "x86-64-v3", "+avxvnni", 32, mixed},
    Isa{"avx2", TREADLE_HAS("x86-64-v3", "avx2"), "x86-64-v3", "", 32, pairs},
    Isa{"sse4", TREADLE_HAS("x86-64-v2", "sse4.2"), "x86-64-v2", "", 16, pairs},
    Isa{"sse2", [] { return true; }, "x86-64", "", 16, pairs},
};

const Isa& isa_of(const Target& target) {
  return *std::ranges::find(kIsas, target.architecture, &Isa::name);
}

/// The first from `cap` on that this processor has.
const Isa& best_isa(const Isa* cap = kIsas.begin()) {
  return *std::find_if(cap, kIsas.end(), [](const Isa& isa) { return isa.is_here(); });
}

Target describe(const Isa& isa) {
  const bool wide = isa.vector_bytes == 64;
  return {.architecture = std::string(isa.name),
          .vector_bytes = isa.vector_bytes,
          .vector_registers = wide ? 32 : 16,
          .workgroup_bytes = wide ? 1 << 20 : 512 << 10,
          .byte_dot = isa.byte_dot,
          .bf16_dot = isa.bf16_dot};
}

/// Zen 4 and later have two adders beside their two multipliers. Intel's cores share the ports.
Target describe_here(const Isa& isa) {
  Target target = describe(isa);
  target.separate_adders = isa.vector_bytes == 64 && __builtin_cpu_is("amd") != 0;
  return target;
}

Processor plain_processor(const Target& target) {
  return {isa_of(target).processor, isa_of(target).features};
}

Processor host_processor(const Target& target) {
  const bool is_capped = target.architecture != best_isa().name;
  return is_capped ? plain_processor(target) : llvm_library::compiler().this_processor();
}

std::vector<Hardware> hardware() {
  std::vector<Hardware> list;
  for (const Isa& isa : kIsas | std::views::reverse) {
    list.push_back({std::string(isa.name), describe(isa), isa.vector_bytes > 16});
  }
  return list;
}

bool runs(const Target& built, const Target& present) {
  // With AVX-512, the instructions for bytes have another encoding and another feature flag.
  const bool same_width = built.vector_bytes == present.vector_bytes;
  return &isa_of(built) >= &isa_of(present) && (same_width || built.byte_dot != mixed);
}

std::string cross_compile(const std::string& source, const Target& built) {
  return llvm_library::compiler().compile_object(source, plain_processor(built));
}

}  // namespace

Target host_isa() {
  const char* cap = std::getenv("TREADLE_CPU_ISA");  // NOLINT(concurrency-mt-unsafe): none is set.
  if (cap == nullptr || *cap == '\0') return describe_here(best_isa());
  const Isa* named = std::ranges::find(kIsas, cap, &Isa::name);
  if (named == kIsas.end()) {
    fail(ErrorKind::argument, "TREADLE_CPU_ISA is \"", cap, "\", but must be one of ",
         join(kIsas | std::views::transform(&Isa::name), ", "));
  }
  return describe_here(best_isa(named));
}

std::string host_compiler() {
  // The words from which LLVM tells the model and its features. Others differ from core to core.
  static const std::string identity = [] {
    const auto ask = [](unsigned leaf, unsigned part = 0) {
      std::array<unsigned, 4> words{};
      __get_cpuid_count(leaf, part, words.data(), &words[1], &words[2], &words[3]);
      return words;
    };
    const std::array basic = ask(1);
    return cat(TREADLE_LLVM_IDENTITY, best_isa().name, ask(0),
               std::array{basic[0], basic[2], basic[3]}, ask(7), ask(7, 1), ask(0x80000001)[2]);
  }();
  return identity;
}

std::string compile_for_host(const std::string& source, const Target& target) {
  return llvm_library::compiler().compile_object(source, host_processor(target));
}

}  // namespace treadle::cpu

extern "C" TREADLE_API const treadle::CrossCompiler* treadle_cross_compiler() {
  using namespace treadle::cpu;
  static constexpr treadle::CrossCompiler kCompiler{hardware, runs, cross_compile, "o"};
  return &kCompiler;
}
