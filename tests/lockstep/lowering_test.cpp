#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "../core/devices.h"
#include "codegen/print.h"
#include "cuda/compiler.h"
#include "lockstep/prepare.h"
#include "random_kernel.h"

namespace treadle::test {
namespace {

using namespace kernel;

class ThreadKernels : public OnDevice<> {
 protected:
  Grid grid() const { return device_->target().is_gpu() ? Grid::solid : Grid::flat; }

  void run(Trial& trial, Grid grid) {
    const Kernel ready = prepare(trial.kernel, device_->target());
    const auto loaded = device_->load(device_->compile(print(ready, device_->target())));
    std::vector<std::shared_ptr<void>> memories;
    std::vector<std::int64_t> arguments;
    for (const auto& bytes : trial.buffers) {
      void* memory =
          memories.emplace_back(device_->allocate(std::ssize(bytes), Placement::device)).get();
      device_->upload(memory, 0, bytes);
      arguments.push_back(std::bit_cast<std::int64_t>(memory));
    }
    const auto& scalars = trial.scalars;
    arguments.insert(arguments.end(), scalars.begin(), scalars.end());
    std::array workgroups{scalars[0], scalars[1], scalars[2]};
    if (grid == Grid::flat) workgroups = {scalars[0] * scalars[1] * scalars[2], 1, 1};
    device_->launch({loaded.get(),
                     workgroups,
                     {ready.threads, 1, 1},
                     ready.workgroup_bytes + scalars[kDynamicBytesScalar],
                     arguments});
    for (std::size_t i = 0; i < memories.size(); ++i)
      device_->download(trial.buffers[i], memories[i].get(), 0);
  }
};

/// TREADLE_TEST_KERNELS asks for a longer search.
TEST_P(ThreadKernels, RandomOnesAgreeWithTheInterpreter) {
  const char* asked = std::getenv("TREADLE_TEST_KERNELS");
  const int usual = device_->is_software() && !takes_everything() ? 8 : 40;
  const int count = asked != nullptr ? std::stoi(asked) : usual;
  const int width = subgroup_width(device_->target());
  for (int seed = width * 10000; seed < width * 10000 + count; ++seed) {
    SCOPED_TRACE(seed);
    Trial expected = random_kernel(seed, Grid::flat);
    const auto fault = checker::interpret(expected.kernel, expected.arguments(), width);
    ASSERT_EQ(fault ? fault->message : "", "");
    const Grid numbering = seed % 4 == 0 ? Grid::flat : grid();
    Trial actual = random_kernel(seed, numbering);
    // PoCL shuffles through barriers of the workgroup, so its subgroups cannot go separate ways.
    const bool on_pocl =
        device_->is_software() && device_->target().language == Target::Language::spirv;
    if (on_pocl && actual.kernel.threads > width &&
        std::ranges::any_of(actual.kernel.instructions, sees_subgroups))
      continue;
    try {
      run(actual, numbering);
    } catch (const Error& error) {
      // The least of WebGPU has no f64, and not every atomic of 64 bits.
      if (error.kind() != ErrorKind::unsupported || device_->target().wgsl.max_iterations == 0)
        throw;
      continue;
    }
    for (std::size_t i = 0; i < actual.buffers.size(); ++i) {
      EXPECT_TRUE(actual.buffers[i] == expected.buffers[i]) << "in buffer " << i;
    }
  }
}

/// Takes a ticket from a shared counter, with an addition or with a loop of comparisons.
Value take_ticket(ThreadBuilder& out, MemoryRef counter, bool compares) {
  const Value zero = out.constant(DType::i32, 0);
  if (!compares) return out.atomic(Atomic::add, counter, zero, out.always(), zero.like(1));
  const Variable seen = out.variable(zero);
  const Variable again = out.variable(out.always());
  out.repeat(again, [&] {
    const Value guess = seen.get();
    seen.set(out.atomic(Atomic::compare_exchange, counter, zero, out.always(), guess + zero.like(1),
                        guess));
    again.set(out.map(Fn::not_equal, {seen.get(), guess}));
  });
  return seen.get();
}

TEST_P(ThreadKernels, ContendedAtomicsGiveEachThreadItsOwnTicket) {
  constexpr int kThreads = 50;
  constexpr int kWorkgroups = 24;
  for (const bool compares : {false, true}) {
    ThreadBuilder out({kThreads, 1, 1}, grid());
    const MemoryRef counter = out.next_buffer(Memory::Kind::output, DType::i32);
    const MemoryRef tallies = out.next_buffer(Memory::Kind::output, DType::i32);
    const MemoryRef local = out.static_array(DType::i32, 1);
    const Value zero = out.constant(DType::i32, 0);
    out.store_at(local, zero, out.coordinate(Coordinate::x) <= zero, zero);
    out.barrier();
    const Value near =
        take_ticket(out, local, compares) + out.workgroup_id(0) * zero.like(kThreads);
    out.atomic(Atomic::add, tallies, near, out.always(), zero.like(1));
    out.atomic(Atomic::add, tallies, take_ticket(out, counter, compares), out.always(),
               zero.like(100));

    std::vector<std::int32_t> counts(std::size_t{kThreads} * kWorkgroups);
    Trial trial{out.finish_threads(),
                {kWorkgroups, 1, 1, 0},
                {std::vector<std::byte>(4), std::vector<std::byte>(4 * counts.size())}};
    run(trial, grid());
    std::memcpy(counts.data(), trial.buffers[1].data(), 4 * counts.size());
    EXPECT_EQ(counts, std::vector(counts.size(), 101));
  }
}

TEST_P(ThreadKernels, AtomicSumsArriveWholeInAnyPartOfABuffer) {
  constexpr int kBins = 3000;
  constexpr int kWorkgroups = 300;
  ThreadBuilder out({70, 1, 1}, grid());
  const MemoryRef sums = out.next_buffer(Memory::Kind::output, DType::f32);
  const Value x = out.coordinate(Coordinate::x);
  const Value bin = out.map(Fn::rem, {out.workgroup_id(0) * x.like(70) + x, x.like(kBins)});
  out.atomic(Atomic::add, sums, bin, out.always(), out.constant(DType::f32, 0.5));

  std::vector<float> result(kBins);
  Trial trial{
      out.finish_threads(), {kWorkgroups, 1, 1, 0}, {std::vector<std::byte>(4 * result.size())}};
  run(trial, grid());
  std::memcpy(result.data(), trial.buffers[0].data(), 4 * result.size());
  EXPECT_EQ(result, std::vector(kBins, 3.5F));
}

INSTANTIATE_TEST_SUITE_P(, ThreadKernels, kDevices, name_by_device);

TEST(Nvrtc, CompilesRandomThreadKernels) {
  try {
    cuda::compiler_identity();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (int seed = 0; seed < 24; ++seed) {
    const Target target = seed % 2 == 0 ? cuda::h100() : cuda::a100();
    const std::string source =
        print(prepare(random_kernel(seed, Grid::solid).kernel, target), target);
    EXPECT_TRUE(cuda::compile(source, target).starts_with("\177ELF")) << seed;
  }
}

/// A kernel that copies `input[index]`, with a bounds check, to its thread's element.
struct Copier {
  void copy(Value index, Value limit) {
    const Value inside = bitcast(cast(index, DType::i64), DType::u64) < cast(limit, DType::u64);
    out.store_at(output, id, out.always(), out.load_at(input, index, inside));
  }

  int checks() {
    const Kernel kernel = prepare(out.finish_threads(), cuda::h100());
    return static_cast<int>(std::ranges::count_if(kernel.instructions, [&](const Instruction& in) {
      return in.op == Op::load && kernel[in.operands[1]].op != Op::constant;
    }));
  }

  int gathers() {
    const Kernel kernel = prepare(out.finish_threads(), Target{.vector_bytes = 64});
    return static_cast<int>(std::ranges::count_if(kernel.instructions, [&](const Instruction& in) {
      return in.memory >= 0 && kernel[in.operands[0]].type.lanes > 1;
    }));
  }

  ThreadBuilder out{{64, 2, 1}, Grid::flat};
  MemoryRef input = out.next_buffer(Memory::Kind::input, DType::f32);
  MemoryRef output = out.next_buffer(Memory::Kind::output, DType::f32);
  Value size = out.next_size();
  Value x = cast(out.coordinate(Coordinate::x), DType::i64);
  Value id = cast(out.workgroup_id(0), DType::i64) * x.like(64) + x;
};

TEST(Ranges, DropOnlyTheChecksThatCannotFail) {
  for (const int shift : {-2, -1, 0, 1, 2}) {
    SCOPED_TRACE(shift);
    Copier fixed;
    fixed.copy(fixed.x + fixed.x.like(shift), fixed.x.like(65));
    EXPECT_EQ(fixed.checks(), shift == 0 || shift == 1 ? 0 : 1);

    Copier inner;
    const Value one = inner.id.like(1);
    inner.out.branch((one <= inner.id) & (inner.id < inner.size - one),
                     [&] { inner.copy(inner.id + one.like(shift), inner.size); });
    EXPECT_EQ(inner.checks(), std::abs(shift) <= 1 ? 0 : 1);

    Copier strided;
    strided.out.loop_over(strided.id, strided.size, strided.out.next_size(),
                          [&](Value i) { strided.copy(i + i.like(shift), strided.size); });
    EXPECT_EQ(strided.checks(), shift == 0 ? 0 : 1);
  }
}

TEST(Lockstep, TakesManyReturnsAndRefusesTooMany) {
  const auto lower = [](int returns) {
    Copier copier;
    copier.out.escapable([&](Variable flag) {
      for (int i = 0; i < returns; ++i) {
        copier.out.branch(copier.size < copier.id + copier.id.like(i),
                          [&] { copier.out.escape(flag); });
        copier.copy(copier.id + copier.id.like(i), copier.size);
      }
    });
    return copier.gathers();
  };
  EXPECT_EQ(lower(250), 0);
  EXPECT_THROW(lower(300), Error);
  EXPECT_THROW(lower(100'000), Error);
}

TEST(Lockstep, GathersOnlyWhereIndicesLieFarApart) {
  Copier rows;
  rows.copy(cast(rows.out.coordinate(Coordinate::y), DType::i64) * rows.size + rows.id, rows.size);
  EXPECT_EQ(rows.gathers(), 0);

  Copier strided;
  strided.out.loop_over(strided.id, strided.size, strided.out.next_size(),
                        [&](Value i) { strided.copy(i, strided.size); });
  EXPECT_EQ(strided.gathers(), 0);

  Copier pairs;
  pairs.copy(pairs.size - pairs.id * pairs.id.like(2), pairs.size);
  EXPECT_EQ(pairs.gathers(), 0);

  Copier columns;
  columns.copy(columns.id * columns.size, columns.size);
  EXPECT_GT(columns.gathers(), 0);
}

}  // namespace
}  // namespace treadle::test
