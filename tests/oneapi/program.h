#pragma once

#include <CL/cl.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace treadle::test {

/// Ends the process if Treadle broke a rule. An error code could be ignored, as in a destructor.
void require(bool condition, std::string_view rule);

/// A SPIR-V module with one kernel, which PoCL runs.
class Program {
 public:
  enum class Parameter : std::uint8_t { scalar, global, local };

  explicit Program(std::string code);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// What spirv-val has against it, and for one in TREADLE_TEST_OCLOC modules, ocloc.
  std::string objections(const std::string& build_flags) const;
  /// An argument is the size of a local parameter, or else its value. The first run builds.
  void run(std::span<const std::uint64_t> arguments, std::array<std::size_t, 3> groups);

  const std::string spirv;
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t threads = 0;
  bool uses_f64 = false;
  bool makes_pointers = false;  ///< From integers, so that it may reach any allocation.

 private:
  cl_kernel kernel_ = nullptr;
};

}  // namespace treadle::test
