// Prints lane IR as WGSL.

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "codegen/cuda_order.h"
#include "codegen/print.h"
#include "codegen/wgsl_pauses.h"
#include "codegen/wgsl_writer.h"
#include "device/device.h"

namespace treadle::wgsl {
namespace {

using kernel::Block;
using kernel::Id;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Memory;
using kernel::Op;

/// Whether a result depends on nothing but the launch and the thread.
bool is_given(const Instruction& in) { return in.op <= Op::lanes; }

class Printer : Writer {
 public:
  Printer(const Kernel& kernel, const Target& target)
      : Writer(kernel, target), pauses_(plan_pauses(kernel, target)) {
    sees_through_ = !pauses_;
    std::vector<int> accesses(kernel.memories.size());
    std::set<int> read;
    for (const Instruction& in : kernel.instructions) {
      if (in.memory < 0 || kernel.memories[in.memory].kind != Memory::Kind::output) continue;
      if (in.op != Op::store || kernel.standalone) read.insert(in.memory);
      shares_buffers_ = shares_buffers_ || (++accesses[in.memory] > 1 && read.contains(in.memory));
    }
  }

  std::string print() && {
    for (Id id = 0; id < std::ssize(kernel_.instructions); ++id) {
      if (is_given(kernel_[id]) && !users_[id].empty()) values_[id] = given(id);
    }
    pauses_ ? pausing_block(kernel_.body) : block(kernel_.body);
    if (pauses_) run_in_rounds();
    std::string body =
        cat(globals_, "@compute @workgroup_size(", kernel_.threads, ")\nfn ", kEntryPoint,
            "(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3u,\n"
            "    @builtin(num_workgroups) groups: vec3u) {\n",
            text_, "}\n");
    if (swaps_) {
      const int count = (kernel_.threads + kernel::kWidestSubgroup - 1) & -kernel::kWidestSubgroup;
      body.insert(0, cat("var<workgroup> swap: array<u32, ", count, ">;\n"));
    }
    body.insert(0, syntax_.helpers_for(body));
    if (body.find("f16(") != std::string::npos) body.insert(0, "enable f16;\n");
    const Source source{describe(), std::move(body)};
    return source.text(plain_layout(source.interface));
  }

 private:
  Interface describe() const {
    Interface interface{.scalar_words = {scalar_words_.begin(), scalar_words_.end()},
                        .buffer_count = kernel_.buffer_count,
                        .workgroup_bytes = kernel_.workgroup_bytes,
                        .state_words = rounds_.state_words()};
    for (const auto& [argument, accesses] : accesses_) {
      if (argument == kWorkgroupMemory) {
        interface.workgroup = accesses;
        continue;
      }
      // A step's inputs mostly lie in the arena, beside its outputs.
      const auto stays = [&](const Memory& memory) {
        return memory.position == argument &&
               (memory.kind == Memory::Kind::weight ||
                (memory.kind == Memory::Kind::input && kernel_.standalone));
      };
      interface.buffers.push_back(
          {argument, accesses, std::ranges::any_of(kernel_.memories, stays)});
    }
    interface.pushes = 4 * interface.parameter_count() <= target_.wgsl.push_bytes;
    return interface;
  }

  template <class Lane>
  Expressions each_lane(const Instruction& in, const Lane& lane) {
    Expressions lanes;
    for (int i = 0; i < in.type.lanes; ++i) lanes.push_back(let(lane(i)));
    return lanes;
  }

  Expressions given(Id id) {
    const Instruction& in = kernel_[id];
    const DType dtype = in.type.dtype;
    const auto number = [&](const std::string& word) {
      return Expressions{let(syntax_.convert(word, DType::u32, dtype))};
    };
    const char axis = static_cast<char>('x' + in.immediate);
    switch (in.op) {
      case Op::constant: return Expressions(in.type.lanes, let(syntax_.literal(in.scalar())));
      case Op::argument: return {argument(id)};
      case Op::workgroup: return number(cat("(group.", axis, " + p.", axis, ")"));
      case Op::thread: return number(coordinate(static_cast<kernel::Coordinate>(in.immediate)));
      default: return each_lane(in, [&](int i) { return syntax_.literal(Scalar::of(dtype, i)); });
    }
  }

