#include <cctype>
#include <cstdlib>

#include "base/text.h"
#include "devices.h"
#include "harness.h"
#include "runtime/executable.h"

namespace treadle::test {
namespace {

using Numbered = std::tuple<const char*, int>;

std::string name_by_row(const testing::TestParamInfo<Numbered>& info) {
  const auto [device, row] = info.param;
  std::string name;
  for (const char c : cat(device, ' ', operation_table()[row].name)) {
    if (std::isalnum(c) != 0) {
      name += c;
    } else if (!name.ends_with('_')) {
      name += '_';
    }
  }
  return name;
}

using Operation = OnDevice<Numbered>;
TEST_P(Operation, MatchesTheReference) {
  TREADLE_SAMPLE(device_->is_software(), 16);
  check(operation_table()[std::get<1>(GetParam())], device_);
}
INSTANTIATE_TEST_SUITE_P(
    , Operation,
    testing::Combine(kDevices, testing::Range(0, static_cast<int>(operation_table().size()))),
    name_by_row);

std::string name_by_seed(const testing::TestParamInfo<Numbered>& info) {
  return cat(std::get<0>(info.param), '_', std::get<1>(info.param));
}

int random_graph_count() {
  const char* count = std::getenv("TREADLE_RANDOM_GRAPHS");
  return count != nullptr ? std::stoi(count) : 150;
}

using RandomGraph = OnDevice<Numbered>;
TEST_P(RandomGraph, MatchesTheReferenceFusedAndUnfused) {
  TREADLE_SAMPLE(device_->is_software(), 30);
  Case test = random_graph(std::get<1>(GetParam()));
  SCOPED_TRACE(to_string(test.trace().graph));
  for (const bool fuse : {false, true}) {
    SCOPED_TRACE(fuse ? "fused" : "unfused");
    test.options.fuse = fuse;
    if (!HasFailure()) check(test, device_);
  }
}
INSTANTIATE_TEST_SUITE_P(, RandomGraph,
                         testing::Combine(kDevices, testing::Range(0, random_graph_count())),
                         name_by_seed);

using RandomControl = OnDevice<Numbered>;
TEST_P(RandomControl, MatchesTheReference) {
  TREADLE_SAMPLE(device_->is_software(), 12);
  const Case test = random_control(std::get<1>(GetParam()));
  SCOPED_TRACE(to_string(test.trace().graph));
  check(test, device_);
}
INSTANTIATE_TEST_SUITE_P(, RandomControl,
                         testing::Combine(kDevices, testing::Range(0, random_graph_count() / 5)),
                         name_by_seed);

using Indices = OnDevice<>;
TEST_P(Indices, OutOfRangeAreErrors) {
  for (const bool scatters : {false, true}) {
    for (const double index : {9.0, -10.0, 4294967296.0, -9e18}) {
      Trace trace({});
      const Array data = trace.add(normal({9}));
      const Array indices =
          trace.add(cycle({21}, {0, 8, -9, 3, 3, 1, 2, 4, 5, 6, 7, index}, DType::i64));
      const Array updates = trace.add(normal({21}));
      trace.graph.add_output(
          (scatters ? put_along_axis(data, indices, updates, 0) : take(data, indices, 0)).id());
      std::vector<Literal> inputs;
      for (const Source& source : trace.inputs) inputs.push_back(source.sample({}, 0));
      try {
        execute(device_, compile(trace.graph, device_->target()), inputs);
        ADD_FAILURE() << "index " << index << " passed";
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::argument);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, cat(static_cast<std::int64_t>(index)),
                            error.what());
      }
    }
  }
}
INSTANTIATE_TEST_SUITE_P(, Indices, kDevices, name_by_device);

}  // namespace
}  // namespace treadle::test
