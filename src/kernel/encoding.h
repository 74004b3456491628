#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/guards.h"
#include "kernel/program.h"

/// Programs as bytes. The encoding follows the structs field by field, so only a build with the
/// same structs may read it. A decoder throws `ErrorKind::model`, and does not check that what it
/// read makes sense.
namespace treadle {

/// A program whose large parts lie elsewhere, under names that the caller gives them.
struct OutlinedProgram {
  /// Where a kernel lies, and all that it takes to launch it and to plan it.
  struct Kernel {
    std::string name;
    std::string digest;
    int threads = 1;
    std::int64_t workgroup_bytes = 0;
    bool cooperative = false;
    int buffer_count = 0;
    std::vector<kernel::Memory> memories;
  };
  /// The graph's constant with this number, or with -1 what the other members say.
  struct Source {
    int constant = -1;
    DType dtype = DType::f32;
    std::vector<std::int64_t> sizes;
    std::string content;
  };
  struct Weight {
    std::string key;
    std::string recipe;  ///< Empty if it has none.
    std::vector<Source> sources;
  };

  /// It has no kernels or weights, and calls no library or host function.
  Program program;
  std::vector<Kernel> kernels;
  std::vector<Weight> weights;
  std::vector<Guards::Condition> conditions;
};

std::string encode(const kernel::Kernel& kernel);
std::string encode(const OutlinedProgram& program);
std::string encode(const std::map<std::string, std::string>& members);
kernel::Kernel decode_kernel(std::string_view bytes);
OutlinedProgram decode_program(std::string_view bytes);
std::map<std::string, std::string> decode_members(std::string_view bytes);

}  // namespace treadle
