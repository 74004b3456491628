#include "checker/checker.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "checker/machine.h"

namespace treadle::checker {
namespace {

using namespace kernel;

/// Whether the order in which threads reach atomics may decide where results go, as in a queue.
bool depends_on_order(const Kernel& kernel) {
  return std::ranges::any_of(kernel.instructions, [&](const Instruction& in) {
    return std::ranges::any_of(in.operands, [&](Id id) { return kernel[id].op == Op::atomic; });
  });
}

std::vector<Scalar> elements(std::span<const std::byte> bytes, DType dtype) {
  std::vector<Scalar> values(bytes.size() / byte_width(dtype));
  for (std::int64_t i = 0; Scalar& value : values) value = element(bytes, dtype, i++);
  return values;
}

/// Sums in another order round differently, by a little beside the largest of them.
double allowance(std::span<const Scalar> values, DType dtype) {
  double largest = 0;
  for (const Scalar value : values) {
    if (std::isfinite(value.to_double())) largest = std::max(largest, std::abs(value.to_double()));
  }
  if (dtype == DType::f64) return largest * 1e-9;
  return largest * (dtype == DType::f32 ? 1e-4 : 2e-2);
}

std::optional<std::int64_t> first_difference(std::span<const Scalar> a, std::span<const Scalar> b) {
  if (a.empty()) return std::nullopt;
  const bool floats = is_float(a[0].dtype);
  const double allowed = floats ? allowance(a, a[0].dtype) : 0;
  const auto [left, right] = std::ranges::mismatch(a, b, [&](Scalar x, Scalar y) {
    if (x == y || !floats) return x == y;
    return std::abs(x.to_double() - y.to_double()) <= allowed ||
           (std::isnan(x.to_double()) && std::isnan(y.to_double()));
  });
  return left == a.end() ? std::nullopt : std::optional(left - a.begin());
}

bool differ_in_any_order(std::vector<Scalar> a, std::vector<Scalar> b) {
  std::ranges::sort(a, {}, &Scalar::bits);
  std::ranges::sort(b, {}, &Scalar::bits);
  return first_difference(a, b).has_value();
}

std::string spell(Scalar value) {
  return is_float(value.dtype) ? cat(value.to_double())
                               : (is_signed(value.dtype) ? cat(value.to_int()) : cat(value.bits));
}

/// A run on copies of the written buffers.
struct Rehearsal {
  Rehearsal(const Kernel& kernel, Arguments original, int width) : arguments(std::move(original)) {
    for (const Memory& memory : kernel.memories) {
      if (memory.kind != Memory::Kind::output) continue;
      std::span<std::byte>& bytes = arguments.buffers[memory.position].bytes;
      bytes = copies.emplace_back(bytes.begin(), bytes.end());
    }
    outcome = run(kernel, arguments, width);
  }

  Arguments arguments;
  std::vector<std::vector<std::byte>> copies;
  Outcome outcome;
};

}  // namespace

std::optional<Fault> interpret(const Kernel& kernel, const Arguments& arguments, int width) {
  return run(kernel, arguments, width).fault;
}

std::optional<Fault> check(const Kernel& kernel, const Arguments& arguments, int width) {
  const auto seer = std::ranges::find_if(kernel.instructions, sees_subgroups);
  if (seer == kernel.instructions.end()) return interpret(kernel, arguments, width);

  const int other_width = width == kWidestSubgroup ? kWidestSubgroup / 4 : kWidestSubgroup;
  const Rehearsal other(kernel, arguments, other_width);
  const Outcome outcome = run(kernel, arguments, width);
  if (outcome.fault) return outcome.fault;
  const std::string advice =
      cat(". The kernel relies on one subgroup width; it first uses subgroups at ",
          describe(seer->site));
  if (const auto& fault = other.outcome.fault) {
    return Fault{Fault::Kind::subgroup_width, fault->site,
                 cat(fault->message, ". That is with subgroups of ", other_width, " but not of ",
                     width, advice)};
  }
  for (const Memory& memory : kernel.memories) {
    if (memory.kind != Memory::Kind::output) continue;
    const Buffer& buffer = arguments.buffers[memory.position];
    const auto ours = elements(buffer.bytes, memory.dtype);
    const auto theirs = elements(other.arguments.buffers[memory.position].bytes, memory.dtype);
    const auto index = first_difference(ours, theirs);
    if (!index || (depends_on_order(kernel) && !differ_in_any_order(ours, theirs))) continue;
    auto writer = outcome.shadows[memory.position].writer(*index);
    if (!writer) writer = other.outcome.shadows[memory.position].writer(*index);
    const Site site = writer ? kernel[writer->instruction].site : seer->site;
    return Fault{Fault::Kind::subgroup_width, site,
                 cat(describe(site), ": element ", *index, " of ", buffer.name, " is ",
                     spell(ours[*index]), " with subgroups of ", width, ", but ",
                     spell(theirs[*index]), " with ", other_width, advice)};
  }
  return std::nullopt;
}

}  // namespace treadle::checker