  /// Push constants are few, so a high word that every user drops is not passed.
  std::string argument(Id id) {
    const bool narrow = std::ranges::all_of(users_[id], [](const Instruction* user) {
      return user->op == Op::cast && is_integer(user->type.dtype) &&
             bit_width(user->type.dtype) <= 32;
    });
    const auto word = [&](int half) {
      return cat("p.word", *scalar_words_.insert(2 * kernel_[id].immediate + half).first);
    };
    return let(syntax_.from_words(Expressions{word(0), narrow ? "0u" : word(1)}, DType::i64, 1)[0]);
  }

  std::string coordinate(kernel::Coordinate which) const {
    using enum kernel::Coordinate;
    const auto digit = [&](int unit, int count) {
      return cat("(thread / ", unit, "u % ", count, "u)");
    };
    const auto [columns, rows, layers] = kernel_.shape;
    switch (which) {
      case x: return digit(1, columns);
      case y: return digit(columns, rows);
      case z: return digit(columns * rows, layers);
      case member: return digit(1, target_.subgroup);
      case subgroup: return digit(target_.subgroup, kernel_.threads);
      case width: return cat(target_.subgroup, "u");
      // The mask tells the driver the range, which can spare it the clamp of an index.
      default: return cat("(thread & ", std::bit_ceil<unsigned>(kernel_.threads) - 1, "u)");
    }
  }

  void block(const Block& ids) {
    for (const Id id : cuda::delay_stores(kernel_, ids)) instruction(id);
  }

  void instruction(Id id) {
    const Instruction& in = kernel_[id];
    if (is_given(in)) return;
    switch (in.op) {
      case Op::store: return store(in);
      case Op::write:
        for (int i = 0; i < type_of(in, 0).lanes; ++i)
          line(operand(in, 0, i), " = ", operand(in, 1, i), ";");
        return;
      case Op::variable: values_[id] = variables(in.type, is_kept(id)); return;
      case Op::loop: return loop(id);
      case Op::repeat: return nest("while " + operand(in, 0), [&] { block(in.body); });
      case Op::branch:
        nest("if " + operand(in, 0), [&] { block(in.body); });
        if (!in.otherwise.empty()) nest("else", [&] { block(in.otherwise); });
        return;
      case Op::barrier:
        return line(shares_buffers_ ? "storageBarrier(); " : "", "workgroupBarrier();");
      case Op::assume:
      case Op::prefetch:
      case Op::commit_copies:
      case Op::await_copies: return;
      default: define(id, value(id));
    }
  }

  Expressions value(Id id) {
    const Instruction& in = kernel_[id];
    const DType dtype = in.type.dtype;
    switch (in.op) {
      case Op::map: return each_lane(in, [&](int i) { return map(in, i); });
      case Op::cast:
        return each_lane(in, [&](int i) {
          return syntax_.convert(operand(in, 0, i), type_of(in, 0).dtype, dtype);
        });
      case Op::bitcast:
        return each_lane(in, [&](int i) {
          return syntax_.from_words(syntax_.to_words({&operand(in, 0, i), 1}, type_of(in, 0).dtype),
                                    dtype, 1)[0];
        });
      case Op::splat: return Expressions(in.type.lanes, operand(in, 0));
      case Op::permute: {
        const int width = type_of(in, 0).lanes;
        Expressions lanes;
        for (const int pick : in.picks) lanes.push_back(operand(in, pick / width, pick % width));
        return lanes;
      }
      case Op::any: return {let(join(values_[in.operands[0]], " | "))};
      case Op::word_dot: return each_lane(in, [&](int i) { return byte_dot(in, i); });
      case Op::load: return load(in);
      case Op::atomic: return {atomic(in)};
      case Op::read: return each_lane(in, [&](int i) { return operand(in, 0, i); });
      case Op::shuffle_xor:
      case Op::shuffle: return shuffle(in);
      case Op::estimate: {
        const bool exp2 = static_cast<kernel::Estimate>(in.immediate) == kernel::Estimate::exp2;
        return each_lane(
            in, [&](int i) { return cat(exp2 ? "exp2(" : "1f / (", operand(in, 0, i), ")"); });
      }
      default: bug("an instruction has no WGSL form");
    }
  }

