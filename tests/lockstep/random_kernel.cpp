#include "random_kernel.h"

#include <cstring>

#include "../core/random.h"
#include "tiles/maths.h"

namespace treadle::test {
namespace {

using namespace kernel;

constexpr std::array<std::array<int, 3>, 14> kShapes{{{1, 1, 1},
                                                      {3, 1, 1},
                                                      {16, 1, 1},
                                                      {37, 1, 1},
                                                      {64, 1, 1},
                                                      {96, 1, 1},
                                                      {16, 4, 1},
                                                      {32, 2, 2},
                                                      {8, 8, 1},
                                                      {5, 3, 2},
                                                      {2, 3, 7},
                                                      {1, 20, 1},
                                                      {1, 6, 3},
                                                      {19, 3, 1}}};
constexpr std::array kIntegers{DType::i32, DType::i32, DType::i32, DType::i64,
                               DType::u32, DType::u64, DType::i16};
constexpr std::array kAtomicTypes{DType::i32, DType::u32, DType::i64,
                                  DType::u64, DType::f32, DType::f64};
constexpr int kInputLength = 150;
constexpr int kResults = 4;
constexpr int kBins = 8;

/// Who is sure to run a block together.
enum class Company : std::uint8_t { workgroup, subgroup, nobody };

class Generator {
 public:
  Generator(int seed, Grid grid)
      : random_(seed),
        shape_(random_.pick(kShapes)),
        threads_(shape_[0] * shape_[1] * shape_[2]),
        out_(shape_, grid),
        subgroups_(random_.one_in(2)) {}

  Trial make() && {
    trial_.scalars = {random_.between(1, 3), random_.between(1, 2), random_.between(1, 2),
                      4L * threads_,         kInputLength,          random_.between(0, 40)};
    declare();
    out_.escapable([&](Variable flag) {
      block(Company::workgroup, 3, random_.between(5, 12));
      exits_.push_back(flag);
      block(Company::nobody, 2, 2);
    });
    for (const Variable& variable : variables_) emit(variable.get());
    out_.barrier();
    out_.branch(flat_ < number(kBins), [&] {
      out_.atomic(update_, totals_, flat_, out_.always(),
                  out_.load_at(bins_, flat_, out_.always()));
    });
    trial_.kernel = out_.finish_threads();
    return std::move(trial_);
  }

 private:
  Value number(std::int64_t value) { return out_.constant(DType::i32, value); }
  static Value call(Fn fn, Value a, Value b) {
    return apply(fn, {a, cast(b, a.dtype())}, Target{});
  }
  Value below(Value value, int limit) {
    return cast(call(Fn::rem, cast(value, DType::u32), number(limit)), DType::i32);
  }

  MemoryRef buffer(Memory::Kind kind, DType dtype, std::int64_t count) {
    auto& bytes = trial_.buffers.emplace_back(count * byte_width(dtype));
    for (std::int64_t i = 0; i < count; ++i) {
      const Scalar value = Scalar::of(dtype, random_.between(-9, 30));
      std::memcpy(&bytes[i * byte_width(dtype)], &value.bits, byte_width(dtype));
    }
    return out_.next_buffer(kind, dtype);
  }

