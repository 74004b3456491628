#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "treadle/report.h"

namespace treadle {
namespace {

DeviceRates measured_once(const std::string& device) {
  static Mutex mutex;
  static auto& known = *new std::map<std::string, DeviceRates>;  // Threads may use it during exit.
  std::unique_lock lock(mutex);
  if (const auto found = known.find(device); found != known.end()) return found->second;
  lock.unlock();
  const DeviceRates rates = measure_device(device);
  lock.lock();
  return known.emplace(device, rates).first->second;
}

double peak_for(DType factors, const DeviceRates& rates) {
  switch (factors) {
    case DType::f16: return rates.narrow_flops;
    case DType::bf16: return rates.bf16_flops;
    case DType::i8: return rates.int8_flops;
    case DType::f64: return rates.flops / 2;
    default: return rates.flops;
  }
}

/// The time to move `bytes`, if so many are `touched` before they are needed again.
double moving_seconds(std::int64_t bytes, std::int64_t touched, const DeviceRates& rates) {
  // The sizes double, and a floor takes the faster of the two rates around it.
  const auto fits =
      std::ranges::lower_bound(rates.cached, touched / 2, {}, &DeviceRates::Cached::size);
  return static_cast<double>(bytes) / (fits != rates.cached.end() ? fits->bytes : rates.bytes);
}

}  // namespace

DeviceRates rates_for(const Plan& plan, const ReportOptions& options) {
  for (const double rate : {options.peak, options.bandwidth}) {
    if (std::isfinite(rate) && rate >= 0) continue;
    fail(ErrorKind::argument, "a rate must be positive, or 0 to have it measured, but is ", rate);
  }
  const bool all_stated = options.peak > 0 && options.bandwidth > 0;
  DeviceRates rates = all_stated ? DeviceRates() : measured_once(plan.device);
  if (options.peak > 0) {
    rates.flops = rates.narrow_flops = rates.bf16_flops = rates.int8_flops = options.peak;
  }
  if (options.bandwidth > 0) {
    rates.bytes = options.bandwidth;
    rates.cached.clear();
  }
  return rates;
}

std::vector<Floor> find_floors(const Plan& plan, const DeviceRates& rates) {
  std::vector<std::int64_t> weights(plan.steps.size());
  for (const Plan::Value& value : plan.outside) {
    if (value.place != Plan::Value::Place::weight) continue;
    for (const int reader : value.readers) weights[reader] += value.bytes;
  }
  std::int64_t all_weights = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    // A step that picks from a table, or from a stack for a loop, reads only a part of it.
    if (weights[i] > plan.steps[i].bytes) weights[i] = 0;
    all_weights += weights[i];
  }
  all_weights = std::min(all_weights, plan.weight_bytes);

  std::vector<Floor> floors;
  for (const Plan::Step& step : plan.steps) {
    // Other values may be fresh from the step before, but a weight was last read a whole run ago.
    const std::int64_t cold = step.launches > 1 ? 0 : weights[floors.size()];
    const double moving = moving_seconds(cold, all_weights, rates) +
                          moving_seconds(step.bytes - cold, step.bytes - cold, rates);
    const double computing = static_cast<double>(step.flops) / peak_for(step.arithmetic, rates);
    const auto launches = static_cast<double>(plan.runs > 0 ? step.launches : 1);
    floors.push_back({std::max(computing, moving) * launches, computing > moving});
  }
  return floors;
}

}  // namespace treadle
