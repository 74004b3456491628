// What loops, branches and host functions cost and when they act. The table checks their results.

#include <algorithm>

#include "devices.h"
#include "runtime/round_trip.h"
#include "table_control.h"
#include "treadle/host_function.h"

namespace treadle::test {
namespace {

using namespace ops;  // NOLINT(*-using-namespace)

struct Compiled {
  Program program;
  std::vector<Literal> inputs;

  Compiled(const Target& target, const Body& body, const std::vector<Source>& sources,
           const CompileOptions& options = {}) {
    Table table;
    const Trace trace = table("", body, sources).trace();
    program = compile(trace.graph, target, options);
    for (const Source& source : trace.inputs) inputs.push_back(source.sample({}, 0));
  }

  /// The most bytes that one step moves, among those inside a loop or among all.
  std::int64_t most_moved(bool inside_loop) const {
    std::int64_t most = 0;
    for (int number = 0, end = 0; const Program::Step& step : program.steps) {
      if (number < end || !inside_loop) most = std::max(most, step.bytes.value());
      end = std::max(end, ++number + step.governed());
    }
    return most;
  }
};

/// Calls `note` with an i32 scalar, each time that it is reached.
void report(const Array& value, const std::function<void(int)>& note) {
  const auto call = [=](HostTensors in, HostTensors) { note(in[0].values<const int>()[0]); };
  apply_all(value.graph(), prim::Host{std::make_shared<HostFunction>("report", call), {}, true},
            {value});
}

using Control = OnDevice<>;

TEST_P(Control, ABodyIsCompiledOnceWithItsWeightsPackedOutside) {
  const auto compile_for = [&](const Dim& length) {
    const auto step = [](In s) { return tanh(matmul(s[1], exp(s[0])) + s[2]); };
    return Compiled(device_->target(), [&](In in) { return replay(in, 1, 1, length, step); },
                    {normal({64, 64}), normal({2, 64}), weight(normal({length, 2, 64}))})
        .program;
  };
  const Program few = compile_for(1000);
  EXPECT_EQ(few.kernels, compile_for(3000).kernels);
  const auto repeat = std::ranges::find(few.steps, "replayed", &Program::Step::form);
  ASSERT_NE(repeat, few.steps.end());
  for (const Program::Step& step : std::span(repeat + 1, repeat->governed())) {
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "exp", step.label);
  }
}

TEST_P(Control, AnUpdateCostsItsSlice) {
  const Body bump = [](In s) { return set_row(s[0], s[1], take(s[0], s[1], 0) + 1); };
  const Body keep = [](In s) { return s[0]; };
  const std::vector sources{integers({1000, 8}), whole({}, 0, 1, DType::i32)};
  const Compiled donated(device_->target(), bump, sources, {.donated = {0}});
  EXPECT_LT(donated.most_moved(false), 1000);

  const Compiled scaled(device_->target(), [](In s) { return s[0] * s[1]; }, sources,
                        {.donated = {0}});
  EXPECT_EQ(std::ranges::count(scaled.program.buffers, 0, &Program::Buffer::donor), 1);

  const Body nested = [&](In in) {
    return loop(
        in, 0, [](In s) { return s[1] < 9; },
        [&](In s) -> Outputs { return {cond(s[1], s, {keep, bump})[0], s[1] + 1}; });
  };
  EXPECT_LT(Compiled(device_->target(), nested, sources).most_moved(true), 1000);
  EXPECT_LT(Compiled(device_->target(), nested, sources, {.donated = {0}}).most_moved(false), 1000);
}

TEST_P(Control, EffectsComeInOrderAndOnlyWhereReached) {
  std::vector<int> seen;
  const auto note = [&](int value) { seen.push_back(value); };
  const auto say = [&](int offset) -> Body {
    return [=](In s) {
      report(s[0] + offset, note);
      return Arrays();
    };
  };
  const auto body = [&](In in) {
    scan(in, 0, 0, 3, [&](In s) { return cond(s[0], s, {say(10), say(20)}); }, /*reverse=*/true);
    report(zero(in[0]), note);
    return in;
  };
  const Compiled compiled(device_->target(), body, {cycle({3}, {0, 1, 2}, DType::i32)});
  execute(device_, compiled.program, compiled.inputs);
  EXPECT_EQ(seen, (std::vector{22, 21, 10, 0}));
}

TEST_P(Control, AFaultEndsALoopAndAnExceptionPassesThrough) {
  const auto endless = [&](const std::function<void(int)>& note) {
    const auto step = [&](In s) {
      report(take(s[0], s[1], 0), note);
      return s[1] + 1;
    };
    const Compiled compiled(
        device_->target(),
        [&](In in) { return loop({in[0], zero(in[0])}, 1, [](In s) { return s[1] > -1; }, step); },
        {integers({3})});
    execute(device_, compiled.program, compiled.inputs);
  };
  EXPECT_THROW(endless([](int) { throw std::range_error("mine"); }), std::range_error);
  int calls = 0;
  try {
    endless([&](int) { ++calls; });
    ADD_FAILURE() << "the index passed";
  } catch (const Error& error) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "index 3 is out of range", error.what());
  }
  EXPECT_EQ(calls, 3);
}

TEST_P(Control, OnlyWhatAHostFunctionUsesTravels) {
  const auto body = [](In in) {
    const Arrays results = on_host({slice(in[0], 0, 5, 32), slice(in[0], 0, 900, 32)});
    return in[0] + sum(results[0] * results[1], {0});
  };
  const auto executable =
      load(device_, Compiled(device_->target(), body, {integers({1000})}).program);
  const std::vector<Program::Step>& steps = executable->program.steps;
  const auto number = std::ranges::find(steps, "backwards", &Program::Step::label) - steps.begin();
  const RoundTrip trip =
      plan_round_trip(*executable, static_cast<int>(number), executable->plan({}), {});
  for (const auto& transfers : {trip.downloads, trip.uploads}) {
    ASSERT_EQ(transfers.size(), device_->shares_memory() ? 0 : 1);
    for (const RoundTrip::Transfer& transfer : transfers) EXPECT_EQ(transfer.bytes, 2 * 32 * 4);
  }
}

INSTANTIATE_TEST_SUITE_P(, Control, kDevices, name_by_device);

}  // namespace
}  // namespace treadle::test
