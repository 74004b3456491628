#include "api/shipped.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "device/cross_compiler.h"
#include "formats/tensors.h"
#include "onnx/document.h"
#include "treadle/treadle.h"

namespace treadle {
namespace {

using formats::Archive;
using formats::Catalog;

/// Work that is divided for more cores than there are loses less than work divided for fewer.
const Catalog::Plan& plan_for(const Catalog::Hardware& hardware, int cores) {
  return *std::ranges::min_element(hardware.plans, {}, [&](const Catalog::Plan& plan) {
    return std::pair(plan.cores < cores, std::abs(plan.cores - cores));
  });
}

Shipped unpack(const Archive& archive, const Catalog::Hardware& hardware, Target target,
               int cores) {
  const Catalog::Plan& plan = plan_for(hardware, cores);
  target.cores = plan.cores;
  target.separate_adders = plan.separate_adders;
  Shipped shipped{{std::move(target)}, plan.examples};
  for (const auto& [digest, member] : hardware.kernels) {
    shipped.kernels.binaries.emplace(digest, archive.open(member)->text());
  }
  for (const auto& [graph, member] : plan.choices)
    shipped.tunings.emplace(graph, parse_tuning(archive.open(member)->text()));
  return shipped;
}

std::vector<std::vector<Tensor>> read_rehearsals(const Archive& archive,
                                                 std::span<const Port> ports) {
  std::vector<std::vector<Tensor>> runs;
  while (archive.find(rehearsal_member(runs.size(), 0)) != nullptr) {
    std::vector<Tensor> inputs;
    for (const Port& port : ports) {
      const Literal value =
          formats::read_npy(archive.open(rehearsal_member(runs.size(), inputs.size()))).value;
      formats::check_size(port.dtype, value.sizes(), value.bytes().size());
      inputs.push_back(Tensor::copy({port.dtype, value.sizes(), value.bytes().data()}));
    }
    runs.push_back(std::move(inputs));
  }
  return runs;
}

}  // namespace

std::shared_ptr<const Shipped> Shipped::choose(const onnx::Model& model, const NamedDevice& device,
                                               const SessionOptions& options) {
  const std::shared_ptr<const Archive>& archive = model.document().archive;
  if (!archive || archive->version() != Archive::kVersion) return nullptr;
  const auto catalog = Catalog::parse(archive->open(Catalog::kMember)->text(), version());
  if (!catalog || catalog->precision != to_string(options.precision)) return nullptr;

  const std::string backend = device.name.substr(0, device.name.find(':'));
  const CrossCompiler& compiler = load_cross_compiler(backend);
  const Target& present = device.device->target();
  const std::vector<Hardware> known = compiler.hardware();
  for (const auto& [name, target, is_usual] : known | std::views::reverse) {
    const auto found =
        std::ranges::find(catalog->hardware, cat(backend, ':', name), &Catalog::Hardware::name);
    if (found != catalog->hardware.end() && !found->plans.empty() &&
        compiler.runs(target, present)) {
      Shipped shipped = unpack(*archive, *found, target, present.cores);
      if (options.tune && shipped.tunings.empty()) return nullptr;
      shipped.rehearsals = read_rehearsals(*archive, model.document().inputs);
      return std::make_shared<Shipped>(std::move(shipped));
    }
  }
  return nullptr;
}

bool Shipped::lists(const Bindings& sizes) const {
  return std::ranges::count(examples, Example{sizes}) > 0;
}

std::vector<const Shipped::Example*> Shipped::candidates(const Bindings& sizes) const {
  std::vector<const Example*> found;
  for (const Example& example : examples) {
    const bool alike =
        std::ranges::equal(example.sizes | std::views::keys, sizes | std::views::keys);
    if (alike && domain_of(example).contains(sizes)) found.push_back(&example);
  }
  // A program that `prepare` made has the largest sizes of its range as its example.
  std::ranges::stable_sort(found, {}, [&](const Example* example) {
    bool too_small = false;
    std::int64_t distance = 0;
    for (const auto& [name, size] : example->sizes) {
      too_small = too_small || size < sizes.at(name);
      distance += std::abs(size - sizes.at(name));
    }
    return std::tuple(too_small, example->varying.size(), distance);
  });
  return found;
}

Tuning Shipped::tuning_of(const Graph& graph) const {
  const auto found = tunings.empty() ? tunings.end() : tunings.find(structure_of(graph));
  return found != tunings.end() ? found->second : Tuning();
}

bool Shipped::fits(const Program& program, const Target& device) const {
  return device.cores >= kernels.target.cores || !device.is_gpu() ||
         std::ranges::none_of(program.kernels, &kernel::Kernel::cooperative);
}

std::string rehearsal_member(std::size_t run, std::size_t input) {
  return cat("rehearsals/", run, '/', input, ".npy");
}

std::vector<Feed> feeds_of(std::span<const Port> ports, std::span<const Tensor> inputs) {
  std::vector<Feed> feeds;
  for (const Tensor& input : inputs) feeds.push_back({ports[feeds.size()].name, input});
  return feeds;
}

Domain domain_of(const Shipped::Example& example) {
  Domain domain = Domain::around(example.sizes, /*symbolic=*/true);
  for (const auto& [name, size] : example.sizes) {
    if (!example.varying.contains(name)) domain.box[name] = {size, size};
  }
  return domain;
}

Shipped::Example example_of(const Domain& domain, const Bindings& sizes) {
  Shipped::Example example{sizes};
  for (const auto& [name, range] : domain.box) {
    if (range.min != range.max) example.varying.insert(name);
  }
  return example;
}

}  // namespace treadle
