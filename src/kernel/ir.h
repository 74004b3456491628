#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/function.h"
#include "base/scalar.h"

/// The lane level of the kernel IR: what one thread does with scalars and short vectors. It is all
/// that a printer sees.
namespace treadle::kernel {

/// An instruction, and equally its result.
using Id = int;
using Block = std::vector<Id>;

/// f16 and bf16 are storage: they can be moved, selected and cast to or from f32, and no more.
struct Type {
  DType dtype = DType::boolean;
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

/// Operands are in parentheses. They have the result's lane count unless it says otherwise.
enum class Op : std::uint8_t {
  constant,   ///< The scalar whose bits are `immediate`, in every lane.
  argument,   ///< The 64-bit scalar argument number `immediate`.
  workgroup,  ///< This workgroup's number on axis `immediate` of the grid. A CPU's has one.
  thread,     ///< This thread's `Coordinate` number `immediate`.
  lanes,      ///< 0, 1, 2 and so on.
  /// (operands) Applies the Fn `immediate`. The condition of a select may be a scalar. Integer
  /// division by 0 or -1 and shifts out of range are undefined at this level.
  map,
  cast,     ///< (value) As `Scalar::cast`.
  bitcast,  ///< (value) Between types of one width.
  splat,    ///< (scalar)
  permute,  ///< (a, b...) Picks lanes `picks` from the operands, laid end to end. All have one
            ///< type.
  any,      ///< (booleans) A scalar: whether any lane is set.

  /// (left, right, sums) Adds to each i32 lane the products of the four bytes in that u32 lane of
  /// the factors, exactly. Bits 0 and 1 of `immediate` say whether the left and right are signed.
  /// On a CPU, a right factor in u16 lanes has two bytes, and the left then two i16.
  /// On x86, u32 sums are two i16 halves, which must not overflow.
  /// On a CPU, f32 sums take two bf16 from each lane of the factors, and subnormals count as 0.
  word_dot,

  /// (offset, mask) Reads `memory`. A scalar offset is that of consecutive elements, and a vector
  /// gives each lane its own. The mask is a scalar or a vector; where it is off, nothing is read
  /// and the result is 0. `immediate` is a power of two that divides a scalar offset.
  load,
  store,     ///< (offset, mask, value) Writes as `load` reads.
  prefetch,  ///< (offset) Hints that cache level `immediate` should get this address, valid or not.
  /// (offset, mask, value, expected) Updates one element as the `Atomic` `immediate` says, and
  /// gives what it held, or 0 if the mask is off. Only an exchange that compares has `expected`.
  atomic,
  /// (offset) Reads a u64 that other workgroups write meanwhile. If `immediate` is 1, this
  /// thread then sees all that the writer did before. Only CPUs and CUDA have it.
  observe,
  announce,  ///< (offset, mask, value) Writes such an integer. `immediate` is as for `observe`.

  variable,  ///< Declares a mutable value with no content yet.
  read,      ///< (variable)
  write,     ///< (variable, value)

  loop,    ///< (count) Runs `body` with itself as 0, 1 and so on. Unroll it `immediate` times,
           ///< or if that is 0, as the target sees fit.
  repeat,  ///< (variable) Runs `body` again and again, while the scalar boolean is set.
  branch,  ///< (scalar condition) Runs `body` or `otherwise`.
  assume,  ///< (scalar condition) Tells range analysis that it holds, and is not printed.

  barrier,      ///< Waits for the workgroup's threads, and orders their use of its memory.
  shuffle_xor,  ///< (value) The value of the subgroup's thread whose number differs by `immediate`.
  shuffle,  ///< (value, i32) The value of the subgroup's thread with that number, modulo its width.

  /// On a CPU, the first (`immediate` 0) or last (1) of the consecutive workgroups that one core
  /// runs with this one. They have the same workgroup memory, one after another.
  batch,

  // The rest exist only on GPUs. tiles/thread_ops.h describes their layouts.

  estimate,  ///< (f32) The hardware's `Estimate` number `immediate`, good to about 2 ulp.
  address,   ///< (offset) The u32 address of an element of the workgroup's `memory`.

  /// (offset, mask, address) Starts to copy what `load` would give, 4 to 16 aligned bytes under a
  /// scalar mask.
  copy,
  commit_copies,  ///< Closes a batch of this thread's copies.
  await_copies,   ///< Waits until at most `immediate` batches are pending.

  /// (address) The subgroup reads an 8 x 8 matrix of 16-bit elements into each u32 lane,
  /// transposed if `immediate` is 1.
  load_matrices,
  /// (left, right, variables...) The subgroup adds a 16 x 8 x 16 product of the DType `immediate`.
  subgroup_product,
  /// (left, right, variables...) Four subgroups start to add a product of 64 rows and depth 16. The
  /// right factor is a u64 descriptor, and the left may be. `picks` says which are transposed.
  quad_product,
  /// Lets quad products see what this thread wrote to workgroup memory, after the next barrier.
  publish,
  begin_products,   ///< (variables...) Opens a batch of quad products.
  commit_products,  ///< Closes it.
  await_products,   ///< (variables...) Waits until at most `immediate` batches are pending.

