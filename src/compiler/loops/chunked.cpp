#include "compiler/loops/chunked.h"

#include <cmath>
#include <limits>

#include "compiler/index_maps.h"
#include "compiler/loops/costs.h"
#include "ops/ops.h"

namespace treadle::loops {
namespace {

using ops::Array;
using ops::Arrays;
using Kind = Role::Kind;
using Term = std::optional<Array>;

/// A state that grows more than this in one chunk could cancel against the offset by more digits
/// than a wider type has to spare.
constexpr double kMostGrowth = 1 << 26;

std::vector<ValueId> ids_of(const Arrays& arrays) {
  std::vector<ValueId> ids;
  ids.reserve(arrays.size());
  for (const Array& array : arrays) ids.push_back(array.id());
  return ids;
}

Array is_below(const Array& x, double limit) { return ops::abs(x) <= limit; }

/// A tensor of states has its unrolled axis first, then the chunks if it has any, then the lanes.
class Chunker {
 public:
  /// A loop that is `inner` only serves another, which checks what it finds.
  Chunker(Graph& graph, const LaneLoop& loop, std::int64_t chunk, const Target& target, bool inner)
      : graph_(graph), loop_(loop), base_(loop), target_(target), inner_(inner) {
    base_.chunk = chunk;
    base_.results.clear();
    base_.form.clear();
    base_.reason.clear();
    is_first_ =
        ops::equal(base_.read(ops::iota(graph, base_.chunks()), {{Kind::chunk}})[0], 0).id();
  }

  Arrays run(const Affine& affine) {
    std::vector<Array> ends;
    ends.reserve(affine.stages.size());
    for (const Stage& stage : affine.stages) {
      ends.push_back(predict(stage));
      start_from(base_, stage, read_before(base_, ends.back()));
    }
    if (trusted_) repair(affine, ends);
    return finish(affine);
  }

 private:
  /// What all chunks do to the state of a stage.
  struct Transitions {
    Array matrix;  ///< Its unrolled axes are the row and the colour.
    std::vector<Role> roles;
    /// The same with a first axis for the steps of a chunk, and the inputs for the colours.
    Term weights;
  };

  std::vector<Role> roles(int unrolled, std::optional<Role> time) const {
    std::vector<Role> all(unrolled);
    if (time) all.push_back(*time);
    for (int lane = 0; lane < std::ssize(loop_.lanes); ++lane) all.push_back({Kind::lane, lane});
    return all;
  }
  std::vector<Role> by_chunk() const { return roles(1, Role{Kind::chunk}); }

  DType own_type(const Stage& stage) const {
    return compute_type(loop_.body[loop_.states[stage.states[0]].now].type.dtype);
  }
  Array first_of(LaneLoop& loop, int state) const { return loop.scalar(loop_.states[state].first); }

  /// From the state after each chunk, that before it. The first chunk has none.
  Arrays read_before(LaneLoop& loop, const Array& ends) const {
    return loop.read(ops::slice(ops::pad(ends, 1, 1, 0), 1, 0, ends.size(1)), by_chunk());
  }

  void start_from(LaneLoop& loop, const Stage& stage, const Arrays& before) const {
    for (int i = 0; const int state : stage.states) {
      const Array first = first_of(loop, state);
      loop.states[state].first =
          ops::where(loop.scalar(is_first_), first, ops::cast(before[i++], first.dtype())).id();
    }
  }

  /// Adds states that start as `first` and follow the stage, and gives them. Any beyond the
  /// stage's own stand for its inputs, and are zero after the first step.
  static std::vector<Term> follow(LaneLoop& loop, const Stage& stage,
                                  const std::vector<Term>& first, DType dtype, bool linear) {
    std::vector<Term> now(first.size());
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (first[i]) now[i] = ops::input(loop.body, {dtype});
    }
    std::vector<Term> next = apply_stage(loop, stage, now, dtype, linear);
    next.resize(now.size());
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (!now[i]) continue;
      const Array zero = ops::Operand(0).in(loop.body, dtype);
      loop.states.push_back({now[i]->id(), first[i]->id(), next[i].value_or(zero).id()});
    }
    return now;
  }

