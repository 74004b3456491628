#include "program.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/text.h"

namespace treadle::test {
namespace {

/// Those of Level Zero's SPIR-V guide, but for images, and the one that sets a subgroup's size.
constexpr auto kCapabilities =
    std::to_array<std::uint32_t>({4, 5, 6, 7, 8, 9, 10, 11, 12, 18, 22, 38, 39, 58, 5568});

void check(cl_int status, std::string_view doing) {
  if (status != CL_SUCCESS) require(false, cat("PoCL failed with ", status, " while ", doing));
}

struct Pocl {
  cl_device_id device = nullptr;
  cl_context context;
  cl_command_queue queue;

  Pocl() {
    // PoCL makes its LLVM's symbols global, so lavapipe must have bound to its own before.
    if (const char* lavapipe = std::getenv("TREADLE_TEST_LAVAPIPE")) dlopen(lavapipe, RTLD_NOW);
    cl_platform_id platform = nullptr;
    check(clGetPlatformIDs(1, &platform, nullptr), "starting. OCL_ICD_VENDORS must name it");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, nullptr), "starting");
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = clCreateCommandQueueWithProperties(context, device, nullptr, nullptr);
  }
};

const Pocl& pocl() {
  static const Pocl instance;
  return instance;
}

cl_kernel build(const std::string& spirv, const std::string& name) {
  cl_int status = CL_SUCCESS;
  cl_program program = clCreateProgramWithIL(pocl().context, spirv.data(), spirv.size(), &status);
  check(status, "reading a module");
  status = clBuildProgram(program, 0, nullptr, "", nullptr, nullptr);
  std::string log(1 << 16, '\0');
  clGetProgramBuildInfo(program, pocl().device, CL_PROGRAM_BUILD_LOG, log.size(), log.data(),
                        nullptr);
  check(status, cat("building a module: ", log.c_str()));
  cl_kernel kernel = clCreateKernel(program, name.c_str(), &status);
  check(status, "finding the kernel");
  clReleaseProgram(program);
  return kernel;
}

/// What a shell command printed, if it failed.
std::string complaint_of(const std::string& command) {
  std::string output;
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");  // NOLINT(*-command-processor)
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  return pclose(pipe) == 0 ? "" : cat(command, " failed:\n", output);
}

}  // namespace

void require(bool condition, std::string_view rule) {
  if (condition) return;
  std::fputs(cat("Level Zero test driver: ", rule, '\n').c_str(), stderr);
  std::abort();
}

Program::Program(std::string code) : spirv(std::move(code)) {
  enum : std::uint8_t {
    entry_point = 15,
    mode = 16,
    capability = 17,
    pointer_type = 32,
    function = 54,
    parameter = 55,
    to_pointer = 120
  };
  constexpr std::size_t kHeaderWords = 5;
  constexpr std::uint32_t kWorkgroupClass = 4, kFloat64 = 10, kLocalSize = 17;
  std::vector<std::uint32_t> words(spirv.size() / 4);
  std::memcpy(words.data(), spirv.data(), 4 * words.size());
  std::map<std::uint32_t, Parameter> pointers;
  int functions = 0;
  for (std::size_t i = kHeaderWords; i < words.size(); i += words[i] >> 16U) {
    const std::uint32_t* in = &words[i];
    switch (in[0] & 0xFFFFU) {
      case entry_point: name = reinterpret_cast<const char*>(in + 3); break;
      case mode: threads = in[2] == kLocalSize ? in[3] : threads; break;
      case capability:
        require(std::ranges::count(kCapabilities, in[1]) > 0,
                cat("Level Zero lacks capability ", in[1]));
        uses_f64 = uses_f64 || in[1] == kFloat64;
        break;
      case pointer_type:
        pointers[in[1]] = in[2] == kWorkgroupClass ? Parameter::local : Parameter::global;
        break;
      case function: ++functions; break;
      case parameter: parameters.push_back(pointers[in[1]]); break;
      case to_pointer: makes_pointers = true; break;
      default: break;
    }
  }
  require(functions == 1, "a module must call no function that the driver would have to link");
}

Program::~Program() {
  if (kernel_ != nullptr) clReleaseKernel(kernel_);
}

std::string Program::objections(const std::string& build_flags) const {
  std::string folder = std::filesystem::temp_directory_path() / "treadle-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "there is no temporary folder");
  std::ofstream(folder + "/kernel.spv", std::ios::binary) << spirv;
  std::string command = cat("cd '", folder, "' && '" SPIRV_VAL "' --target-env spv1.2 kernel.spv");
  std::string found = complaint_of(command);
  const char* variable = std::getenv("TREADLE_TEST_OCLOC");
  const std::size_t one_in = variable != nullptr ? std::stoul(variable) : 0;
  if (found.empty() && one_in > 0 && std::hash<std::string>()(spirv) % one_in == 0) {
    found = complaint_of(cat("cd '", folder,
                             "' && ocloc compile -spirv_input -file kernel.spv -device ",
                             uses_f64 ? "pvc" : "dg2-g10,pvc", " -options '", build_flags, '\''));
  }
  if (found.empty()) std::filesystem::remove_all(folder);
  return found;
}

void Program::run(std::span<const std::uint64_t> arguments, std::array<std::size_t, 3> groups) {
  if (kernel_ == nullptr) kernel_ = build(spirv, name);
  for (cl_uint i = 0; i < arguments.size(); ++i) {
    const std::uint64_t value = arguments[i];
    check(parameters[i] == Parameter::global
              ? clSetKernelArgSVMPointer(kernel_, i, std::bit_cast<void*>(value))
          : parameters[i] == Parameter::local ? clSetKernelArg(kernel_, i, value, nullptr)
                                              : clSetKernelArg(kernel_, i, sizeof value, &value),
          "setting an argument");
  }
  const std::array<std::size_t, 3> local{threads, 1, 1};
  groups[0] *= threads;
  check(clEnqueueNDRangeKernel(pocl().queue, kernel_, 3, nullptr, groups.data(), local.data(), 0,
                               nullptr, nullptr),
        "launching a kernel");
  check(clFinish(pocl().queue), "running a kernel");
}

}  // namespace treadle::test
