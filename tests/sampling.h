#pragma once

// Which devices and cases a test run takes. tests/python/sampling.py does the same for Python.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "treadle/devices.h"

namespace treadle::test {

inline const auto kDevices = testing::Values("cpu", "cuda", "webgpu", "oneapi");

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Whether this is `./dev test --all`.
inline bool takes_everything() { return variable("TREADLE_TEST_ALL") == "1"; }

/// Whether the running test is among the one in `count` that its name and TREADLE_TEST_SEED pick.
inline bool is_in_sample(int count) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::uint64_t hash = 0;
  for (const char c : variable("TREADLE_TEST_SEED") + test.test_suite_name() + test.name()) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x9E3779B97F4A7C15U;
  }
  return takes_everything() || (hash >> 32U) % count == 0;
}

/// For tests of libtreadle.so. The others ask the `Device`.
inline bool is_software(std::string_view device) {
  const std::string name = resolve_device(device);
  return name != "cpu" && std::ranges::any_of(devices(), [&](const DeviceInfo& info) {
           return info.name == name && info.software;
         });
}

/// Ends a test whose device did not open. It fails if TREADLE_TEST_DEVICES says that the device
/// must be there, so that a broken driver cannot pass for an absent one.
inline void report_absent(std::string_view device, std::string_view reason) {
  const std::string required = "cpu " + variable("TREADLE_TEST_DEVICES");
  if (required.find(device) != std::string::npos) GTEST_FAIL() << reason;
  GTEST_SKIP() << reason;
}

}  // namespace treadle::test

/// On a `slow` device, skips all but one in `count` of the tests that come here.
#define TREADLE_SAMPLE(slow, count)                    \
  if ((slow) && !::treadle::test::is_in_sample(count)) \
  GTEST_SKIP() << "not in the sample; ./dev test --all runs it"