  part,       ///< This thread's part of the workgroup, in the kernel's index type.
  load_part,  ///< (address, part) Reads 16 bytes of f32 from the workgroup memory of any part.
  /// Waits for the threads of all parts. If `immediate` is 1, it orders their use of memory.
  parts_barrier,
  /// (address, mask) Makes the 8 bytes there a mailbox, which counts what is sent to this part.
  open_mailbox,
  /// (address, mailbox, part, mask, value) Starts to write 1, 2 or 4 f32 to any part's memory.
  send,
  /// (mailbox, leader, round) Waits for the next `immediate` bytes. One thread is the leader.
  receive,
  /// Starts to copy a box of a matrix to the workgroup's memory. See kernel/box.h.
  copy_box,
};

enum class Estimate : std::uint8_t { exp2, reciprocal };

/// Where a thread stands. Consecutive `flat` numbers make a subgroup, and the last may be short.
enum class Coordinate : std::uint8_t {
  flat,  ///< In the workgroup, with x varying fastest.
  x,
  y,
  z,
  member,    ///< In its subgroup.
  subgroup,  ///< Its subgroup's number in the workgroup.
  width,     ///< The size of a whole subgroup: a power of two, at most `kWidestSubgroup`.
};

inline constexpr int kWidestSubgroup = 32;

/// Updates of integers and floats of 32 or 64 bits. They order no other access. An exchange
/// compares bits, and the rest are the Fns of the same names.
enum class Atomic : std::uint8_t {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_exchange
};

/// The Fn of an update that is not an exchange.
Fn function_of(Atomic atomic);

/// The line of a user's source that an instruction came from. It does not tell kernels apart.
struct Site {
  const char* file = "";
  int line = 0;

  bool operator==(const Site& /*other*/) const { return true; }
};

struct Instruction {
  Op op;
  Type type;
  std::vector<Id> operands;
  std::int64_t immediate = 0;
  int memory = -1;
  std::vector<int> picks;
  Block body;
  Block otherwise;
  Site site;

  Fn fn() const { return static_cast<Fn>(immediate); }
  Scalar scalar() const { return {type.dtype, static_cast<std::uint64_t>(immediate)}; }
  bool operator==(const Instruction&) const = default;
};

/// An array of elements. Buffers that are written overlap no other. On a GPU every buffer is
/// aligned to `Target::vector_bytes`, on a CPU only to its element.
struct Memory {
  enum class Kind : std::uint8_t {
    weight,     ///< A buffer argument that no kernel of the program writes.
    input,      ///< A buffer argument that this kernel only reads.
    output,     ///< A buffer argument that this kernel writes, and may read.
    workgroup,  ///< A part of the workgroup's own memory, whose start is aligned to 1024 bytes.
  };
  Kind kind;
  DType dtype;
  /// The number of a buffer argument, or the byte offset in the workgroup's memory.
  std::int64_t position;
  /// In a thread kernel, the length of a workgroup's array. `kDynamic` is for one that starts at
  /// `Kernel::workgroup_bytes` and takes what the launch adds to them.
  std::int64_t count = 0;
  /// Whether a CPU's stores of whole cache lines should bypass its caches, and so read nothing.
  /// On a GPU, whether it is read only once, and so should be the first to leave the caches.
  bool streamed = false;

  static constexpr std::int64_t kDynamic = -1;

  bool operator==(const Memory&) const = default;
};

struct Kernel {
  /// The type of offsets, counts and ids: i32 or i64.
  DType index_type = DType::i64;
  int threads = 1;
  /// In a thread kernel, how the `threads` are numbered in x, y and z. They are launched flat.
  std::array<int, 3> shape{1, 1, 1};
  /// A workgroup may be several parts that run at once on different cores, each with `threads`
  /// threads and `workgroup_bytes` of memory.
  int parts = 1;
  /// How many workgroups should fit on a core together, which limits registers. 0 leaves it open.
  int residents = 0;
  /// Whether its workgroups wait for each other, so that a GPU must run them all at once.
  bool cooperative = false;
  /// Whether it is never recorded, and so never starts before the previous kernel has ended. It can
  /// then skip a GPU's handshake between the two, and read its inputs through the constant path.
  bool standalone = false;
  /// Whether a CPU turns subnormal results into zero, as a decaying state would be slow otherwise.
  bool flushes = false;
  int buffer_count = 0;
  int scalar_count = 0;
  std::int64_t workgroup_bytes = 0;
  std::vector<Memory> memories;
  /// Only those that `body` reaches count. A result is visible to the rest of its block.
  std::vector<Instruction> instructions;
  Block body;

  const Instruction& operator[](Id id) const { return instructions[id]; }
  bool operator==(const Kernel&) const = default;
};

/// Whether an instruction matters even if nothing uses its result.
bool has_effect(Op op);
/// Whether an instruction lets a thread kernel tell how its threads form subgroups.
bool sees_subgroups(const Instruction& in);

/// Keeps the instructions that have an effect or feed one, and numbers them afresh.
void drop_unused(Kernel& kernel);

}  // namespace treadle::kernel