  void declare() {
    const DType bin = random_.pick(kAtomicTypes);
    update_ = static_cast<Atomic>(random_.between(0, is_float(bin) ? 2 : 5));
    population_ =
        static_cast<int>(trial_.scalars[0] * trial_.scalars[1] * trial_.scalars[2]) * threads_;
    input_ =
        buffer(Memory::Kind::input,
               random_.pick(std::array{DType::i32, DType::f32, DType::u8, DType::i64, DType::f16}),
               kInputLength);
    results_ = buffer(Memory::Kind::output, DType::i32, std::int64_t{population_} * kResults);
    totals_ = buffer(Memory::Kind::output, bin, kBins);
    cells_ = buffer(Memory::Kind::output, bin, population_);
    choices_ = buffer(Memory::Kind::input, DType::u8, population_);
    for (std::byte& choice : trial_.buffers.back()) choice &= std::byte{kBins - 1};
    length_ = out_.next_size();
    bins_ = out_.static_array(bin, kBins);
    board_ = random_.one_in(2) ? out_.dynamic_array(DType::i32)
                               : out_.static_array(DType::i32, threads_);

    Value workgroup = number(0);
    for (int axis = 2; axis >= 0; --axis)
      workgroup = workgroup * out_.workgroup_count(axis) + out_.workgroup_id(axis);
    flat_ = out_.coordinate(Coordinate::flat);
    global_ = workgroup * number(threads_) + flat_;
    shared_ = {out_.next_scalar(DType::i32), workgroup, out_.workgroup_id(0), number(2)};
    values_ = {flat_, global_, out_.coordinate(Coordinate::x), out_.coordinate(Coordinate::y),
               out_.coordinate(Coordinate::z)};
    if (subgroups_) values_.push_back(out_.coordinate(Coordinate::member));
    for (int i = 0; i < 3; ++i) variables_.push_back(out_.variable(integer(1)));
    out_.loop_over(flat_, number(kBins), number(threads_),
                   [&](Value i) { out_.store_at(bins_, i, out_.always(), out_.constant(bin, 1)); });
    out_.barrier();
  }

  Value leaf() {
    // Some lanes of a vector near these wrap, and others do not.
    constexpr std::array<std::int64_t, 3> kEdges{0x7FFFFFF9, -5, -0x7FFFFFFB};
    switch (random_.between(0, 7)) {
      case 0: return number(random_.one_in(4) ? random_.pick(kEdges) : random_.between(-3, 40));
      case 1: return number(random_.between(1, 5));
      case 2: return random_.pick(shared_);
      case 3: return variables_.empty() ? flat_ : random_.pick(variables_).get();
      case 4: return values_.back();
      default: return random_.pick(values_);
    }
  }

  Value integer(int depth) {
    if (depth == 0 || random_.one_in(5)) return leaf();
    const Value a = integer(depth - 1);
    switch (random_.between(0, 9)) {
      case 0: return cast(a, random_.pick(kIntegers));
      case 1: {
        const Value scale = number(random_.between(-4, 4));
        return read(random_.one_in(3) ? call(Fn::add, flat_ * scale, leaf()) : a);
      }
      case 2: {
        const Value test = condition(depth - 1);
        return select(test, a, cast(leaf(), a.dtype()));
      }
      case 3: return cast(cast(a, DType::f32) * out_.constant(DType::f32, 0.5), DType::i32);
      case 4: {
        const Fn fn = random_.pick(std::array{Fn::div, Fn::rem, Fn::bit_and, Fn::bit_xor,
                                              Fn::shift_left, Fn::shift_right});
        return call(fn, a, leaf());
      }
      default: {
        const Fn fn = random_.pick(
            std::array{Fn::add, Fn::add, Fn::add, Fn::sub, Fn::sub, Fn::mul, Fn::min, Fn::max});
        return call(fn, a, integer(depth - 1));
      }
    }
  }

  /// Reads the input as a checked argument is read.
  Value read(Value index) {
    if (random_.one_in(6)) return cast(out_.load_at(input_, flat_, out_.always()), DType::i32);
    const Value wide = cast(index, DType::i64);
    const Value limit = random_.one_in(2) ? length_ : wide.like(kInputLength);
    const Value inside = bitcast(wide, DType::u64) < bitcast(limit, DType::u64);
    if (!variables_.empty() && random_.one_in(2)) {
      const Variable note = variables_.front();
      const Value old = note.get();
      note.set(select(inside, old, cast(index, old.dtype())));
    }
    return cast(out_.load_at(input_, wide, inside), DType::i32);
  }

  Value condition(int depth) {
    if (depth > 0 && random_.one_in(3)) {
      const Value a = condition(depth - 1);
      const Value b = condition(depth - 1);
      return random_.pick(std::array{a & b, a | b, ~a});
    }
    if (random_.one_in(3)) {  // The test of an edge, which some workgroups pass whole.
      const Value index = global_ + number(random_.between(-2, 2));
      const Value limit =
          random_.one_in(2) ? cast(length_, DType::i32) : number(random_.between(0, 2));
      return random_.pick(std::array{index < limit, limit < index, index <= limit, limit <= index});
    }
    const Fn fn =
        random_.pick(std::array{Fn::less, Fn::less, Fn::less_equal, Fn::equal, Fn::not_equal});
    const Value a = integer(depth);
    return call(fn, a, integer(std::min(depth, 1)));
  }

