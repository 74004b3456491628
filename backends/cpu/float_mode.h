#pragma once

#include <cstdint>

/// A thread's floating-point mode: how it rounds, what traps, and what becomes of subnormals.
namespace treadle::cpu {

inline constexpr std::uint64_t kStandardMode = 0x1F80;
inline constexpr std::uint64_t kFlushToZero = 0x8000;
/// The same register also records the exceptions so far.
inline constexpr std::uint64_t kModeBits = 0xFFC0;

inline std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(std::uint64_t mode) {
  __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode));
}

/// Gives this thread IEEE 754's default mode while it lives. Callers such as audio hosts set
/// others.
class StandardMode {
 public:
  StandardMode() {
    if (differs()) set_float_mode(kStandardMode);
  }
  StandardMode(const StandardMode&) = delete;
  StandardMode& operator=(const StandardMode&) = delete;
  ~StandardMode() {
    if (differs()) set_float_mode(callers_);
  }

 private:
  bool differs() const { return (callers_ & kModeBits) != kStandardMode; }

  std::uint64_t callers_ = float_mode();
};

}  // namespace treadle::cpu