  /// An entry of a transition. One that grows too much spoils every prediction after it.
  static Array checked(const Array& entry, const Array& on_diagonal) {
    if (!is_float(entry.dtype())) return entry;
    return ops::where(on_diagonal & ~is_below(entry, kMostGrowth),
                      std::numeric_limits<double>::quiet_NaN(), entry);
  }

  /// One matrix serves all chunks. A loop over one chunk finds it, with a lane for each of its
  /// columns, and one for the response to an impulse in each input.
  Transitions steady_transitions(const Stage& stage, DType dtype) const {
    LaneLoop loop = base_;
    loop.length = std::exchange(loop.chunk, 0);
    loop.reverse = false;
    const int colours = stage.colour_count();
    const auto inputs = static_cast<int>(stage.inputs.size());
    const Role columns{Kind::lane, std::ssize(loop.lanes)};
    loop.lanes.emplace_back(colours + inputs);
    const Array column = loop.read(ops::iota(graph_, colours + inputs), {columns})[0];
    std::vector<Term> first;
    for (int i = 0; i < stage.size() + inputs; ++i) {
      const int own = i < stage.size() ? stage.colours[i] : colours + i - stage.size();
      first.emplace_back(ops::cast(ops::equal(column, own), dtype));
    }
    const std::vector<Term> now = follow(loop, stage, first, dtype, true);
    std::vector<ValueId> entries;
    std::vector<ValueId> responses;
    for (int i = 0; i < stage.size(); ++i) {
      entries.push_back(checked(*now[i], ops::equal(column, stage.colours[i])).id());
      responses.push_back(
          std::ranges::find(loop.states, now[i]->id(), &LaneLoop::State::now)->next);
    }
    const std::vector<Role> lanes = loop.keep_lanes_of(entries);
    const auto around_lanes = [&](std::vector<Role> before, Role last) {
      before.insert(before.end(), lanes.begin(), lanes.end());
      std::erase(before, columns);
      before.insert(before.end(), {{}, last});
      return before;
    };
    loop.write(around_lanes({}, columns), {stage.size()}, entries);
    loop.write(around_lanes({{Kind::step}}, columns), {stage.size()}, responses);
    const Arrays found = loop.add_to(graph_);
    Transitions transitions{ops::slice(found[0], -1, 0, colours), around_lanes({}, {})};
    if (inputs > 0) transitions.weights = ops::flip(ops::slice(found[1], -1, colours, inputs), 0);
    return transitions;
  }

  /// The state after each whole chunk, as a sum over its inputs. That is less work than stepping.
  Array weighted_sums(const Stage& stage, DType dtype, const Transitions& transitions) const {
    LaneLoop loop = base_;
    std::vector<Role> by_step = transitions.roles;
    by_step.insert(by_step.begin(), {Kind::within});
    const Arrays weights = loop.read(*transitions.weights, by_step);
    const Arrays zeros(stage.size(), ops::Operand(0).in(loop.body, dtype));
    Arrays first;
    for (const int state : stage.states) first.push_back(ops::cast(first_of(loop, state), dtype));
    first = transform(stage, loop.read(transitions.matrix, transitions.roles), first, zeros);
    Arrays sums;
    for (auto weight = weights.begin(); const Array& start : first) {
      const ValueId state = loop_.states[stage.states[sums.size()]].now;
      const std::vector<bool> reaches = loop_.find_needed({state});
      Array next = sums.emplace_back(ops::input(loop.body, {dtype}));
      for (const ValueId input : stage.inputs) {
        if (reaches[input])
          next = multiply_add(*weight, ops::cast(loop.scalar(input), dtype), next);
        ++weight;
      }
      loop.states.push_back(
          {sums.back().id(), ops::where(loop.scalar(is_first_), start, 0).id(), next.id()});
    }
    loop.write(by_chunk(), {stage.size()}, ids_of(sums));
    return loop.add_to(graph_)[0];
  }

  /// `offsets` + `matrix` · `state`. A row that has any entry also takes its own.
  static Arrays transform(const Stage& stage, const Arrays& matrix, const Arrays& state,
                          Arrays offsets) {
    for (int row = 0; row < stage.size(); ++row) {
      for (int column = 0; column < stage.size() && stage.has_row(row); ++column) {
        if (row != column && !stage.reaches[row][column]) continue;
        const Array entry = matrix[row * stage.colour_count() + stage.colours[column]];
        offsets[row] = multiply_add(entry, state[column], offsets[row]);
      }
    }
    return offsets;
  }

