#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/text.h"
#include "commands.h"

namespace treadle::cli {
namespace {

using Row = std::vector<std::string>;

/// Lines up the rows. `sides` has an 'l' or an 'r' for each column.
std::string table(std::string_view sides, const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(sides.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += cat("  ", sides[i] == 'l' ? row[i] + padding : padding + row[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string number(const char* format, double value) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), format, value);
  return text.data();
}

std::string plain(const Json& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) return number("%.5g", value);
  if (!value.is_array()) return value.is_null() ? "?" : value.dump();
  Row items;
  for (const Json& item : value) items.push_back(plain(item));
  return cat(items);
}

std::string size_text(double bytes) {
  if (bytes < 1e3) return number("%.0f B", bytes);
  return bytes < 1e6 ? number("%.1f kB", bytes / 1e3) : number("%.2f MB", bytes / 1e6);
}

std::string heading(const Json& report) {
  return cat(plain(report["model"]), " on ", plain(report["device"]), ", ",
             plain(report["precision"]), '\n');
}

std::string saved_text(const Json& report) {
  return report.contains("saved") ? cat("Saved to ", plain(report["saved"]), '\n') : "";
}

std::string tensors_text(std::string_view title, const Json& tensors) {
  std::vector<Row> rows;
  for (const Json& tensor : tensors) {
    rows.push_back({tensor["name"], tensor["dtype"], plain(tensor["shape"])});
    if (!tensor.contains("first")) continue;
    std::string elements = plain(tensor["first"]);
    if (tensor["count"] > tensor["first"].size()) elements.insert(elements.size() - 1, ", ...");
    rows.back().push_back(elements);
  }
  return cat(title, ":\n", table("llll", rows));
}

std::string last_computed(const Json& step) {
  return step["computes"].empty() ? "" : plain(step["computes"].back());
}

std::string times_text(const Json& times) {
  const auto time = [&](const char* key) { return number("%.4g", times[key]); };
  return cat("median ", time("median_ms"), " ms (min ", time("min_ms"), ", p10 ", time("p10_ms"),
             ", p90 ", time("p90_ms"), ", p99 ", time("p99_ms"), ") over ", plain(times["runs"]),
             " runs\n");
}

std::string work(const Json& step) {
  return std::string(2 * step["depth"].get<std::size_t>(), ' ') + plain(step["label"]);
}

/// A line for each loop, branch and host operation.
std::string control_text(const Json& steps) {
  std::string text;
  for (std::size_t number = 0; number < steps.size(); ++number) {
    const Json& step = steps[number];
    if (plain(step["form"]).empty()) continue;
    text += cat("Step ", number, " (", plain(step["label"]), "): ", plain(step["form"]));
    if (!plain(step["reason"]).empty()) text += cat(": ", plain(step["reason"]));
    for (const char* direction : {"downloads", "uploads"}) {
      std::vector<std::string> sizes;
      for (const Json& bytes : step[direction]) sizes.push_back(size_text(bytes));
      if (!sizes.empty()) text += cat("; ", direction, ' ', join(sizes, " and "));
    }
    text += '\n';
  }
  return text;
}

std::string profile_text(const Json& profile) {
  std::vector<Row> rows{{"step", "kernel", "time us", "floor us", "of floor", "bound by", "GFLOP/s",
                         "GB/s", "work", "computes"}};
  double total = 0;
  double total_floor = 0;
  for (const Json& step : profile["steps"]) {
    const double time = step["time_us"];
    const double floor = step["floor_us"];
    const double launches = step["launches"];
    const auto rate = [&](double each) { return time > 0 ? each * launches / time / 1e3 : 0; };
    rows.push_back({cat(rows.size() - 1), plain(step["kernel"]), number("%.1f", time),
                    number("%.1f", floor), floor > 0 ? number("%.2fx", time / floor) : "",
                    step["bound"], number("%.0f", rate(step["flops"])),
                    number("%.1f", rate(step["bytes"])), work(step), last_computed(step)});
    total += time;
    total_floor += floor;
  }
  rows.push_back({"all", "", number("%.1f", total), number("%.1f", total_floor),
                  total_floor > 0 ? number("%.2fx", total / total_floor) : ""});
  const Json& cached = profile["cached"];
  const std::string in_cache =
      cached.empty() ? "" : number(" (up to %.0f in cache)", cached[0]["bandwidth_gbs"]);
  return cat("\nFloors are for ", number("%.0f", profile["peak_gflops"]), " GFLOP/s (",
             number("%.0f", profile["narrow_peak_gflops"]), " for f16, ",
             number("%.0f", profile["bf16_peak_gflops"]), " for bf16, ",
             number("%.0f", profile["int8_peak_gflops"]), " for bytes) and ",
             number("%.1f", profile["bandwidth_gbs"]), " GB/s", in_cache, ".\n",
             table("rrrrrlrrll", rows));
}

std::string steps_text(const Json& report) {
  std::vector<Row> rows{{"step", "kernel", "workgroups", "MFLOP", "moves", "work", "computes"}};
  for (const Json& step : report["steps"]) {
    rows.push_back({cat(rows.size() - 1), plain(step["kernel"]), plain(step["workgroups"]),
                    number("%.2f", step["flops"].get<double>() / 1e6), size_text(step["bytes"]),
                    work(step), last_computed(step)});
  }
  return cat(rows.size() - 1, " steps, of ", plain(report["kernel_count"]), " kernels:\n",
             table("rrrrrll", rows));
}

std::string choices_text(const Json& choices) {
  std::vector<Row> rows{{"gain", "work", "chosen", "in place of"}};
  for (const Json& choice : choices) {
    rows.push_back(
        {number("%.2fx", choice["gain"]), choice["work"], choice["chosen"], choice["replaced"]});
  }
  return choices.empty() ? "" : cat("Tuned:\n", table("rlll", rows));
}

std::string values_text(const Json& values) {
  std::vector<Row> rows{{"offset", "bytes", "steps", "type", "shape", "value"}};
  for (const Json& value : values) {
    rows.push_back({plain(value["offset"]), plain(value["bytes"]),
                    cat(plain(value["first_step"]), '-', plain(value["last_step"])), value["dtype"],
                    plain(value["shape"]), value["name"]});
  }
  return table("rrrlll", rows);
}

}  // namespace

std::string run_text(const Json& report) {
  const std::string inputs =
      report.contains("seed") ? cat("Inputs (random, seed ", plain(report["seed"]), ')') : "Inputs";
  return cat(heading(report), tensors_text(inputs, report["inputs"]),
             tensors_text("Outputs", report["outputs"]), "Loaded, compiled and ran in ",
             number("%.1f", report["first_result_ms"]), " ms\n", saved_text(report));
}

std::string bench_text(const Json& report) {
  std::string text =
      cat(heading(report), tensors_text("Inputs", report["inputs"]), "First result after ",
          number("%.1f", report["first_result_ms"]), " ms\nRun: ", times_text(report));
  if (report.contains("from_host"))
    text += "From and to the host: " + times_text(report["from_host"]);
  if (report.contains("profile")) text += profile_text(report["profile"]);
  return text + saved_text(report);
}

std::string inspect_text(const Json& report) {
  std::string text = cat(heading(report), tensors_text("Inputs", report["inputs"]),
                         tensors_text("Outputs", report["outputs"]));
  if (report.contains("feeds")) text += tensors_text("Planned for", report["feeds"]);
  if (report.contains("sizes") && !report["sizes"].empty()) {
    Row sizes;
    for (const auto& [name, size] : report["sizes"].items()) {
      sizes.push_back(cat(name, '=', plain(size)));
    }
    text += cat("Planned for ", join(sizes, ", "), " (--dim sets these)\n");
  }
  text += cat(steps_text(report), control_text(report["steps"]), choices_text(report["choices"]),
              "Weights: ", size_text(report["weight_bytes"]),
              "\nArena: ", size_text(report["arena_bytes"]), ", with at most ",
              size_text(report["most_alive_bytes"]), " alive at once\n");
  if (report.contains("values")) text += values_text(report["values"]);
  for (const Json& entry : report.value("sources", Json::array())) {
    text += cat("\nKernel ", plain(entry["kernel"]), ":\n", plain(entry["source"]));
  }
  if (report.contains("untimed")) {
    text +=
        cat("The page has no times, since the model did not run: ", plain(report["untimed"]), '\n');
  }
  return text + saved_text(report);
}

std::string compile_text(const Json& report) {
  std::vector<Row> rows;
  int count = 0;
  double bytes = 0;
  for (const Json& member : report["members"]) {
    const std::string name = member["name"];
    const std::string top = name.substr(0, name.find('/'));
    if (rows.empty() || rows.back()[0] != top) {
      rows.emplace_back();
      bytes = count = 0;
    }
    bytes += member["bytes"].get<double>();
    rows.back() = {top, size_text(bytes), ++count > 1 ? cat("in ", count, " files") : ""};
  }
  return cat("Wrote ", plain(report["file"]), ":\n", table("lrl", rows));
}

std::string members_text(const Json& report) {
  std::vector<Row> rows;
  for (const Json& member : report["members"])
    rows.push_back({plain(member["bytes"]), member["name"]});
  return table("rl", rows);
}

std::string extract_text(const Json& report) { return saved_text(report); }

std::string devices_text(const Json& report) {
  std::vector<Row> rows;
  for (const Json& device : report["devices"]) {
    const std::string description = device["description"];
    rows.push_back({device["name"], device["available"]
                                        ? cat(description, ", ", plain(device["cores"]), " cores",
                                              device["software"] ? ", software" : "")
                                        : cat("not available: ", description)});
  }
  rows.push_back({"auto", cat("takes ", plain(report["auto"]))});
  return table("ll", rows);
}

}  // namespace treadle::cli