  /// A small count on which the whole company agrees.
  Value agreed(Company company) {
    if (company == Company::nobody) return below(integer(2), 4);
    Value value = random_.pick(shared_);
    if (company == Company::subgroup) value = value + out_.coordinate(Coordinate::subgroup);
    // No analysis can tell that this adds the same in all threads.
    if (random_.one_in(3)) value = value + call(Fn::div, flat_, number(threads_));
    return below(value, 4);
  }

  /// Mixes a value into one of this thread's results.
  void emit(Value value) {
    const Value slot = number(random_.between(0, kResults - 1));
    const Value place = random_.one_in(4) ? global_ + below(value, kResults) * number(population_)
                                          : global_ + slot * number(population_);
    const Value mask = random_.one_in(4) ? condition(1) : out_.always();
    const Value wide = cast(value, DType::i64);
    const Value folded = cast(wide ^ call(Fn::shift_right, wide, number(31)), DType::i32);
    out_.store_at(results_, place, mask, out_.load_at(results_, place, mask) * number(31) + folded);
  }

  void block(Company company, int depth, int length) {
    const std::array sizes{values_.size(), shared_.size(), variables_.size()};
    const std::size_t outermost = variables_.size();
    for (int i = 0; i < length; ++i) statement(company, depth);
    if (variables_.size() > outermost && random_.one_in(2)) emit(variables_.back().get());
    values_.resize(sizes[0]);
    shared_.resize(sizes[1]);
    variables_.resize(sizes[2]);
  }

  void statement(Company company, int depth) {
    if (random_.one_in(12)) return random_.one_in(2) ? count_visits() : compare_twice();
    switch (random_.between(0, depth > 0 ? 12 : 7)) {
      case 0: return values_.push_back(integer(3));
      case 1: return variables_.push_back(out_.variable(integer(1)));
      case 2:
      case 3: {
        const Variable variable = random_.one_in(2) ? variables_.back() : random_.pick(variables_);
        const Value old = variable.get();
        return variable.set(random_.one_in(2) ? call(Fn::add, old, random_.pick(shared_))
                                              : cast(integer(2), old.dtype()));
      }
      case 4: return emit(integer(3));
      case 5: return update();
      case 6:
      case 7: return cooperate(company);
      default: break;
    }
    if (random_.one_in(2))
      company =
          std::max(company, subgroups_ && random_.one_in(3) ? Company::subgroup : Company::nobody);
    if (random_.one_in(6)) return tested_loop(company, depth - 1);
    random_.one_in(2) ? branch(company, depth - 1) : loop(company, depth - 1);
  }

  /// A variable that is only ever used in a branch, which other lanes take in each round.
  void count_visits() {
    const Variable visits = out_.variable(random_.one_in(2) ? flat_ : number(0));
    out_.count_to(number(3), [&](Value round) {
      out_.branch(below(flat_ + round, 3) < number(2), [&] {
        visits.set(visits.get() + number(1));
        emit(visits.get());
      });
    });
  }

  /// A comparison that the one around it decides, or only just fails to.
  void compare_twice() {
    const Value limit = random_.one_in(2) ? number(random_.between(0, 5)) : below(leaf(), 8);
    const auto compare = [&](Value index) {
      return random_.pick(std::array{index < limit, limit < index, index <= limit, limit <= index});
    };
    const auto again = [&] {
      emit(select(compare(flat_ + number(random_.between(-1, 1))), number(1), number(2)));
    };
    out_.branch(compare(flat_), again, again);
  }

  void update() {
    const DType dtype = out_[bins_].dtype;
    const Value value = cast(below(integer(2), 9), dtype);
    const Value mask = random_.one_in(3) ? condition(1) : out_.always();
    if (random_.one_in(3)) {
      const auto kind =
          random_.pick(std::array{update_, Atomic::exchange, Atomic::compare_exchange});
      const auto expected =
          kind == Atomic::compare_exchange ? std::optional(value.like(3)) : std::nullopt;
      return emit(cast(out_.atomic(kind, cells_, global_, mask, value, expected), DType::i32));
    }
    const MemoryRef memory = random_.one_in(2) ? bins_ : totals_;
    const Value bin = random_.one_in(4)
                          ? cast(out_.load_at(choices_, global_, out_.always()), DType::i32)
                          : below(integer(1), kBins);
    out_.atomic(update_, memory, bin, mask, value);
  }