  /// Has `summary` find each chunk's own matrix too.
  void write_transitions(LaneLoop& summary, const Stage& stage, DType dtype) const {
    const int colours = stage.colour_count();
    std::vector<ValueId> entries(static_cast<std::size_t>(stage.size()) * colours, LaneLoop::kNone);
    for (int colour = 0; colour < colours; ++colour) {
      std::vector<Term> first(stage.size());
      for (int row = 0; row < stage.size(); ++row) {
        for (int column = 0; column < stage.size(); ++column) {
          if (stage.colours[column] != colour || (row != column && !stage.reaches[row][column]))
            continue;
          first[row] = ops::Operand(row == column ? 1 : 0).in(summary.body, dtype);
        }
      }
      for (int row = 0; const Term& entry : follow(summary, stage, first, dtype, true)) {
        const Array own =
            ops::Operand(stage.colours[row] == colour ? 1 : 0).in(summary.body, DType::boolean);
        if (entry) entries[row * colours + colour] = checked(*entry, own).id();
        ++row;
      }
    }
    summary.write(roles(2, Role{Kind::chunk}), {stage.size(), colours}, std::move(entries));
  }

  /// A loop whose first result is the state after each chunk, from `before` and less `guess`.
  LaneLoop summary_of(const Stage& stage, DType dtype, const Term& guess) const {
    LaneLoop loop = base_;
    const Arrays before = guess ? read_before(loop, *guess) : Arrays();
    const Arrays after = guess ? loop.read(*guess, by_chunk()) : Arrays();
    std::vector<Term> first;
    for (int i = 0; const int state : stage.states) {
      first.emplace_back(ops::where(loop.scalar(is_first_), ops::cast(first_of(loop, state), dtype),
                                    guess ? ops::Operand(before[i++]) : 0));
    }
    Arrays ends;
    for (int i = 0; const Term& end : follow(loop, stage, first, dtype, false)) {
      ends.push_back(guess ? *end - after[i++] : *end);
    }
    loop.write(by_chunk(), {stage.size()}, ids_of(ends));
    return loop;
  }

  /// Steps from chunk to chunk, starting at zero. Gives the state after each, and for floats
  /// whether the last is finite. If it is, all are, since each passes through its own entry.
  Arrays connect(const Stage& stage, const Transitions& transitions, const Array& offsets) const {
    LaneLoop loop;
    loop.body = Graph(graph_.shared_guards());
    loop.lanes = loop_.lanes;
    loop.length = base_.chunks();
    const Arrays matrix = loop.read(transitions.matrix, transitions.roles);
    Arrays next = loop.read(offsets, roles(1, Role{Kind::step}));
    Arrays now;
    for (int i = 0; i < stage.size(); ++i) now.push_back(ops::input(loop.body, next[i].type()));
    Array finite = ops::Operand(1).in(loop.body, DType::boolean);
    next = transform(stage, matrix, now, next);
    for (int row = 0; row < stage.size(); ++row) {
      const Array zero = ops::Operand(0).in(loop.body, offsets.dtype());
      loop.states.push_back({now[row].id(), zero.id(), next[row].id()});
      finite = finite & ops::equal(now[row] - now[row], 0);
    }
    loop.write(roles(1, Role{Kind::step}), {stage.size()}, ids_of(next));
    if (is_float(offsets.dtype())) loop.write(roles(0, {}), {}, {finite.id()});

    const Affine affine = find_affine(loop);
    const std::int64_t chunk = choose_chunk(loop, affine, target_);
    return chunk == 0 ? loop.add_to(graph_)
                      : Chunker(graph_, loop, chunk, target_, true).run(affine);
  }

  void trust_if(const Array& condition) { trusted_ = trusted_ ? *trusted_ & condition : condition; }

