#include "offload/tape.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <map>
#include <memory>

#include "base/error.h"

namespace treadle::offload {
namespace {

using trace::Code;
using trace::Node;

static_assert(std::has_unique_object_representations_v<Step>);

constexpr std::size_t kMostSteps = std::size_t{1} << 20;
constexpr std::size_t kDeepest = 256;
/// A length and three sizes.
constexpr int kSizes = 4;

std::uint32_t next_serial() {
  static std::atomic<std::uint32_t> counter = 0;
  const std::uint32_t serial = ++counter;
  return serial != 0 ? serial : ++counter;
}

/// Appends to a tape, and checks that each step uses only what it can see.
class Recorder {
 public:
  void start() {
    serial_ = next_serial();
    tape.resize(trace::kBuiltins, {Code::builtin, DType::i32});
    frozen = nullptr;
    owners_.resize(trace::kBuiltins, 0);
    blocks_.assign(1, {0, 0});
    closed_.assign(1, Step::kNone);
  }

  Node first() const { return {0, serial_}; }
  bool is_balanced() const { return blocks_.size() == 1; }

  std::int32_t operand(Node node) const {
    if (node.trace == 0) return Step::kNone;
    if (node.trace != serial_ || closed_[owners_[node.step]] != Step::kNone) refuse(node);
    return node.step;
  }

  /// Inlined, so that the step is written straight to the tape. It is most of what a launch costs.
  [[gnu::always_inline]] Node add(Step step) {
    if (tape.size() == kMostSteps) refuse_length();
    // Every block can see a constant.
    owners_.push_back(step.code == Code::constant ? 0 : blocks_.back().number);
    tape.emplace_back() = step;
    return {static_cast<std::int32_t>(tape.size()) - 1, serial_};
  }

  /// Makes the next step the first of a block.
  void open() {
    if (blocks_.size() > kDeepest) {
      fail(ErrorKind::unsupported, "a kernel's branches and loops nest deeper than the limit of ",
           kDeepest);
    }
    blocks_.emplace_back(static_cast<std::int32_t>(closed_.size()),
                         static_cast<std::int32_t>(tape.size()));
    closed_.push_back(Step::kNone);
  }

  void close() {
    ensure(!is_balanced(), "no block is open");
    closed_[blocks_.back().number] = blocks_.back().opener;
    blocks_.pop_back();
  }

  Tape tape;
  std::shared_ptr<const Tape> frozen;  ///< If set, it stands for `tape`.

 private:
  struct Block {
    std::int32_t number;
    std::int32_t opener;
  };

  [[noreturn]] void refuse(Node node) const {
    if (node.trace != serial_) {
      fail(ErrorKind::argument, "a kernel uses a traced value that was kept from another kernel, ",
           "or from an earlier launch. Pass values between launches in a region");
    }
    fail(ErrorKind::argument, "a traced value is used after the end of the branch or loop at ",
         tape[closed_[owners_[node.step]]].where(),
         " that made it. Declare a Var before that, and assign to it");
  }
  [[noreturn]] static void refuse_length() {
    fail(ErrorKind::unsupported, "a kernel has more than the limit of ", kMostSteps,
         " operations. A native loop is unrolled: use for_ instead");
  }

  std::uint32_t serial_ = 0;
  std::vector<std::int32_t> owners_;  ///< By step: the block that it belongs to.
  std::vector<std::int32_t> closed_;  ///< By block: the step that opened it, once it has ended.
  std::vector<Block> blocks_;         ///< Those that are open.
};

/// Set while this thread runs a kernel's lambda.
constinit thread_local Recorder* active = nullptr;

[[noreturn]] void refuse_outside() {
  fail(ErrorKind::argument, "a traced value or operation is used outside a kernel. They exist ",
       "only while a launch runs the kernel's lambda, and on that thread");
}

Recorder& recorder() {
  Recorder* const current = active;
  if (current == nullptr) refuse_outside();
  return *current;
}

Step located(Code code, DType dtype, const trace::Where& where) {
  return {.code = code,
          .dtype = dtype,
          .line = where.line(),
          .immediate = std::bit_cast<std::uint64_t>(where.file_name())};
}

}  // namespace

const char* Step::file() const {
  return immediate != 0 ? std::bit_cast<const char*>(immediate) : "";
}

std::string Step::where() const { return cat(file(), ':', line); }

bool same(const Tape& a, const Tape& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(Step)) == 0;
}

