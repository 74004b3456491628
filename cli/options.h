#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace treadle::cli {

/// The command line. `--help` says what each member means.
struct Options {
  std::string model;
  std::string device;
  std::string precision = "f32";
  bool no_libraries = false;
  bool tune = false;
  bool json = false;
  bool quiet = false;

  std::vector<std::string> inputs;
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::uint64_t seed = 0;
  std::vector<std::string> values;
  std::string output;

  std::vector<std::string> devices;
  std::vector<int> threads;
  std::string member;

  int runs = 0;
  double seconds = 1;
  bool profile = false;
  std::optional<std::string> trace;
  double peak_gflops = 0;
  double bandwidth = 0;

  std::optional<std::string> html;
  bool source = false;
  int kernel = -1;
  bool arena = false;
  std::vector<std::string> host_operators;
};

}  // namespace treadle::cli
