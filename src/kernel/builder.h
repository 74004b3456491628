#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/dim.h"
#include "kernel/ir.h"

namespace treadle::kernel {

class Builder;

/// A result in a kernel under construction. Where scalars meet vectors they are splatted, so what
/// is the same in all lanes is computed once.
struct Value {
  Builder* builder = nullptr;
  Id id = -1;

  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  /// The element of a constant.
  std::optional<Scalar> constant() const;
  bool is_true() const { return constant() == Scalar{DType::boolean, 1}; }
  bool is_false() const { return constant() == Scalar{DType::boolean, 0}; }
  /// A scalar constant of this value's element type.
  Value like(double number) const;
};

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator-(Value a);
Value operator~(Value a);
Value min(Value a, Value b);
Value max(Value a, Value b);
Value fma(Value a, Value b, Value c);
Value select(Value condition, Value yes, Value no);
Value cast(Value value, DType to);
Value bitcast(Value value, DType to);
/// `value` with `lanes` lanes, if it is a scalar.
Value splat(Value value, int lanes);
/// Picks lanes from the values, which have one type, laid end to end.
Value permute(std::span<const Value> values, std::vector<int> picks);
Value slice(Value value, int first, int count);
/// Whether any lane of a boolean is set, as a scalar.
Value any(Value value);
/// Combines the lanes, whose number is a power of two, into a scalar.
Value reduce_lanes(Fn fn, Value value);
Value reduce_lanes(const std::function<Value(Value, Value)>& combine, Value value);

/// A mutable value, which is how loops carry state.
struct Variable {
  Value declaration;

  Value get() const;
  void set(Value value) const;
};

struct MemoryRef {
  int id = -1;
};

/// A kernel, and what a launch must pass to it.
struct Launch {
  Kernel kernel;
  Dim workgroups;
  std::vector<int> buffers;  ///< The tag that each buffer argument was declared with.
  std::vector<Dim> scalars;
};

/// Writes a kernel. It folds constants, reuses equal pure instructions, and drops what is unused.
///
/// Indices are `Dim`s over ids, counters and `lane`, so they are simplified and bounded before any
/// code exists. A symbol that the builder does not know becomes a scalar argument.
class Builder {
 public:
  explicit Builder(DType index_type);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Sets the launch's size, once, and returns this workgroup's number.
  Dim workgroups(const Dim& count, int threads = 1);
  /// Sets `Kernel::parts`, `Kernel::residents` and `Kernel::cooperative`.
  void arrange(int parts, int residents, bool cooperative = false);
  Dim thread() const { return thread_; }
  /// 0, 1, ... `width` - 1 across a vector. An index that has it stands for `width` indices.
  Dim lane(int width);
  /// Makes an integer that lies in `range` usable in indices. Naming `value(index)` makes it
  /// opaque, so that it is computed here and no simplification takes it apart.
  Dim name(Value integer, Range range);
  /// Computes an index. The result is a vector if the index varies by lane.
  Value value(const Dim& index);
  /// The i64 scalar argument in which the host passes `size`.
  Value argument(const Dim& size);
  int lanes_of(const Dim& index) const;
  /// Whether `a < b`: constant if ranges decide it, and scalar if all lanes must agree.
  Value less(const Dim& a, const Dim& b);
  /// The smaller of the two, as an index.
  Dim min(const Dim& a, const Dim& b);

  Value constant(Scalar scalar, int lanes = 1);
  template <class T>
  Value constant(DType dtype, T number) {
    return constant(Scalar::of(dtype, number));
  }
  Value always() { return constant(DType::boolean, 1); }
  Value map(Fn fn, std::vector<Value> operands);

  /// The buffer argument called `tag`, declared at its first use.
  MemoryRef buffer(int tag, Memory::Kind kind, DType dtype);
  MemoryRef workgroup_memory(DType dtype, std::int64_t count, int alignment = 64);
  /// Workgroup memory that reuses `first` and all that was declared after it.
  MemoryRef overlay(MemoryRef first, DType dtype, std::int64_t count);
  /// Becomes a scalar, vector or gathering load, as `offset` varies by lane. Lanes that `mask`
  /// turns off are not read and hold anything, unless the caller selects 0 for them, which is free.
  Value load(MemoryRef memory, const Dim& offset, Value mask);
  void store(MemoryRef memory, const Dim& offset, Value mask, Value value);
  void prefetch(MemoryRef memory, const Dim& offset, int level);
  /// How many loads and stores so far gave each lane an offset of its own.
  int scattered_accesses() const { return scattered_; }

  /// Where a loaded value came from, so that a lowering can move it in another way.
  struct Source {
    MemoryRef memory;
    Dim offset;  ///< With the lane in it, if any.
    Value mask;
  };
  /// The source of `value`, if it is the direct result of a load. For a store, where it writes.
  std::optional<Source> source_of(Value value) const;

  Variable variable(Value initial);
  /// Runs `body` for 0, 1, ... `count` - 1. `unroll` is left to the target's compiler.
  void loop(const Dim& count, const std::function<void(const Dim&)>& body, int unroll = 1);
  /// The same, for a count of any signed type.
  void count_to(Value count, const std::function<void(Value)>& body, int unroll = 1);
  /// Runs `body` for as long as `again` is set.
  void repeat(Variable again, const std::function<void()>& body);
  void branch(Value condition, const std::function<void()>& body,
              const std::function<void()>& otherwise = {});
  /// Runs `body`, and gives the instructions that it wrote outside any branch or loop of its own.
  Block record(const std::function<void()>& body);
  /// Runs `body` for 0 to `count` - 1, and lets their instructions take turns, so that a CPU can
  /// overlap their long chains. None may touch what another writes.
  void in_turns(int count, const std::function<void(int)>& body);
  void barrier();
  Value shuffle_xor(Value value, int distance);

  /// Adds any instruction as it is. One that is `pure` may turn out to be an earlier one.
  Value emit(Instruction instruction, bool pure);
  const Instruction& operator[](Value value) const { return kernel_[value.id]; }
  const Memory& operator[](MemoryRef memory) const { return kernel_.memories[memory.id]; }
  DType index_type() const { return kernel_.index_type; }

  Launch finish();

 private:
  friend class ThreadBuilder;

  struct Scope {
    Block block;
    std::unordered_multimap<std::uint64_t, Id> pure;
  };
  struct Symbol {
    Value value;
    int depth;
  };

  Dim define(std::string name, Value integer, Range range);
  Block nested(const std::function<void()>& body);
  Value value(const Dim::AtomPtr& atom);
  int depth_of(const Dim& index) const;
  Instruction access(Op op, MemoryRef memory, const Dim& offset, Value mask, int lanes);

  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::string, Symbol> symbols_;
  std::unordered_map<Id, Dim> offsets_;
  std::vector<int> tags_;
  std::vector<Dim> scalars_;
  Dim workgroups_ = 1;
  Dim thread_;
  int scattered_ = 0;
  Site site_;
};

}  // namespace treadle::kernel
