#include "compiler.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Support/ErrorHandling.h>

#include <array>
#include <map>
#include <mutex>

#include "codegen/llvm_abi.h"
#include "handles.h"
#include "treadle/export.h"

// LLVM 22's SPIR-V target keeps its analysis of a module in a global, and leaves the labels of one
// module there for the next, which then has ids twice: llvm/llvm-project#160613. No installed
// header declares its type.
using SpirvAnalysis = std::array<std::byte, SPIRV_ANALYSIS_BYTES>;
extern SpirvAnalysis spirv_analysis asm("_ZN4llvm19SPIRVModuleAnalysis3MAIE");
void destroy_spirv_analysis(SpirvAnalysis*) asm("_ZN4llvm5SPIRV18ModuleAnalysisInfoD1Ev");

namespace treadle::llvm_library {
namespace {

/// Kernels arrive vectorised, blocked and free of common subexpressions, so few passes pay for
/// their time. Only loops that ask for it are unrolled.
constexpr const char* kCpuPasses =
    "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
    "loop-unroll<O2>,simplifycfg)";

constexpr const char* kHastyPasses = "function(mem2reg,early-cse)";

/// The driver optimises. These only take apart vectors, of which SPIR-V has few lengths, and make
/// no type or intrinsic that it lacks, as `instcombine` would.
constexpr const char* kSpirvPasses = "function(mem2reg,scalarizer,early-cse,adce)";

/// This copy of LLVM is private, so its options reach nobody else.
constexpr std::array kOptions{"treadle",
                              // Otherwise an epilogue's constants are kept in registers across the
                              // product's inner loop, which then spills its sums.
                              "-disable-machine-licm",
                              // Cores that reorder instructions themselves gain nothing from it.
                              "-disable-post-ra",
                              // Selects stand where a branch would be mispredicted.
                              "-x86-cmov-converter=false",
                              // Every Level Zero driver must accept it.
                              "-spirv-ext=+SPV_INTEL_subgroups"};

auto make_machine(const std::string& triple, const Processor& processor,
                  LLVMCodeGenOptLevel level) {
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(triple.c_str(), &target, &message) != 0) bug(take(message));
  return own(
      LLVMCreateTargetMachine(target, triple.c_str(), processor.name.c_str(),
                              processor.features.c_str(), level, LLVMRelocPIC, LLVMCodeModelSmall),
      LLVMDisposeTargetMachine);
}

auto parse(const std::string& source, LLVMContextRef context) {
  const auto text =
      own(LLVMCreateMemoryBufferWithMemoryRange(source.c_str(), source.size(), "kernel", 1),
          LLVMDisposeMemoryBuffer);
  LLVMModuleRef parsed = nullptr;
  char* message = nullptr;
  if (LLVMParseIRInContext2(context, text.get(), &parsed, &message) != 0) bug(take(message));
  auto module = own(parsed, LLVMDisposeModule);
  const bool broken = LLVMVerifyModule(parsed, LLVMReturnStatusAction, &message) != 0;
  ensure(!broken, take(message));
  return module;
}

/// Without a handler, LLVM prints an error and exits.
void collect_error(LLVMDiagnosticInfoRef diagnostic, void* errors) {
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError) return;
  *static_cast<std::string*>(errors) += take(LLVMGetDiagInfoDescription(diagnostic));
}

std::string compile(const std::string& source, LLVMTargetMachineRef machine, const char* passes) {
  std::string errors;
  const auto context = own(LLVMContextCreate(), LLVMContextDispose);
  LLVMContextSetDiagnosticHandler(context.get(), collect_error, &errors);
  const auto module = parse(source, context.get());
  const auto layout = own(LLVMCreateTargetDataLayout(machine), LLVMDisposeTargetData);
  LLVMSetTarget(module.get(), take(LLVMGetTargetMachineTriple(machine)).c_str());
  LLVMSetModuleDataLayout(module.get(), layout.get());

  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check(LLVMRunPasses(module.get(), passes, machine, options.get()), "optimise a kernel");

  LLVMMemoryBufferRef emitted = nullptr;
  char* message = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module.get(), LLVMObjectFile, &message,
                                          &emitted) != 0) {
    errors += take(message);
  }
  const auto object = own(emitted, LLVMDisposeMemoryBuffer);
  ensure(errors.empty(), errors);
  return {LLVMGetBufferStart(emitted), LLVMGetBufferSize(emitted)};
}

/// Registers the targets, once.
void initialize() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Unwinding leaks what LLVM's frames hold, which is better than ending the host program.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) { bug(reason); });
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) {
      fail(ErrorKind::memory, "there is too little memory to compile a kernel");
    });
    LLVMParseCommandLineOptions(kOptions.size(), kOptions.data(), nullptr);
    if (LLVMInitializeNativeTarget() != 0 || LLVMInitializeNativeAsmPrinter() != 0) {
      fail(ErrorKind::device, "this build of LLVM cannot generate code for this processor");
    }
    LLVMInitializeSPIRVTargetInfo();
    LLVMInitializeSPIRVTarget();
    LLVMInitializeSPIRVTargetMC();
    LLVMInitializeSPIRVAsmPrinter();
  });
}

Processor this_processor() {
  // In a virtual machine, each question to the processor is a trap.
  static const auto& host =
      *new Processor{take(LLVMGetHostCPUName()), take(LLVMGetHostCPUFeatures())};
  return host;
}

std::string compile_object(const std::string& source, const Processor& processor) {
  initialize();
  // Describing a processor to LLVM costs a fifth as much as compiling a small kernel.
  thread_local std::map<std::string, decltype(make_machine({}, {}, {}))> machines;
  const bool in_haste = source.starts_with(kHaste);
  const std::string key = cat(in_haste, processor.name, processor.features);
  if (!machines.contains(key)) {
    machines.emplace(key, make_machine(take(LLVMGetDefaultTargetTriple()), processor,
                                       in_haste ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault));
  }
  return compile(source, machines.at(key).get(), in_haste ? kHastyPasses : kCpuPasses);
}

std::string compile_spirv(const std::string& source) {
  initialize();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // When new it owns no memory and points only into itself, so its first bytes construct it again.
  static const SpirvAnalysis kNew = spirv_analysis;
  destroy_spirv_analysis(&spirv_analysis);
  spirv_analysis = kNew;
  const auto machine = make_machine("spirv64v1.2-unknown-unknown", {}, LLVMCodeGenLevelNone);
  return compile(source, machine.get(), kSpirvPasses);
}

}  // namespace
}  // namespace treadle::llvm_library

extern "C" TREADLE_API const treadle::llvm_library::Compiler* treadle_llvm() {
  using namespace treadle::llvm_library;
  static constexpr Compiler kCompiler{this_processor, compile_object, compile_spirv};
  return &kCompiler;
}
