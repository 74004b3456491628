#pragma once

#include <gtest/gtest.h>
#include <treadle/treadle.h>

#include <numeric>
#include <ostream>

#include "../sampling.h"

namespace treadle {
inline void PrintTo(const Descriptor& descriptor, std::ostream* out) {  // NOLINT(*-naming)
  *out << to_string(descriptor);
}
}  // namespace treadle

namespace treadle::test {

using Dims = Descriptor::Dims;
using enum DType;

/// A test whose parameter is a device. It is skipped if that is absent.
class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      device_ = resolve_device(GetParam());
    } catch (const Error& error) {
      report_absent(GetParam(), error.what());
    }
  }

  std::string device_;
};

#define TREADLE_ON_EVERY_DEVICE(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, kDevices, [](const auto& test) { return test.param; })

/// Whether `call` throws an `Error` that has `words` in its message.
template <class Call>
testing::AssertionResult refuses(std::string_view words, const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}
#define EXPECT_REFUSED(words, ...) EXPECT_TRUE(refuses(words, [&] { __VA_ARGS__; }))

/// 1, 2, 3 and so on.
template <class T = float>
std::vector<T> counting(std::int64_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

/// Steps to the next position in row-major order. Returns false after the last.
inline bool advance(Dims& position, const Dims& dims) {
  for (std::size_t axis = dims.size(); axis-- > 0; position[axis] = 0) {
    if (++position[axis] < dims[axis]) return true;
  }
  return false;
}

}  // namespace treadle::test