const Tape& record(const trace::Body& body) {
  if (active != nullptr) fail(ErrorKind::argument, "a kernel cannot launch a kernel");
  thread_local Recorder own;
  own.start();
  const auto stop = [](Recorder*) { active = nullptr; };
  const std::unique_ptr<Recorder, decltype(stop)> running(active = &own, stop);
  body();
  if (!running->is_balanced()) {
    fail(ErrorKind::argument, "an exception left a branch or loop of a kernel unfinished");
  }
  return running->frozen ? *running->frozen : running->tape;
}

std::vector<Use> uses_of(const Tape& tape) {
  struct Facts {
    bool written = false;
    bool needed = false;  ///< It is read, or walked under a condition.
    int unwritten = 0;    ///< Elements of its views that may keep their value.
  };
  std::map<int, Facts> parameters;
  std::map<int, int> pending;  // The blocks of `own` steps that no store has followed yet.
  std::vector<int> blocks{0};
  for (int number = 0; number < std::ssize(tape); ++number) {
    const Step& step = tape[number];
    if (is_parameter(step.code)) parameters[number];
    if (opens_block(step.code)) blocks.push_back(number);
    if (step.code == Code::close) blocks.pop_back();
    const auto found = parameters.find(step.operands[0]);
    if (step.code < Code::view || found == parameters.end()) continue;

    Facts& facts = found->second;
    facts.written = facts.written || step.code == Code::store || is_atomic(step.code);
    facts.needed = facts.needed || step.code == Code::load || is_atomic(step.code) ||
                   (step.code == Code::view && blocks.size() > 1);
    if (step.code == Code::own) {
      pending[number] = blocks.back();
      ++facts.unwritten;
    } else if (const auto own = pending.find(step.operands[1]);
               step.code == Code::store && own != pending.end() && own->second == blocks.back()) {
      pending.erase(own);
      --facts.unwritten;
    }
  }
  const bool escapes = std::ranges::any_of(tape, is_escape, &Step::code);
  std::vector<Use> uses;
  uses.reserve(parameters.size());
  for (const auto& [number, facts] : parameters) {
    uses.push_back(
        {facts.written, facts.written && !facts.needed && facts.unwritten == 0 && !escapes});
  }
  return uses;
}

namespace trace {

Node builtins() { return recorder().first(); }

Node constant(DType dtype, std::uint64_t bits) {
  return recorder().add({.code = Code::constant, .dtype = dtype, .immediate = bits});
}

Node compute(Code code, DType dtype, Node a, Node b, Node c) {
  Recorder& to = recorder();
  return to.add({.code = code,
                 .dtype = dtype,
                 .operands = {to.operand(a), to.operand(b), to.operand(c), Step::kNone}});
}

Node act(Code code, DType dtype, Where where, Node a, Node b, Node c, Node d) {
  Recorder& to = recorder();
  Step step = located(code, dtype, where);
  step.operands = {to.operand(a), to.operand(b), to.operand(c), to.operand(d)};
  if (opens_block(code)) to.open();
  if (code == Code::close) to.close();
  return to.add(step);
}

Node declare(Code code, DType dtype, std::int64_t count, Where where) {
  Recorder& to = recorder();
  Step step = located(code, dtype, where);
  if (count < 0 || count > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorKind::argument, "the shared array at ", step.where(), " cannot have ", count,
         " elements");
  }
  step.operands[0] = static_cast<std::int32_t>(count);
  const Node array = to.add(step);
  if (code != Code::scalar && code != Code::local) {
    for (int i = 0; i < kSizes; ++i) to.add({Code::size, DType::i32});
  }
  return array;
}

void refuse_number(DType dtype, double number) {
  fail(ErrorKind::argument, "a kernel uses the number ", number, " as ", dtype,
       ", which cannot hold it");
}

Body freeze(const Body& body) {
  return [tape = std::make_shared<const Tape>(record(body))] { recorder().frozen = tape; };
}

}  // namespace trace
}  // namespace treadle::offload
