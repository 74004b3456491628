#pragma once

#include <bit>

#include "cuda/libraries.h"

/// What the bindings of cuBLASLt and cuDNN share. They declare the little of each stable interface
/// that they use, since the headers come only with libraries far larger than all that the build
/// needs.
namespace treadle::cuda {

using Status = int;
using Handle = void*;
template <class... Parameters>
using Entry = Status (*)(Parameters...);

/// A handle or a descriptor.
using Object = std::unique_ptr<void, Entry<Handle>>;

/// The workspace must be aligned more strictly than the arena aligns it.
inline constexpr std::int64_t kWorkspaceAlignment = 256;
inline constexpr std::int64_t kUsableBytes = LibraryCall::kWorkspaceBytes - kWorkspaceAlignment;
inline void* workspace_at(std::int64_t address) {
  return std::bit_cast<void*>((address + kWorkspaceAlignment - 1) & -kWorkspaceAlignment);
}

class Vendor : protected Library {
 public:
  void check(Status status) const {
    if (status == 0) return;
    fail(status == exhausted_ ? ErrorKind::memory : ErrorKind::device, name_,
         " failed: ", explain_(status),
         ". With libraries turned off, generated kernels do its work");
  }

  template <class Create, class... Arguments>
  Object create(Create function, Entry<Handle> destroy, Arguments... arguments) const {
    Handle handle = nullptr;
    check(function(&handle, arguments...));
    return {handle, destroy};
  }

 protected:
  /// `explain` names the function that spells a status, and `exhausted` is that for no memory.
  Vendor(const char* name, const char* file, const char* explain, Status exhausted)
      : Library(file, "install it, or turn libraries off"),
        name_(name),
        explain_(reinterpret_cast<const char* (*)(Status)>(find(explain))),
        exhausted_(exhausted) {}

 private:
  const char* name_;
  const char* (*explain_)(Status);
  Status exhausted_;
};

/// These throw if their library is missing.
void open_blas();
void open_dnn();

std::unique_ptr<PreparedCall> prepare_product(const LibraryCall& call,
                                              std::span<const std::int64_t> sizes);
std::unique_ptr<PreparedCall> prepare_convolution(const LibraryCall::Convolution& convolution,
                                                  std::span<const std::int64_t> sizes);

}  // namespace treadle::cuda
