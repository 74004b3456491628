#include <gtest/gtest.h>

#include <cstring>

#include "random_kernel.h"

namespace treadle::test {
namespace {

using namespace kernel;
using Kind = checker::Fault::Kind;

/// Two workgroups of 64 threads, with a buffer of 128 floats and a shared array of 64.
class Checker : public testing::Test {
 protected:
  /// Marks what follows as coming from `line`.
  void at(int line) { out_.at({"user.cpp", line}); }
  Value number(int value) { return out_.constant(DType::i32, value); }
  Value load(MemoryRef memory, Value index) { return out_.load_at(memory, index, out_.always()); }
  void store(MemoryRef memory, Value index, Value value) {
    out_.store_at(memory, index, out_.always(), cast(value, DType::f32));
  }
  void add(MemoryRef memory, Value index, Value value) {
    out_.atomic(Atomic::add, memory, index, out_.always(), cast(value, DType::f32));
  }
  Value is_zero(Value value) { return value <= number(0); }

  std::optional<checker::Fault> check() {
    trial_ = {out_.finish_threads(), {2, 1, 1, 0}, {std::vector<std::byte>(128 * sizeof(float))}};
    return checker::check(trial_.kernel, trial_.arguments(), 16);
  }

  void expect(Kind kind, int line, std::string_view words) {
    const checker::Fault fault = check().value_or(checker::Fault{});
    EXPECT_EQ(fault.kind, kind) << fault.message;
    EXPECT_TRUE(fault.message.starts_with("user.cpp:" + std::to_string(line) + ": "))
        << fault.message;
    EXPECT_NE(fault.message.find(words), std::string::npos) << fault.message;
  }

  void expect_result(int index, float value) {
    EXPECT_EQ(check().value_or(checker::Fault{}).message, "");
    float result = 0;
    std::memcpy(&result, &trial_.buffers[0][index * sizeof(float)], sizeof(float));
    EXPECT_NEAR(result, value, 1e-5 * value);
  }

  ThreadBuilder out_{{64, 1, 1}, Grid::flat};
  MemoryRef buffer_ = out_.next_buffer(Memory::Kind::output, DType::f32);
  MemoryRef shared_ = out_.static_array(DType::f32, 64);
  Value x_ = out_.coordinate(Coordinate::x);
  Value id_ = out_.workgroup_id(0) * number(64) + x_;
  Trial trial_;
};

TEST_F(Checker, AcceptsAnExchangeAcrossABarrier) {
  store(shared_, x_, id_);
  out_.barrier();
  store(buffer_, id_, load(shared_, number(63) - x_));
  expect_result(65, 126);
}

TEST_F(Checker, FindsAMissingBarrier) {
  at(1);
  store(shared_, x_, id_);
  at(2);
  store(buffer_, id_, load(shared_, number(0)));
  expect(Kind::race, 2, "thread [0, 0, 0] of workgroup [0, 0, 0] writes it at user.cpp:1");
}

TEST_F(Checker, FindsAWriteAfterAnotherThreadsRead) {
  store(shared_, x_, id_);
  out_.barrier();
  at(1);
  store(buffer_, id_, load(shared_, number(63)));
  at(2);
  store(shared_, x_, x_);
  expect(Kind::race, 2, "reads it at user.cpp:1, with no barrier");
}

TEST_F(Checker, FindsARaceBetweenWorkgroupsDespiteBarriers) {
  out_.barrier();
  at(3);
  store(buffer_, x_, x_);
  out_.barrier();
  expect(Kind::race, 3, "workgroup [1, 0, 0] writes element 0 of a buffer");
}

TEST_F(Checker, FindsAPlainReadAmongAtomics) {
  add(buffer_, number(0), x_);
  at(4);
  out_.branch(number(126) < id_, [&] { store(buffer_, id_, load(buffer_, number(0))); });
  expect(Kind::race, 4, "atomically updates it");
}

TEST_F(Checker, FindsAReadOfWhatOnlyAnotherWorkgroupWrote) {
  out_.branch(id_ < number(64), [&] { store(shared_, x_, x_); });
  at(5);
  store(buffer_, id_, load(shared_, x_));
  expect(Kind::unwritten, 5, "workgroup [1, 0, 0]");
}

TEST_F(Checker, FindsAnIndexPastASharedArray) {
  at(6);
  store(shared_, x_ + number(1), x_);
  expect(Kind::out_of_bounds, 6, "element 64 of a shared array, which has 64");
}

TEST_F(Checker, FindsAnIndexBeforeABuffer) {
  at(7);
  store(buffer_, id_ - number(1), x_);
  expect(Kind::out_of_bounds, 7, "element -1");
}

TEST_F(Checker, FindsABarrierThatSomeThreadsSkip) {
  at(8);
  out_.branch(x_ < number(40), [&] { out_.barrier(); });
  expect(Kind::divergence, 8, "thread [40, 0, 0] has finished");
}

TEST_F(Checker, FindsABarrierMetInDifferentRounds) {
  at(9);
  out_.count_to(number(2), [&](Value i) {
    out_.branch(is_zero(i ^ (x_ & number(1))), [&] { out_.barrier(); });
  });
  expect(Kind::divergence, 9, "another round");
}

TEST_F(Checker, FindsAShuffleThatSomeThreadsSkip) {
  at(10);
  out_.branch(x_ < number(5), [&] { store(buffer_, id_, out_.shuffle(x_, number(0))); });
  expect(Kind::divergence, 10, "subgroup operation");
}

TEST_F(Checker, AcceptsASumThatOnlyRoundsByTheWidth) {
  const Value sum =
      out_.subgroup_reduce(Fn::add, cast(id_, DType::f32) * out_.constant(DType::f32, 0.1));
  out_.branch(is_zero(out_.coordinate(Coordinate::member)), [&] { add(buffer_, number(0), sum); });
  expect_result(0, 812.8F);
}

TEST_F(Checker, FindsAResultThatAssumesTheWidth) {
  at(11);
  const Value sum = out_.subgroup_reduce(Fn::add, id_);
  at(12);
  out_.branch(is_zero(x_ & number(31)), [&] { add(buffer_, number(0), sum); });
  expect(Kind::subgroup_width, 12, "is 3552 with subgroups of 16, but 8128 with 32");
}

TEST_F(Checker, FindsAFaultThatOnlyAnotherWidthHas) {
  at(13);
  out_.branch(x_ < number(16), [&] { store(buffer_, id_, out_.shuffle(x_, number(0))); });
  expect(Kind::subgroup_width, 13, "with subgroups of 32 but not of 16");
}

}  // namespace
}  // namespace treadle::test
