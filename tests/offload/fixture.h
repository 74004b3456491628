#pragma once

#include <gtest/gtest.h>
#include <treadle/offload.h>

#include <numeric>

#include "../sampling.h"

namespace treadle::offload::test {

/// A test whose parameter is a device, or "checked" for the checking mode. It is skipped if that
/// device is absent.
class OnDevice : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override {
    try {
      resolve_device(device());
    } catch (const Error& error) {
      treadle::test::report_absent(device(), error.what());
    }
  }

  static bool checked() { return GetParam() == "checked"; }
  static std::string_view device() { return checked() ? "cpu" : GetParam(); }
  static LaunchOptions on(Grid workgroups, Grid threads, std::int64_t shared_bytes = 0) {
    return {workgroups, threads, shared_bytes, device(), checked()};
  }
};

inline std::string name_of(const testing::TestParamInfo<std::string_view>& info) {
  return std::string(info.param);
}

template <class T>
std::vector<T> iota(int count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Whether `call` throws an `Error` that says `part`.
inline testing::AssertionResult fails(std::string_view part, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the error is: " << error.what();
  }
  return testing::AssertionFailure() << "there is no error";
}

}  // namespace treadle::offload::test
