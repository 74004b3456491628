#include "codegen/wgsl_pauses.h"

#include <algorithm>

#include "base/text.h"
#include "codegen/wgsl_interface.h"
#include "codegen/wgsl_syntax.h"

namespace treadle::wgsl {
namespace {

using kernel::Block;
using kernel::Id;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Op;

constexpr std::int64_t kEndless = std::int64_t{1} << 30;
/// Loops that repeat no more than this in all never pause.
constexpr std::int64_t kShort = 256;
/// An estimate of how often an update that compares must try.
constexpr int kAttempts = 32;
/// Up to 16 threads share one count of iterations, and may spend it in different loops. Saving and
/// restoring the workgroup's memory take from it too.
constexpr int kFuelDivisor = 24;
/// A thread saves where it is and what it waits for, before its variables.
constexpr int kOwnWords = 2;

bool is_shuffle(const Instruction& in) { return in.op == Op::shuffle || in.op == Op::shuffle_xor; }
bool is_loop(const Instruction& in) { return in.op == Op::loop || in.op == Op::repeat; }

class Planner {
 public:
  Planner(const Kernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        iterations_(kernel.instructions.size()),
        varies_(iterations_.size()),
        stretches_(iterations_.size()) {}

  std::optional<Pauses> run() && {
    const int limit = target_.wgsl.max_iterations;
    const std::int64_t iterations = survey(kernel_.body, false);
    if (!shuffles_apart_ && (limit == 0 || iterations < limit)) return std::nullopt;
    pauses_.places.resize(iterations_.size());
    pauses_.kept.resize(iterations_.size());
    pauses_.tires.resize(iterations_.size());
    pauses_.costs.resize(iterations_.size());
    pauses_.round_cost = 1 + number(kernel_.body);
    divide(kernel_.body, ++stretch_count_);
    return std::move(pauses_);
  }

 private:
  /// Bounds how often the loops in a block repeat. `apart` is whether only some threads may come.
  std::int64_t survey(const Block& block, bool apart) {
    std::int64_t total = 0;
    for (const Id id : block) {
      const Instruction& in = kernel_[id];
      varies_[id] = in.op == Op::thread ? sees_threads(in) : may_vary(in);
      shuffles_apart_ = shuffles_apart_ || (apart && is_shuffle(in) && !is_native(in, target_));
      const bool inner = apart || varies_[id];
      const std::int64_t nested = survey(in.body, inner) + survey(in.otherwise, inner);
      iterations_[id] =
          std::min(is_loop(in) ? (count_of(in) + 1) * (nested + 1) : nested + hidden(in), kEndless);
      total = std::min(total + iterations_[id], kEndless);
    }
    return total;
  }

  static bool sees_threads(const Instruction& in) {
    return static_cast<kernel::Coordinate>(in.immediate) != kernel::Coordinate::width;
  }

  bool may_vary(const Instruction& in) const {
    return in.op == Op::variable || in.op == Op::atomic || in.op == Op::load || is_shuffle(in) ||
           std::ranges::any_of(in.operands, [&](Id operand) { return varies_[operand]; });
  }

  std::int64_t count_of(const Instruction& loop) const {
    const Instruction& count = kernel_[loop.operands[0]];
    if (count.op != Op::constant) return kEndless;
    return std::clamp<std::int64_t>(count.scalar().to_int(), 0, kEndless);
  }

  /// The iterations of loops that only the printer knows of.
  std::int64_t hidden(const Instruction& in) const {
    if (in.op == Op::atomic) return is_unsigned(in.type.dtype) ? 0 : kAttempts;
    const bool divides = in.op == Op::map && (in.fn() == Fn::div || in.fn() == Fn::rem) &&
                         bit_width(in.type.dtype) == 64 && !target_.wgsl.int64;
    return divides ? kPairDivisionSteps * in.type.lanes : 0;
  }

  /// Numbers the places in a block, and gives the fuel for one pass through it.
  std::int64_t number(const Block& block) {
    std::int64_t cost = 0;
    for (const Id id : block) {
      const Instruction& in = kernel_[id];
      const bool tires = is_loop(in) && target_.wgsl.max_iterations > 0 && iterations_[id] > kShort;
      Pauses::Places& places = pauses_.places[id];
      pauses_.tires[id] = tires;
      places.first = next_place_;
      if (tires || in.op == Op::barrier) ++next_place_;
      if (is_shuffle(in))
        next_place_ += 2 * in.type.lanes * (bit_width(in.type.dtype) > 32 ? 2 : 1);
      pauses_.costs[id] = 1 + number(in.body);
      places.otherwise = next_place_;
      pauses_.costs[id] += number(in.otherwise);
      places.end = next_place_;
      cost += tires || in.op == Op::branch ? pauses_.costs[id] : std::min(iterations_[id], kShort);
    }
    return cost;
  }

  /// Gives each run of instructions with no pause in it a number, and keeps what others use.
  void divide(const Block& block, int stretch) {
    for (const Id id : block) {
      const Instruction& in = kernel_[id];
      const bool pauses = pauses_.within(id);
      stretches_[id] = pauses ? ++stretch_count_ : stretch;
      for (const Id operand : in.operands) {
        if (stretches_[operand] != stretches_[id]) pauses_.kept[operand] = true;
      }
      divide(in.body, pauses ? ++stretch_count_ : stretch);
      divide(in.otherwise, pauses ? ++stretch_count_ : stretch);
      if (pauses) stretch = ++stretch_count_;
    }
  }

  const Kernel& kernel_;
  const Target& target_;
  std::vector<std::int64_t> iterations_;
  std::vector<bool> varies_;
  std::vector<int> stretches_;
  bool shuffles_apart_ = false;
  int next_place_ = 1;
  int stretch_count_ = 0;
  Pauses pauses_;
};

}  // namespace

bool is_native(const Instruction& shuffle, const Target& target) {
  const std::int64_t farthest = shuffle.op == Op::shuffle ? target.subgroup - 1 : shuffle.immediate;
  return farthest < target.wgsl.shuffle_width;
}

std::optional<Pauses> plan_pauses(const Kernel& kernel, const Target& target) {
  return Planner(kernel, target).run();
}

std::int64_t Rounds::state_words() const {
  return max_iterations > 0 ? std::int64_t{threads} * (kOwnWords + words) : 0;
}

std::string Rounds::declarations() const {
  std::string text = cat(R"(const kRunning = 1u;
const kShuffling = 2u;
const kAtBarrier = 4u;
const kDone = 8u;
const kTired = 16u;
const kLeaving = 0xffffffffu;
var<workgroup> votes: array<atomic<u32>, 3>;
var<private> at: u32;
var<private> fuel = )",
                         std::max(max_iterations / kFuelDivisor, 1), ";\n");
  if (max_iterations == 0) return text;
  const auto place = cat("mine + u32(number + ", kOwnWords, ") * ", threads, "u");
  return cat(text, "var<private> mine: u32;\n",                                        //
             "fn put(number: i32, word: u32) { state_store1(", place, ", word); }\n",  //
             "fn got(number: i32) -> u32 { return state_load1(", place, "); }\n");
}

// Those that shuffle go on first, since others may be waiting for them at a barrier. The votes take
// turns, so that one is cleared a whole round away from its use. Older lavapipe also runs
// the lanes past the last thread, which see no vote at all and must leave.
std::string Rounds::entry() const {
  const bool saves = max_iterations > 0;
  const auto each_word = [&](std::string_view statement) {
    if (!has_memory) return std::string();
    return cat("    for (var i = thread; i < kWorkgroupWords; i += ", threads, "u) { ", statement,
               " }\n");
  };
  std::string text = "  var state = kRunning;\n";
  if (saves) {
    text += cat("  let block = ", Interface::kStateHeaderWords,
                "u + ((group.z * groups.y + group.y) * groups.x + group.x) * (", state_words(),
                "u + kWorkgroupWords);\n  let memory = block + ", state_words(), R"(u;
  mine = block + thread;
  if got(-1) != 0u {
    state = got(-1);
    at = got(-2);
)",
                restore, each_word("w_store1(i, state_load1(memory + i));"), "  }\n");
  }
  text +=
      cat(R"(  if thread == 0u { atomicStore(&votes[0], 0u); }
  workgroupBarrier();
  var seen = kRunning;
  for (var turn = 0u; (seen & kTired) == 0u && (seen & ~kDone) != 0u; turn = (turn + 1u) % 3u) {
    if state == kRunning { state = advance(thread, group); }
)",
          saves ? cat("    fuel -= ", round_cost, ";\n") : "",
          R"(    atomicOr(&votes[turn], state | select(0u, kTired, fuel <= 0 && state != kDone));
    if thread == 0u { atomicStore(&votes[(turn + 1u) % 3u], 0u); }
    storageBarrier();
    workgroupBarrier();
    seen = atomicLoad(&votes[turn]);
    if state != kDone && (seen & (state - 1u)) == 0u { state = kRunning; }
  }
)");
  if (!saves) return text;
  return cat(text, R"(  put(-1, state);
  if seen != kDone {
    state_store1(0u, 1u);
    put(-2, at);
)",
             save, each_word("state_store1(memory + i, w_load1(i));"), "  }\n");
}

}  // namespace treadle::wgsl
