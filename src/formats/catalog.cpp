#include "formats/catalog.h"

#include <charconv>
#include <ranges>
#include <utility>

#include "base/error.h"

namespace treadle::formats {
namespace {

constexpr std::int64_t kMostCores = 1 << 16;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator)) {
    if (!part.empty()) parts.emplace_back(part.begin(), part.end());
  }
  return parts;
}

std::optional<std::int64_t> number(std::string_view digits, Range range) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  const bool fits = error == std::errc() && value >= range.min && value <= range.max;
  return fits && end == digits.end() ? std::optional(value) : std::nullopt;
}

/// Reads NAME=SIZE, or NAME~SIZE for one that varies.
bool read_size(std::string_view word, Catalog::Example& example) {
  const std::size_t sign = word.find_first_of("=~");
  if (sign == std::string_view::npos) return false;
  const bool varies = word[sign] == '~';
  const Range any = Dim::symbol("size").range();
  const auto size = number(word.substr(sign + 1), {varies ? any.min : 0, any.max});
  if (varies) example.varying.emplace(word.substr(0, sign));
  return size && example.sizes.emplace(word.substr(0, sign), *size).second;
}

bool read_line(std::string_view line, Catalog& catalog) {
  const std::vector<std::string_view> words = split(line, ' ');
  const auto is = [&](std::string_view verb, std::size_t operands) {
    return words.size() == operands + 1 && words[0] == verb;
  };
  if (is("precision", 1)) {
    catalog.precision = words[1];
    return true;
  }
  if (is("hardware", 1)) {
    catalog.hardware.push_back({std::string(words[1])});
    return true;
  }
  if (catalog.hardware.empty() || words.empty()) return false;
  Catalog::Hardware& hardware = catalog.hardware.back();
  if (is("kernel", 2)) return hardware.kernels.emplace(words[1], words[2]).second;
  if (is("cores", 1)) {
    const auto cores = number(words[1], {1, kMostCores});
    if (cores) hardware.plans.push_back({static_cast<int>(*cores)});
    return cores.has_value();
  }
  if (hardware.plans.empty()) return false;
  if (is("choices", 2)) return hardware.plans.back().choices.emplace(words[1], words[2]).second;
  if (is("separate_adders", 0)) return !std::exchange(hardware.plans.back().separate_adders, true);
  if (words[0] != "program") return false;
  Catalog::Example& example = hardware.plans.back().examples.emplace_back();
  return std::ranges::all_of(words | std::views::drop(1),
                             [&](std::string_view word) { return read_size(word, example); });
}

}  // namespace

std::optional<Catalog> Catalog::parse(std::string_view text, std::string_view version) {
  if (!text.starts_with(cat("treadle ", version, '\n'))) return std::nullopt;
  Catalog catalog{std::string(version)};
  const std::vector<std::string_view> lines = split(text, '\n');
  for (const std::string_view line : lines | std::views::drop(1)) {
    if (!read_line(line, catalog)) {
      fail(ErrorKind::model, "the compiled file's ", kMember, " has the damaged line \"",
           line.substr(0, 100), "\". Compile it again");
    }
  }
  return catalog;
}

std::string Catalog::text() const {
  std::string text = cat("treadle ", version, "\nprecision ", precision, '\n');
  for (const Hardware& one : hardware) {
    text += cat("hardware ", one.name, '\n');
    for (const Plan& plan : one.plans) {
      text += cat("cores ", plan.cores, '\n');
      if (plan.separate_adders) text += "separate_adders\n";
      for (const auto& [graph, member] : plan.choices)
        text += cat("choices ", graph, ' ', member, '\n');
      for (const Example& example : plan.examples) {
        text += "program";
        for (const auto& [name, size] : example.sizes) {
          text += cat(' ', name, example.varying.contains(name) ? '~' : '=', size);
        }
        text += '\n';
      }
    }
    for (const auto& [digest, member] : one.kernels)
      text += cat("kernel ", digest, ' ', member, '\n');
  }
  return text;
}

}  // namespace treadle::formats