  /// Drivers fuse, reorder and cancel arithmetic unless they cannot see where a term came from.
  std::string map(const Instruction& in, int lane) const {
    const DType dtype = kernel_[in.operands.back()].type.dtype;
    const bool sums = is_float(dtype) && (in.fn() == Fn::add || in.fn() == Fn::sub);
    Expressions operands;
    for (int i = 0; i < arity(in.fn()); ++i) {
      const Instruction& source = kernel_[in.operands[i]];
      const bool computed =
          source.op == Op::map &&
          (source.fn() == Fn::fma || (source.fn() >= Fn::add && source.fn() <= Fn::mul));

      const bool regroups = in.fn() == Fn::mul && source.op == Op::map && source.fn() == Fn::mul;
      const bool hidden = (sums && computed) || (is_float(dtype) && regroups);
      operands.push_back(hidden ? Syntax::opaque(operand(in, i, lane), dtype)
                                : operand(in, i, lane));
    }
    // Equal terms would cancel even if they are not finite.
    const auto negates = [&](Id id) {
      return kernel_[id].op == Op::map && kernel_[id].fn() == Fn::neg;
    };
    if (sums && (in.fn() == Fn::sub || std::ranges::any_of(in.operands, negates))) {
      operands[0] = cat("distinct", bit_width(dtype), "(", operand(in, 0, lane), ")");
    }
    return syntax_.call(in.fn(), dtype, operands);
  }

  /// WGSL has no mixed signs. An unsigned byte is 128 more than the signed one whose top bit
  /// differs.
  std::string byte_dot(const Instruction& in, int lane) const {
    const auto dot = [&](const std::string& left) {
      return cat("dot4I8Packed(", left, ", ", operand(in, 1, lane), ")");
    };
    const std::string& left = operand(in, 0, lane);
    return cat(operand(in, 2, lane), " + ",
               in.immediate % 2 == 1
                   ? dot(left)
                   : cat(dot(left + " ^ 0x80808080u"), " - ", dot("0x80808080u")));
  }

  std::string partner(const Instruction& in) const {
    if (in.op == Op::shuffle_xor) return cat("thread ^ ", in.immediate, "u");
    const int last = target_.subgroup - 1;
    return cat("(thread & ~", last, "u) | (bitcast<u32>(", operand(in, 1), ") & ", last, "u)");
  }

  Expressions shuffle(const Instruction& in) {
    const auto exchanged = [&](const std::string& word) {
      if (is_native(in, target_)) {
        // The hardware's subgroup may be wider than the target's.
        return let(
            cat("subgroupShuffleXor(", word, ", ",
                in.op == Op::shuffle ? cat("thread ^ (", partner(in), ")") : cat(in.immediate, "u"),
                ")"));
      }
      swaps_ = true;
      line("swap[thread] = ", word, "; workgroupBarrier();");
      std::string result = let(cat("swap[", partner(in), "]"));
      line("workgroupBarrier();");
      return result;
    };
    Expressions words = syntax_.to_words(values_[in.operands[0]], in.type.dtype);
    std::ranges::transform(words, words.begin(), exchanged);
    const Expressions lanes = syntax_.from_words(words, in.type.dtype, in.type.lanes);
    return each_lane(in, [&](int i) { return lanes[i]; });
  }

