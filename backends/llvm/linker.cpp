#include "linker.h"

#include <gnu/lib-names.h>

#include <array>
#include <bit>
#include <future>
#include <utility>

#include "base/scalar.h"
#include "compiler.h"
#include "float_mode.h"
#include "handles.h"

namespace treadle::llvm_library {
namespace {

float widen_half(_Float16 half) {
  return static_cast<float>(Scalar{DType::f16, std::bit_cast<std::uint16_t>(half)}.to_double());
}

template <class Float>
_Float16 narrow_to_half(Float value) {
  return std::bit_cast<_Float16>(static_cast<std::uint16_t>(Scalar::of(DType::f16, value).bits));
}

std::uint64_t start_flushing() {
  const std::uint64_t mode = cpu::float_mode();
  cpu::set_float_mode(mode | cpu::kFlushToZero);
  return mode;
}

/// Supplies what kernels call, and what LLVM does on processors that cannot convert f16.
void define_helpers(LLVMOrcLLJITRef jit, LLVMOrcJITDylibRef library) {
  const auto symbol = [&](const char* name, auto* function) {
    return LLVMOrcCSymbolMapPair{LLVMOrcLLJITMangleAndIntern(jit, name),
                                 {std::bit_cast<LLVMOrcExecutorAddress>(function), {}}};
  };
  std::array symbols{
      symbol(kStartFlushing, start_flushing), symbol(kStopFlushing, cpu::set_float_mode),
      symbol("__extendhfsf2", widen_half), symbol("__truncsfhf2", narrow_to_half<float>),
      symbol("__truncdfhf2", narrow_to_half<double>)};
  check(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(symbols.data(), symbols.size())),
        "define the kernels' helpers");
}

struct Lookup {
  LLVMErrorRef error;
  LLVMOrcExecutorAddress address;
};

Lookup find_entry_point(LLVMOrcLLJITRef jit, LLVMOrcJITDylibRef library) {
  LLVMOrcCJITDylibSearchOrderElement order{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
  const auto name =
      own(LLVMOrcLLJITMangleAndIntern(jit, kEntryPoint), LLVMOrcReleaseSymbolStringPoolEntry);
  LLVMOrcCLookupSetElement wanted{name.get(), LLVMOrcSymbolLookupFlagsRequiredSymbol};
  std::promise<Lookup> found;
  LLVMOrcExecutionSessionLookup(
      LLVMOrcLLJITGetExecutionSession(jit), LLVMOrcLookupKindStatic, &order, 1, &wanted, 1,
      [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs symbols, std::size_t count, void* promise) {
        static_cast<std::promise<Lookup>*>(promise)->set_value(
            {error, count == 0 ? 0 : symbols->Sym.Address});
      },
      &found);
  return found.get_future().get();
}

}  // namespace

Linker::Linker() {
  initialize();
  check(LLVMOrcCreateLLJIT(&jit_, nullptr), "start its linker");
  LLVMOrcExecutionSessionSetErrorReporter(
      LLVMOrcLLJITGetExecutionSession(jit_),
      [](void* reported, LLVMErrorRef error) {
        *static_cast<std::string*>(reported) += take(error);
      },
      &reported_);
}

Linker::~Linker() { LLVMConsumeError(LLVMOrcDisposeLLJIT(jit_)); }

LLVMOrcJITDylibRef Linker::empty_library() {
  if (!spare_.empty()) {
    LLVMOrcJITDylibRef library = spare_.back();
    spare_.pop_back();
    return library;
  }
  spare_.reserve(++libraries_);  // So that `recycle` cannot fail.
  // By name, since the host program need not have the maths library among its global symbols.
  LLVMOrcDefinitionGeneratorRef maths = nullptr;
  check(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&maths, LIBM_SO, '\0', nullptr, nullptr),
        "open " LIBM_SO);
  LLVMOrcJITDylibRef library = LLVMOrcExecutionSessionCreateBareJITDylib(
      LLVMOrcLLJITGetExecutionSession(jit_), cat("kernel", libraries_).c_str());
  LLVMOrcJITDylibAddGenerator(library, maths);
  return library;
}

void Linker::recycle(LLVMOrcJITDylibRef library) {
  LLVMConsumeError(LLVMOrcJITDylibClear(library));
  spare_.push_back(library);
}

CpuKernel Linker::link(LLVMOrcJITDylibRef library, std::string_view object) {
  define_helpers(jit_, library);
  check(LLVMOrcLLJITAddObjectFile(
            jit_, library,
            LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel")),
        "read a kernel's object file");
  const Lookup entry = find_entry_point(jit_, library);
  const std::string cause = std::exchange(reported_, "");
  check(entry.error, cause.empty() ? "link a kernel" : cat("link a kernel (", cause, ')'));
  return std::bit_cast<CpuKernel>(entry.address);
}

LinkedKernel::LinkedKernel(std::shared_ptr<Linker> linker, std::string_view object)
    : linker_(std::move(linker)) {
  const std::scoped_lock lock(linker_->mutex_);
  library_ = linker_->empty_library();
  try {
    entry_ = linker_->link(library_, object);
  } catch (...) {
    linker_->recycle(library_);
    throw;
  }
}

LinkedKernel::~LinkedKernel() {
  const std::scoped_lock lock(linker_->mutex_);
  linker_->recycle(library_);
}

}  // namespace treadle::llvm_library
