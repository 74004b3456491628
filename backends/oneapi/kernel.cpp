#include "oneapi/kernel.h"

#include <algorithm>

#include "codegen/llvm_abi.h"

namespace treadle::oneapi {
namespace {

using ze::api;
using ze::check;

constexpr std::string_view kBuilding = "building a kernel";
constexpr std::string_view kLoading = "loading a kernel";
constexpr std::string_view kLaunching = "launching a kernel";

ze::Owned<ze::Module> make_module(const Queue& queue, std::uint32_t format, std::string_view code) {
  const std::string flags = format == ze::kSpirv ? queue.gpu().build_flags() : "";
  const std::string aligned(code);
  const ze::ModuleDesc description{.format = format,
                                   .inputSize = aligned.size(),
                                   .pInputModule = aligned.data(),
                                   .pBuildFlags = flags.c_str()};
  ze::Module* module = nullptr;
  ze::BuildLog* log = nullptr;
  // A loader that wraps handles leaves out the log of a failed build, and then crashes on it.
  const bool has_log = !api().wraps(queue.gpu().device);
  const ze::Result result = api().zeModuleCreate(queue.context(), queue.gpu().device, &description,
                                                 &module, has_log ? &log : nullptr);
  const ze::Owned<ze::BuildLog> owned_log(log, api().zeModuleBuildLogDestroy);
  if (result != ze::kSuccess) {
    std::vector<char> text;
    if (log != nullptr)
      text = ze::list<char, std::size_t>(kBuilding, api().zeModuleBuildLogGetString, log);
    text.push_back('\0');
    check(result, format == ze::kSpirv ? kBuilding : kLoading,
          has_log ? text.data() : "To see its log, name only this driver in ZE_ENABLE_ALT_DRIVERS");
  }
  return {module, api().zeModuleDestroy};
}

/// Which of the two entry points the module has.
bool has_recorded_entry(ze::Module* module) {
  const auto names = ze::list<const char*>(kLoading, api().zeModuleGetKernelNames, module);
  for (const std::string_view name : names) {
    if (name == kEntryPoint || name == kRecordedEntryPoint) return name == kRecordedEntryPoint;
  }
  fail(ErrorKind::device, "a module has no kernel of Treadle's, only ", names);
}

ze::Owned<ze::Kernel> make_kernel(ze::Module* module, const char* name) {
  const ze::KernelDesc description{.pKernelName = name};
  return ze::make(kLoading, api().zeKernelDestroy, api().zeKernelCreate, module, &description);
}

}  // namespace

std::string build(const Queue& queue, std::string_view spirv) {
  const auto module = make_module(queue, ze::kSpirv, spirv);
  const auto bytes =
      ze::list<std::uint8_t, std::size_t>(kBuilding, api().zeModuleGetNativeBinary, module.get());
  return {bytes.begin(), bytes.end()};
}

Kernel::Kernel(std::shared_ptr<Queue> queue, std::string_view native)
    : queue_(std::move(queue)),
      module_(make_module(*queue_, ze::kNative, native)),
      takes_block_(has_recorded_entry(module_.get())),
      handle_(make_kernel(module_.get(), takes_block_ ? kRecordedEntryPoint : kEntryPoint)),
      parameters_(ze::query(api().zeKernelGetProperties, handle_.get()).numKernelArgs) {
  if (!takes_block_) return;
  // The driver cannot see which allocations the block names, and must keep all of them resident.
  constexpr std::uint32_t kAnyMemory =
      ze::kIndirectHost | ze::kIndirectDevice | ze::kIndirectShared;
  check(api().zeKernelSetIndirectAccess(handle_.get(), kAnyMemory), kLoading);
}

void Kernel::append(ze::CommandList* list, const Dispatch& dispatch) const {
  const auto [x, y, z] = dispatch.workgroups;
  if (std::max({x, y, z}) > UINT32_MAX) {
    fail(ErrorKind::unsupported, dispatch.workgroups,
         " workgroups are more than Level Zero can launch");
  }
  const ze::GroupCount groups{static_cast<std::uint32_t>(x), static_cast<std::uint32_t>(y),
                              static_cast<std::uint32_t>(z)};
  ze::Kernel* kernel = handle_.get();
  const std::scoped_lock lock(mutex_);
  std::uint32_t number = 0;
  for (const std::int64_t& argument : dispatch.arguments) {
    check(api().zeKernelSetArgumentValue(kernel, number++, sizeof argument, &argument), kLaunching);
  }
  if (number < parameters_) {
    // An empty array of dynamic length still has a parameter, whose size may not be 0.
    const std::size_t bytes = std::max<std::int64_t>(dispatch.workgroup_bytes, 16);
    check(api().zeKernelSetArgumentValue(kernel, number, bytes, nullptr), kLaunching);
  }
  check(api().zeKernelSetGroupSize(kernel, dispatch.threads[0], dispatch.threads[1],
                                   dispatch.threads[2]),
        kLaunching);
  check(api().zeCommandListAppendLaunchKernel(list, kernel, &groups, nullptr, 0, nullptr),
        kLaunching);
}

}  // namespace treadle::oneapi
