#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace treadle {

class Choices;
struct LibraryCall;

/// What the compiler knows about a device. It is plain data, so code can be generated for a device
/// that is not there.
struct Target {
  enum class Language : std::uint8_t { llvm, cuda, wgsl, spirv };
  /// The matrix instructions for f16 and bf16: none, per subgroup, or per four subgroups.
  enum class Matrix : std::uint8_t { none, subgroup, quad };
  /// What one instruction can do of `Op::word_dot`: nothing, pairs of 16-bit integers, unsigned by
  /// signed bytes, or bytes of any sign.
  enum class ByteDot : std::uint8_t { none, pairs, mixed, any };

  Language language = Language::llvm;
  /// All that decides the machine code besides the source, such as "sm_90a".
  std::string architecture;
  /// CPU threads, or GPU multiprocessors.
  int cores = 1;
  /// Threads that run in lockstep. It is 1 on a CPU, where a workgroup is one thread of vectors.
  int subgroup = 1;
  /// The width of a vector register, or of a GPU thread's widest load.
  int vector_bytes = 16;
  int vector_registers = 16;
  /// The memory that one workgroup can have: shared memory, or a CPU core's own cache.
  std::int64_t workgroup_bytes = 0;
  /// What the workgroups on one core of a GPU have together, if that is more.
  std::int64_t core_bytes = 0;
  Matrix matrix = Matrix::none;
  ByteDot byte_dot = ByteDot::none;
  /// Whether a CPU adds vectors of floats in other units than those that multiply them.
  bool separate_adders = false;
  /// Whether a CPU multiplies pairs of bf16 in one instruction, and rounds to bf16 in another.
  bool bf16_dot = false;
  /// Whether a GPU has `Op::copy`.
  bool async_copies = true;
  /// Whether the printer has the transcendental functions and the remainder of floats.
  bool maths_library = true;
  /// Whether a vendor library is installed that does `call`. Asking loads it. Null if the device
  /// has none.
  bool (*has_library)(const LibraryCall& call) = nullptr;
  /// What measurement has found best here (see `choose`). With null, the cost models decide.
  Choices* choices = nullptr;

  /// The limits of a launch. They are those of every CUDA device, and a CPU keeps to them so that
  /// what runs there runs anywhere.
  int max_threads = 1024;
  std::array<int, 3> max_threads_by_axis{1024, 1024, 64};
  std::array<std::int64_t, 3> max_workgroups{2'147'483'647, 65'535, 65'535};

  /// What a WebGPU device may lack. The printer makes up for all but f64.
  struct Wgsl {
    bool f16 = false;
    bool f64 = false;
    bool int64 = false;
    int shuffle_width = 1;  ///< The hardware shuffles within this many threads.
    int push_bytes = 0;
    /// How often all the loops of a dispatch may repeat together. 0 is no limit.
    int max_iterations = 0;
  } wgsl;

  bool is_gpu() const { return subgroup > 1; }
};

}  // namespace treadle