  void cooperate(Company company) {
    const Value value = cast(integer(2), DType::i32);
    if (company == Company::nobody) {
      if (exits_.empty()) return emit(value);
      const Variable flag = random_.pick(exits_);
      return out_.branch(condition(1), [&] { out_.escape(flag); });
    }
    if (company == Company::workgroup && (!subgroups_ || random_.one_in(2))) {
      out_.store_at(board_, flat_, out_.always(), value);
      out_.barrier();
      values_.push_back(out_.load_at(board_, below(integer(1), threads_), out_.always()));
      shared_.push_back(out_.load_at(board_, number(threads_ / 2), out_.always()));
      out_.barrier();
    } else if (random_.one_in(3)) {
      const Value size = min(out_.coordinate(Coordinate::width),
                             number(threads_) - flat_ + out_.coordinate(Coordinate::member));
      values_.push_back(out_.shuffle(value, call(Fn::rem, below(leaf(), 64), size)));
    } else {
      const Fn fn = random_.pick(std::array{Fn::add, Fn::max, Fn::bit_or});
      values_.push_back(fn == Fn::bit_or ? out_.ballot(condition(1))
                                         : out_.subgroup_reduce(fn, value));
    }
    emit(values_.back());
  }

  void branch(Company company, int depth) {
    const Value test = company == Company::nobody ? condition(2) : agreed(company) < number(2);
    const int other_length = random_.between(0, 2);
    out_.branch(
        test, [&] { block(company, depth, random_.between(1, 3)); },
        [&] { block(company, depth, other_length); });
  }

  /// A loop with its test at the top.
  void tested_loop(Company company, int depth) {
    const Value count = agreed(company);
    const Value first = company == Company::nobody ? cast(leaf(), DType::i32) : number(0);
    const Variable counter = out_.variable(first);
    const Variable again = out_.variable(out_.always());
    out_.repeat(again, [&] {
      const Value test = counter.get() - first < count;
      again.set(test);
      out_.branch(test, [&] {
        emit(counter.get());
        block(company, depth, random_.between(1, 2));
        counter.set(counter.get() + number(1));
      });
    });
    if (random_.one_in(2)) emit(counter.get());
  }

  void loop(Company company, int depth) {
    const Value count = random_.one_in(4) ? number(random_.between(1, 3)) : agreed(company);
    const Value first =
        company == Company::nobody && random_.one_in(2) ? leaf() : number(random_.between(0, 1));
    const Value step = first.like(random_.between(1, 2));
    out_.escapable([&](Variable flag) {
      if (company == Company::nobody) exits_.push_back(flag);
      out_.loop_over(first, call(Fn::add, first, count), step, [&](Value counter) {
        values_.push_back(counter);
        block(company, depth, random_.between(1, 3));
        if (company != Company::nobody && random_.one_in(3)) {
          out_.branch(agreed(company) < cast(counter, DType::i32), [&] { out_.escape(flag); });
          block(company, depth, 1);
        }
        values_.pop_back();
      });
      if (company == Company::nobody) exits_.pop_back();
    });
  }

  Random random_;
  std::array<int, 3> shape_;
  int threads_;
  ThreadBuilder out_;
  bool subgroups_;
  int population_ = 0;
  Atomic update_ = Atomic::add;
  MemoryRef input_, choices_, results_, totals_, cells_, bins_, board_;
  Value length_, flat_, global_;
  std::vector<Value> values_;
  std::vector<Value> shared_;  ///< Those that are the same in the whole workgroup.
  std::vector<Variable> variables_;
  std::vector<Variable> exits_;
  Trial trial_;
};

}  // namespace

Trial random_kernel(int seed, Grid grid) { return Generator(seed, grid).make(); }

}  // namespace treadle::test
