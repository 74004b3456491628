#pragma once

#include <gtest/gtest.h>

#include "../sampling.h"
#include "device/registry.h"
#include "treadle/error.h"

namespace treadle::test {

/// A test whose parameter is a device's name, or starts with one. It is skipped if that GPU is
/// absent.
template <class Parameter = const char*>
class OnDevice : public testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    const std::string one_in = variable("TREADLE_TEST_ONE_IN");
    TREADLE_SAMPLE(!one_in.empty(), std::stoi(one_in));
    try {
      device_ = open_device(device_name(this->GetParam())).device;
    } catch (const Error& error) {
      report_absent(device_name(this->GetParam()), error.what());
    }
  }

  std::shared_ptr<Device> device_;

 private:
  static const char* device_name(const char* name) { return name; }
  template <class Rest>
  static const char* device_name(const std::tuple<const char*, Rest>& parameter) {
    return std::get<0>(parameter);
  }
};

inline std::string name_by_device(const testing::TestParamInfo<const char*>& info) {
  return info.param;
}

}  // namespace treadle::test