  /// WGSL has no way to ask for unrolling, and the counter that bounds each of its loops keeps
  /// drivers from it.
  void loop(Id id) {
    const Instruction& in = kernel_[id];
    const DType dtype = in.type.dtype;
    const Instruction& count = kernel_[in.operands[0]];
    const auto number = [&](std::int64_t n) { return syntax_.literal(Scalar::of(dtype, n)); };
    const std::string counter = variables(in.type, false)[0];
    const auto steps = [&](std::int64_t copies) {
      for (std::int64_t copy = 0; copy < copies; ++copy) {
        values_[id] = {let(counter)};
        block(in.body);
        line(counter, " = ", syntax_.call(Fn::add, dtype, {counter, number(1)}), ";");
      }
    };
    const auto while_fits = [&](std::int64_t copies) {
      const std::string last = syntax_.call(Fn::add, dtype, {counter, number(copies - 1)});
      nest("while " + syntax_.call(Fn::less, dtype, {last, operand(in, 0)}),
           [&] { steps(copies); });
    };
    // A software driver takes longer to compile long copies than to run the loop.
    const bool costly = target_.architecture == kSoftwareArchitecture && in.body.size() > 32;
    const std::int64_t unrolled = costly ? 1 : std::max<std::int64_t>(in.immediate, 1);
    line(counter, " = ", number(0), ";");
    if (count.op != Op::constant) {
      while_fits(unrolled);
      if (unrolled > 1) while_fits(1);
      return;
    }
    const std::int64_t total = count.scalar().to_int();
    if (total > unrolled) while_fits(unrolled);
    steps(total > unrolled ? total % unrolled : total);
  }

  // The rest is for kernels that pause. `at` is 0 while a thread runs, and else the place that it
  // is on its way back to, or `kLeaving` on its way out. It does not simply return: Mesa nests all
  // that follows each `return`, and lavapipe ignores conditions that lie deeper than 80.

  bool is_kept(Id id) const { return pauses_ && pauses_->kept[id]; }

  Expressions variables(kernel::Type type, bool kept) {
    Expressions names;
    for (int lane = 0; lane < type.lanes; ++lane) {
      const std::string& name = names.emplace_back(fresh_name());
      if (!kept) {
        line("var ", name, ": ", syntax_.type(type.dtype), ";");
        continue;
      }
      globals_ += cat("var<private> ", name, ": ", syntax_.type(type.dtype), ";\n");
      Expressions saved;
      for (const std::string& word : syntax_.to_words({&name, 1}, type.dtype)) {
        rounds_.save += cat("    put(", rounds_.words, ", ", word, ");\n");
        saved.push_back(cat("got(", rounds_.words++, ")"));
      }
      rounds_.restore +=
          cat("    ", name, " = ", syntax_.from_words(saved, type.dtype, 1)[0], ";\n");
    }
    return names;
  }

  void define(Id id, Expressions lanes) {
    if (is_kept(id)) {
      const Expressions names = variables(kernel_[id].type, true);
      for (std::size_t i = 0; i < names.size(); ++i) line(names[i], " = ", lanes[i], ";");
      lanes = names;
    }
    values_[id] = std::move(lanes);
  }

  void pausing_block(const Block& ids) {
    for (auto next = ids.begin(); next != ids.end();) {
      const auto end = std::find_if(next, ids.end(), [&](Id id) { return pauses_->within(id); });
      if (next != end) nest("if at == 0u", [&] { block({next, end}); });
      if (end == ids.end()) return;
      pausing(*end);
      next = end + 1;
    }
  }

  void pause(int place, std::string_view state, std::string_view condition = "") {
    line("if at == 0u", condition, " { at = kLeaving; place = ", place, "u; waits = ", state,
         "; }");
    line("if at == ", place, "u { at = 0u; }");
  }

