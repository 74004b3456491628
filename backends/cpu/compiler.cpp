#include "compiler.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/ErrorHandling.h>

#include <array>
#include <mutex>

#include "llvm_handles.h"

namespace treadle::cpu {
namespace {

/// Kernels arrive vectorised, blocked and free of common subexpressions, so few passes pay for
/// their time. Only loops that ask for it are unrolled.
constexpr const char* kPasses =
    "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
    "loop-unroll<O2>,simplifycfg)";

/// Otherwise an epilogue's constants are kept in registers across the product's inner loop, which
/// then spills its sums. This copy of LLVM is private, so the option reaches nobody else.
constexpr const char* kOption = "-disable-machine-licm";

auto make_machine(const Processor& processor) {
  const std::string triple = take(LLVMGetDefaultTargetTriple());
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(triple.c_str(), &target, &message) != 0) bug(take(message));
  return own(LLVMCreateTargetMachine(target, triple.c_str(), processor.name.c_str(),
                                     processor.features.c_str(), LLVMCodeGenLevelDefault,
                                     LLVMRelocPIC, LLVMCodeModelSmall),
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

}  // namespace

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Unwinding leaks what LLVM's frames hold, which is better than ending the host program.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) { bug(reason); });
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) {
      fail(ErrorKind::memory, "there is too little memory to compile a kernel");
    });
    const std::array options{"treadle", kOption};
    LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
    if (LLVMInitializeNativeTarget() != 0 || LLVMInitializeNativeAsmPrinter() != 0) {
      fail(ErrorKind::device, "this build of LLVM cannot generate code for this processor");
    }
  });
}

std::string compiler_identity() { return cat("LLVM " LLVM_VERSION_STRING " ", kPasses, kOption); }

std::string compile_object(const std::string& source, const Processor& processor) {
  std::string errors;
  const auto context = own(LLVMContextCreate(), LLVMContextDispose);
  LLVMContextSetDiagnosticHandler(context.get(), collect_error, &errors);
  const auto machine = make_machine(processor);
  const auto module = parse(source, context.get());
  const auto layout = own(LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData);
  LLVMSetTarget(module.get(), take(LLVMGetTargetMachineTriple(machine.get())).c_str());
  LLVMSetModuleDataLayout(module.get(), layout.get());

  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check(LLVMRunPasses(module.get(), kPasses, machine.get(), options.get()), "optimise a kernel");

  LLVMMemoryBufferRef emitted = nullptr;
  char* message = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module.get(), LLVMObjectFile, &message,
                                          &emitted) != 0) {
    errors += take(message);
  }
  const auto object = own(emitted, LLVMDisposeMemoryBuffer);
  ensure(errors.empty(), errors);
  return {LLVMGetBufferStart(emitted), LLVMGetBufferSize(emitted)};
}

}  // namespace treadle::cpu
