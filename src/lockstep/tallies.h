#pragma once

#include <map>

#include "kernel/thread_builder.h"

namespace treadle::lockstep {

/// Applies an atomic update to memory that no other core uses, and gives the old value.
kernel::Value update_unshared(kernel::ThreadBuilder& out, kernel::Atomic kind,
                              kernel::MemoryRef memory, kernel::Value offset, kernel::Value value,
                              kernel::Value expected);

/// What an update of this kind, other than an exchange, can combine with and change no bit.
kernel::Value neutral(kernel::Builder& out, kernel::Atomic kind, DType dtype);

/// Buffers that a kernel only updates, in one way and without looking at the results, as it does a
/// histogram or a total. Nothing can tell when such updates arrive. So a core gathers those of the
/// first elements in its own memory, and takes their locks once for a whole batch of workgroups.
class Tallies {
 public:
  Tallies(const kernel::Kernel& kernel, kernel::ThreadBuilder& out);

  /// These go before and after a workgroup's code.
  void open() const;
  void close() const;

  bool has(kernel::MemoryRef buffer) const { return tallies_.contains(buffer.id); }
  void update(kernel::MemoryRef buffer, kernel::Value offset, kernel::Value value) const;

 private:
  struct Tally {
    kernel::Atomic kind;
    kernel::MemoryRef own;
  };

  void at_batch_end(
      int end, const std::function<void(kernel::MemoryRef, const Tally&, const Dim&)>& visit) const;

  kernel::ThreadBuilder& out_;
  std::map<int, Tally> tallies_;
};

}  // namespace treadle::lockstep
