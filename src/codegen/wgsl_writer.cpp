// Loads, stores and atomics. WGSL has only 32-bit words in memory.

#include "codegen/wgsl_writer.h"

#include <bit>
#include <numeric>

#include "base/error.h"

namespace treadle::wgsl {
namespace {

using kernel::Atomic;
using kernel::Id;
using kernel::Instruction;
using kernel::Memory;
using kernel::Op;

/// The load or store, `first` being that of one word, that moves `words` words.
Access moving(Access first, int words) { return Access(static_cast<int>(first) + words / 2); }
Access access_of(Atomic atomic) {
  return Access(static_cast<int>(Access::add) + static_cast<int>(atomic));
}

}  // namespace

Writer::Writer(const kernel::Kernel& kernel, const Target& target)
    : kernel_(kernel),
      target_(target),
      syntax_(target.wgsl),
      users_(kernel.instructions.size()),
      values_(users_.size()) {
  for (const Instruction& in : kernel.instructions) {
    for (const Id operand : in.operands) users_[operand].push_back(&in);
  }
}

std::string Writer::let(const std::string& expression) {
  std::string name = fresh_name();
  line("let ", name, " = ", expression, ";");
  return name;
}

std::string Writer::use(Access access, int argument) {
  accesses_[argument].add(access);
  return accessor(access, argument);
}

int Writer::argument_of(const Instruction& in) const {
  const Memory& memory = kernel_.memories[in.memory];
  return memory.kind == Memory::Kind::workgroup ? kWorkgroupMemory
                                                : static_cast<int>(memory.position);
}

/// How many lanes one access moves as whole words. It is 0 if each has only a part of one.
int Writer::lanes_at_once(const Instruction& in) const {
  const int width = byte_width(in.type.dtype);
  int lanes = std::gcd(std::gcd(static_cast<int>(in.immediate), in.type.lanes), 16 / width);
  if (type_of(in, 0).lanes > 1 || type_of(in, 1).lanes > 1) lanes = 1;
  return lanes * width >= 4 ? lanes : 0;
}

/// An i32 over `divisor`, if each of its terms is a multiple. A driver's compiler cannot move a
/// shift into a sum, and would compute every address of an unrolled loop afresh.
std::optional<std::string> Writer::exact_quotient(Id id, int divisor) const {
  const Instruction& in = kernel_[id];
  if (in.op == Op::constant) {
    if (in.scalar().to_int() % divisor != 0) return std::nullopt;
    return cat("i32(", in.scalar().to_int() / divisor, ")");
  }
  if (in.op != Op::map || (in.fn() != Fn::add && in.fn() != Fn::mul)) return std::nullopt;
  const auto right = exact_quotient(in.operands[1], divisor);
  if (!right) return std::nullopt;
  if (in.fn() == Fn::mul) return cat("(", operand(in, 0), " * ", *right, ")");
  const auto left = exact_quotient(in.operands[0], divisor);
  return left ? std::optional(cat("(", *left, " + ", *right, ")")) : std::nullopt;
}

/// Where one lane of an access lies, in units of so many elements.
std::string Writer::index(const Instruction& in, int lane, int elements) {
  const Memory& memory = kernel_.memories[in.memory];
  const auto [dtype, lanes] = type_of(in, 0);
  const auto number = [&](int n) { return syntax_.literal(Scalar::of(dtype, n)); };
  const bool whole = lanes == 1 && in.op != Op::atomic && in.immediate % elements == 0;
  std::int64_t after = whole ? lane / elements : 0;
  if (memory.kind == Memory::Kind::workgroup) {
    after += memory.position / byte_width(memory.dtype) / elements;
  }

  std::string offset = operand(in, 0, lane);
  if (!whole && lanes == 1 && lane > 0)
    offset = syntax_.call(Fn::add, dtype, {offset, number(lane)});
  if (elements > 1) {
    const auto exact = whole && sees_through_ && dtype == DType::i32
                           ? exact_quotient(in.operands[0], elements)
                           : std::nullopt;
    const int shift = std::countr_zero<unsigned>(elements);
    offset = exact.value_or(syntax_.call(Fn::shift_right, dtype, {offset, number(shift)}));
  }
  offset = syntax_.convert(offset, dtype, DType::u32);
  return after == 0 ? offset : cat("(", offset, " + ", after, "u)");
}

Writer::Part Writer::part_of_word(const Instruction& in, int lane) {
  const int bits = bit_width(in.type.dtype);
  const auto [dtype, lanes] = type_of(in, 0);
  const std::string first = syntax_.convert(operand(in, 0, lane), dtype, DType::u32);
  return {let(index(in, lane, 32 / bits)),
          let(cat("((", first, " + ", lanes == 1 ? lane : 0, "u) * ", bits, "u) & 31u"))};
}

template <class Body>
void Writer::guarded(const Instruction& in, int lane, const Body& body) {
  if (kernel_[in.operands[1]].op == Op::constant && kernel_[in.operands[1]].immediate != 0) {
    return body();
  }
  nest("if " + operand(in, 1, lane), body);
}

// A load that is off reads the first element instead. With no branch, all stay in flight together.
Expressions Writer::load(const Instruction& in) {
  const int step = lanes_at_once(in);
  const int words = std::max(step * byte_width(in.type.dtype) / 4, 1);
  const std::string function = use(moving(Access::load1, words), argument_of(in));
  const Instruction& mask = kernel_[in.operands[1]];
  const auto read = [&](const std::string& index, int lane) {
    if (mask.op == Op::constant && mask.immediate != 0) return let(cat(function, "(", index, ")"));
    const std::string& on = operand(in, 1, lane);
    return let(cat("select(", words == 1 ? "0u" : cat("vec", words, "u()"), ", ", function,
                   "(select(0u, ", index, ", ", on, ")), ", on, ")"));
  };

  Expressions lanes;
  for (int lane = 0; lane < in.type.lanes; lane += std::max(step, 1)) {
    Expressions parts;
    if (step == 0) {
      const Part part = part_of_word(in, lane);
      parts = {cat("(", read(part.word, lane), " >> ", part.shift, ")")};
    } else {
      const std::string name = read(index(in, lane, step), lane);
      for (int k = 0; k < words; ++k)
        parts.push_back(words == 1 ? name : cat(name, '.', "xyzw"[k]));
    }
    for (const std::string& element : syntax_.from_words(parts, in.type.dtype, std::max(step, 1))) {
      lanes.push_back(let(element));
    }
  }
  return lanes;
}

void Writer::store(const Instruction& in) {
  const int step = lanes_at_once(in);
  for (int lane = 0; lane < in.type.lanes; lane += std::max(step, 1)) {
    const auto elements = std::span(values_[in.operands[2]]).subspan(lane, std::max(step, 1));
    const Expressions words = syntax_.to_words(elements, in.type.dtype);
    const auto count = static_cast<int>(words.size());
    guarded(in, lane, [&] {
      if (step > 0) {
        return line(use(moving(Access::store1, count), argument_of(in)), "(", index(in, lane, step),
                    ", ", count == 1 ? words[0] : cat("vec", count, "u(", join(words, ", "), ")"),
                    ");");
      }
      // Other threads have the rest of the word.
      const auto [word, shift] = part_of_word(in, lane);
      const unsigned ones = (1U << bit_width(in.type.dtype)) - 1;
      line(use(Access::bit_and, argument_of(in)), "(", word, ", ~(", ones, "u << ", shift, "));");
      line(use(Access::bit_or, argument_of(in)), "(", word, ", ", words[0], " << ", shift, ");");
    });
  }
}

std::string Writer::atomic(const Instruction& in) {
  std::string old = fresh_name();
  line("var ", old, " = ", syntax_.literal({in.type.dtype, 0}), ";");
  guarded(in, 0, [&] {
    const std::string place = let(index(in, 0, 1));
    if (bit_width(in.type.dtype) == 64) {
      return needs_locks(in.memory) ? locked(in, place, old) : atomic_pair(in, place);
    }
    line(old, " = ", syntax_.from_words(std::array{atomic_word(in, place)}, in.type.dtype, 1)[0],
         ";");
  });
  return old;
}

std::string Writer::atomic_word(const Instruction& in, const std::string& index) {
  const auto kind = static_cast<Atomic>(in.immediate);
  const DType dtype = in.type.dtype;
  const auto word = [&](const std::string& value) {
    return syntax_.to_words({&value, 1}, dtype)[0];
  };
  const bool orders = kind == Atomic::min || kind == Atomic::max;
  if (orders ? dtype == DType::u32 : kind != Atomic::add || is_integer(dtype)) {
    const std::string expected = in.operands.size() > 3 ? ", " + word(operand(in, 3)) : "";
    return let(cat(use(access_of(kind), argument_of(in)), "(", index, ", ", word(operand(in, 2)),
                   expected, ")"));
  }
  std::string seen = fresh_name();
  line("var ", seen, " = ", use(Access::load1, argument_of(in)), "(", index, ");");
  nest("loop", [&] {
    const std::string old = let(seen);
    const std::string held = let(syntax_.from_words({&old, 1}, dtype, 1)[0]);
    const std::string wanted =
        let(word(syntax_.call(function_of(kind), dtype, {held, operand(in, 2)})));
    line("if ", wanted, " != ", old, " { ", seen, " = ",
         use(Access::compare_exchange, argument_of(in)), "(", index, ", ", wanted, ", ", old,
         "); }");
    line("if ", seen, " == ", old, " { break; }");
  });
  return seen;
}

/// Sums and bitwise updates of integers can change one word after the other, if no thread looks at
/// what they held and no two kinds meet.
bool Writer::needs_locks(int memory) const {
  std::optional<Atomic> only;
  for (Id id = 0; id < std::ssize(users_); ++id) {
    const Instruction& in = kernel_[id];
    if (in.op != Op::atomic || in.memory != memory) continue;
    const auto kind = static_cast<Atomic>(in.immediate);
    const bool splits = kind == Atomic::add || (kind >= Atomic::bit_and && kind <= Atomic::bit_xor);
    if (!splits || is_float(in.type.dtype) || !users_[id].empty() || only.value_or(kind) != kind)
      return true;
    only = kind;
  }
  return false;
}

// WGSL has no fence, so each step is an update that waits for the result of the one before. The
// lock is released inside the loop, since the threads that wait for it may run in lockstep with
// this one.
void Writer::locked(const Instruction& in, const std::string& index, const std::string& old) {
  const DType dtype = in.type.dtype;
  if (target_.wgsl.max_iterations > 0) {
    fail(ErrorKind::unsupported, "this atomic update of ", dtype,
         " needs a lock, for which a WebGPU device without long loops cannot wait. Use 32 bits");
  }
  const auto kind = static_cast<Atomic>(in.immediate);
  const auto update = [&](Access access, int half, const std::string& word) {
    return let(cat(use(access, argument_of(in)), "(", index, " * 2u + ", half, "u, ", word, ")"));
  };
  const std::string lock = cat(use(Access::exchange, kLocks), "(", index, " % ", kLockCount, "u, ");
  nest(cat("for (var done = false; !done;)"), [&] {
    nest(cat("if ", lock, "1u) == 0u"), [&] {
      const Expressions held{update(Access::bit_or, 0, "p.zero"),
                             update(Access::bit_or, 1, "p.zero")};
      line(old, " = ", syntax_.from_words(held, dtype, 1)[0], ";");
      std::string wanted = operand(in, 2);
      if (kind < Atomic::exchange)
        wanted = let(syntax_.call(function_of(kind), dtype, {old, wanted}));
      if (kind == Atomic::compare_exchange) {
        const Expressions expected = syntax_.to_words({&operand(in, 3), 1}, dtype);
        const std::string same =
            cat("(", held[0], " == ", expected[0], ") & (", held[1], " == ", expected[1], ")");
        wanted = let(syntax_.call(Fn::select, dtype, {same, wanted, old}));
      }
      const Expressions words = syntax_.to_words({&wanted, 1}, dtype);
      const Expressions written{update(Access::exchange, 0, words[0]),
                                update(Access::exchange, 1, words[1])};
      line("done = ", lock, "(", join(written, " | "), ") & p.zero) != 0u;");
    });
  });
}

void Writer::atomic_pair(const Instruction& in, const std::string& index) {
  const auto kind = static_cast<Atomic>(in.immediate);
  const std::string update = use(access_of(kind), argument_of(in));
  const Expressions words = syntax_.to_words({&operand(in, 2), 1}, in.type.dtype);
  const std::string low = let(cat(update, "(", index, " * 2u, ", words[0], ")"));
  const std::string carry =
      kind != Atomic::add ? "" : cat(" + u32(", low, " + ", words[0], " < ", low, ")");
  line(update, "(", index, " * 2u + 1u, ", words[1], carry, ");");
}

}  // namespace treadle::wgsl
