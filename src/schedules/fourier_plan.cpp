#include "schedules/fourier_plan.h"

#include <algorithm>
#include <bit>

namespace treadle::kernel::stockham {
namespace {

// Costs are rough counts of the cycles for one vector of complex numbers.
constexpr double kMove = 4;
constexpr double kTransposition = 8;

double work_of(int radix) {
  if (radix > kLargestSpelled) return 3 * kMove + radix;
  return kMove + (radix % 2 == 0 ? 2 * std::bit_width<unsigned>(radix - 1) : 2 + radix / 2);
}

/// For one line.
double cost_of(const VectorPlan& plan, const Fourier& fourier, int native) {
  const auto vectors = [&](std::int64_t count) {
    const int lanes = plan.width > 1 ? 1 : lanes_for(count, native);
    return static_cast<double>(ceil_div(count, lanes).value()) / plan.width;
  };
  double cost = 0;
  for (const Pass& pass : plan.passes) {
    double work = work_of(pass.radix);
    if (!pass.is_first()) {
      const std::int64_t elements = fourier.length / pass.done;
      cost += vectors(needed(fourier, pass)) * static_cast<double>(elements) * work;
      continue;
    }
    if (pass.radix > kLargestSpelled && fourier.samples == Fourier::Samples::real) work /= 2;
    if (plan.width == 1 && pass.radix > kLargestSpelled) {
      work += kMove + kTransposition;
    } else if (plan.width == 1) {
      work +=
          kTransposition * static_cast<double>(round_up(pass.radix, native).value()) / pass.radix;
    }
    cost += vectors(pass.count) * pass.radix * work;
  }
  if (fourier.response) cost *= 2;
  if (plan.width == 1) return cost;
  return cost + vectors(fourier.given + fourier.wanted) * (2 * kMove + kTransposition);
}

int widest(const Context& context, const Fourier& fourier, int native) {
  int width = lanes_for(capacity(context.target, fourier.dtype) / fourier.length, native);
  while (width > 1 && context.guards.less(fourier.lines.back(), width)) width /= 2;
  return width;
}

}  // namespace

int lanes_for(std::int64_t count, int native) {
  return static_cast<int>(std::bit_floor<std::uint64_t>(std::min<std::int64_t>(count, native)));
}

VectorPlan plan_vectors(const Context& context, const Fourier& fourier) {
  const int native = context.target.vector_bytes / byte_width(fourier.dtype);
  const int most = std::min(kLargestSpelled, context.target.vector_registers / 2);
  const bool across = fourier.loads_across || fourier.stores_across;
  std::vector<VectorPlan> plans;
  const auto add = [&](int width) {
    for (int first = 2; first <= largest_radix(context.target); ++first) {
      if (fourier.length % first != 0 || radices_of(first, most).size() > 1) continue;
      std::vector<int> radices = radices_of(fourier.length / first, most);
      radices.insert(radices.begin(), first);
      plans.push_back({width, passes_of(radices)});
      std::reverse(radices.begin() + 1, radices.end());
      plans.push_back({width, passes_of(radices)});
    }
  };
  const auto best = [&] {
    return std::ranges::min(plans, {},
                            [&](const VectorPlan& plan) { return cost_of(plan, fourier, native); });
  };
  if (!across) {
    add(1);
    // Asking for the number of lines makes a guard, so it is asked only if they would help.
    add(lanes_for(capacity(context.target, fourier.dtype) / fourier.length, native));
    if (best().width == 1) return best();
    std::erase_if(plans, [](const VectorPlan& plan) { return plan.width > 1; });
  }
  add(widest(context, fourier, native));
  return best();
}

}  // namespace treadle::kernel::stockham