  void pausing(Id id) {
    const Instruction& in = kernel_[id];
    const auto [first, otherwise, end] = pauses_->places[id];
    const auto enters = [](int from, int to, const std::string& condition) {
      return cat("if (at == 0u", condition, ") || (at >= ", from, "u && at < ", to, "u)");
    };
    if (in.op == Op::barrier) return pause(first, "kAtBarrier");
    if (in.op == Op::branch) {
      nest(enters(first, otherwise, " && " + operand(in, 0)), [&] { pausing_block(in.body); });
      nest("else " + enters(otherwise, end, ""), [&] { pausing_block(in.otherwise); });
    } else if (in.op == Op::loop || in.op == Op::repeat) {
      nest(enters(first, end, ""), [&] { pausing_loop(id); });
    } else {
      pausing_shuffle(id);
    }
  }

  void pausing_loop(Id id) {
    const Instruction& in = kernel_[id];
    const DType dtype = in.type.dtype;
    std::string again = operand(in, 0);
    if (in.op == Op::loop) {
      values_[id] = variables(in.type, true);
      line("if at == 0u { ", values_[id][0], " = ", syntax_.literal({dtype, 0}), "; }");
      again = syntax_.call(Fn::less, dtype, {values_[id][0], again});
    }
    nest("while at != kLeaving && (at != 0u || " + again + ")", [&] {
      if (pauses_->tires[id]) pause(pauses_->places[id].first, "kRunning", " && fuel <= 0");
      if (target_.wgsl.max_iterations > 0) line("fuel -= ", pauses_->costs[id], ";");
      pausing_block(in.body);
      if (in.op != Op::loop) return;
      const Expressions terms{values_[id][0], syntax_.literal({dtype, 1})};
      line("if at == 0u { ", terms[0], " = ", syntax_.call(Fn::add, dtype, terms), "; }");
    });
  }

  void pausing_shuffle(Id id) {
    const Instruction& in = kernel_[id];
    const Expressions words = syntax_.to_words(values_[in.operands[0]], in.type.dtype);
    const Expressions results = variables({DType::u32, static_cast<int>(words.size())}, true);
    swaps_ = true;
    for (int place = pauses_->places[id].first, i = 0; i < std::ssize(words); ++i) {
      line("if at == 0u { swap[thread] = ", words[i], "; }");
      pause(place++, "kShuffling");
      line("if at == 0u { ", results[i], " = swap[", partner(in), "]; }");
      pause(place++, "kShuffling");
    }
    values_[id] = syntax_.from_words(results, in.type.dtype, in.type.lanes);
  }

  /// Makes what has been written the function `advance`, and writes the entry point's body.
  void run_in_rounds() {
    rounds_.threads = kernel_.threads;
    rounds_.round_cost = pauses_->round_cost;
    rounds_.max_iterations = target_.wgsl.max_iterations;
    rounds_.has_memory = accesses_.contains(kWorkgroupMemory);
    if (swaps_) {
      rounds_.save += cat("    put(", rounds_.words, ", swap[thread]);\n");
      rounds_.restore += cat("    swap[thread] = got(", rounds_.words++, ");\n");
    }
    for (const Access access : {Access::load1, Access::store1}) {
      if (rounds_.state_words() == 0) break;
      use(access, kSavedState);
      if (rounds_.has_memory) use(access, kWorkgroupMemory);
    }
    globals_ += cat(rounds_.declarations(), "fn advance(thread: u32, group: vec3u) -> u32 {\n",
                    "  var place = 0u;\n  var waits = kDone;\n", text_,
                    "  at = place;\n  return waits;\n}\n");
    text_ = rounds_.entry();
  }

  std::optional<Pauses> pauses_;
  Rounds rounds_;
  std::set<int> scalar_words_;
  std::string globals_;
  /// Whether threads may pass values to each other through a buffer.
  bool shares_buffers_ = false;
  bool swaps_ = false;
};

}  // namespace
}  // namespace treadle::wgsl

namespace treadle {

std::string print_wgsl(const kernel::Kernel& kernel, const Target& target) {
  return wgsl::Printer(kernel, target).print();
}

}  // namespace treadle