  /// The state of a stage after each chunk.
  Array predict(const Stage& stage) {
    const DType dtype = wide_type(own_type(stage), target_);
    LaneLoop summary = summary_of(stage, dtype, {});
    if (!stage.has_rows()) return summary.add_to(graph_)[0];
    if (stage.varies) write_transitions(summary, stage, dtype);
    const Arrays summed = summary.add_to(graph_);
    const Transitions transitions = stage.varies
                                        ? Transitions{summed[1], roles(2, Role{Kind::step})}
                                        : steady_transitions(stage, dtype);
    const Array offsets =
        transitions.weights ? weighted_sums(stage, dtype, transitions) : summed[0];
    const Arrays guess = connect(stage, transitions, offsets);
    if (inner_ || !is_float(dtype)) return guess[0];
    trust_if(guess[1]);
    if (dtype != own_type(stage)) return guess[0];

    // With no wider type, the chunks run again from the guess, and what they miss it by is carried
    // on in the same way. That squares the guess's relative error, which must leave no digit wrong.
    const Array missed = summary_of(stage, dtype, guess[0]).add_to(graph_)[0];
    const Array correction = connect(stage, transitions, missed)[0];
    const auto largest = [&](const Array& x) {
      return ops::max(ops::abs(ops::slice(x, 1, 0, base_.chunks() - 1)), {1});
    };
    const double tolerance = std::ldexp(1, dtype == DType::f64 ? -26 : -11);
    trust_if(ops::reduce(Fn::bit_and, largest(correction) <= largest(guess[0]) * tolerance, {0}));
    return guess[0] + correction;
  }

  /// Steps through the lanes that cannot be trusted, and has the last pass start from there.
  void repair(const Affine& affine, const Arrays& predicted) {
    LaneLoop whole = loop_;
    whole.results.clear();
    whole.form.clear();
    whole.reason.clear();
    whole.wanted = (~whole.read(*trusted_, roles(0, {}))[0]).id();
    for (const Stage& stage : affine.stages) {
      Arrays next;
      for (const int state : stage.states)
        next.push_back(ops::widen(whole.scalar(whole.states[state].next)));
      whole.write(roles(1, Role{Kind::passed, base_.chunk}), {stage.size()}, ids_of(next));
    }
    const Arrays stepped = whole.add_to(graph_);
    const Array trusted = base_.read(*trusted_, roles(0, {}))[0];
    for (std::size_t i = 0; i < stepped.size(); ++i) {
      Arrays before = read_before(base_, stepped[i]);
      for (int row = 0; const Array& guess : read_before(base_, predicted[i])) {
        before[row] = ops::where(trusted, ops::cast(guess, stepped[i].dtype()), before[row]);
        ++row;
      }
      start_from(base_, affine.stages[i], before);
    }
  }

  Arrays finish(const Affine& affine) {
    base_.results = loop_.results;
    base_.form = loop_.form;
    base_.reason = loop_.reason;
    for (const auto [number, fn] : affine.tallies) {
      LaneLoop::Port& port = base_.results[number];
      port.roles.insert(port.roles.begin(), {Kind::chunk});
      port.type.shape.insert(port.type.shape.begin(), base_.chunks());
      for (ValueId& scalar : port.scalars) {
        LaneLoop::State& state = *std::ranges::find(base_.states, scalar, &LaneLoop::State::now);
        const Array neutral = ops::constant(base_.body, Scalar::identity(fn, port.type.dtype));
        state.first = ops::where(base_.scalar(is_first_), base_.scalar(state.first), neutral).id();
        scalar = ops::widen(base_.scalar(scalar)).id();
      }
      port.type.dtype = compute_type(port.type.dtype);
    }
    Arrays results = base_.add_to(graph_);
    for (const auto [number, fn] : affine.tallies) {
      results[number] =
          ops::cast(ops::reduce(fn, results[number], {0}), loop_.results[number].type.dtype);
    }
    return results;
  }

  Graph& graph_;
  const LaneLoop& loop_;
  LaneLoop base_;  ///< The loop in chunks, in which the stages so far start right.
  const Target& target_;
  bool inner_;
  ValueId is_first_;  ///< Whether the chunk is the first.
  Term trusted_;      ///< By lane.
};

}  // namespace

Arrays add_chunked(Graph& graph, const LaneLoop& loop, const Affine& affine, std::int64_t chunk,
                   const Target& target) {
  return Chunker(graph, loop, chunk, target, false).run(affine);
}

}  // namespace treadle::loops
