#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace treadle {

struct LibraryCall;

/// What the compiler knows about a device. It is plain data, so code can be generated for a device
/// that is not there.
struct Target {
  enum class Language : std::uint8_t { llvm, cuda, wgsl, spirv };
  /// The matrix instructions for f16 and bf16: none, per subgroup, or per four subgroups.
  enum class Matrix : std::uint8_t { none, subgroup, quad };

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
  Matrix matrix = Matrix::none;
  /// Whether a vendor library is installed that does `call`. Asking loads it. Null if the device
  /// has none.
  bool (*has_library)(const LibraryCall& call) = nullptr;

  /// The limits of a launch. They are those of every CUDA device, and a CPU keeps to them so that
  /// what runs there runs anywhere.
  int max_threads = 1024;
  std::array<int, 3> max_threads_by_axis{1024, 1024, 64};
  std::array<std::int64_t, 3> max_workgroups{2'147'483'647, 65'535, 65'535};

  bool is_gpu() const { return subgroup > 1; }
};

}  // namespace treadle
