#include "runtime/executable.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/disk_cache.h"
#include "runtime/weak_cache.h"

namespace treadle {
namespace {

constexpr std::int64_t kWeightAlignment = 256;
/// Large weights are copied in parts, so that their sources need not be resident all at once.
constexpr std::size_t kCopyBytes = std::size_t{4} << 20U;
/// The memory in which larger sources were staged is not kept for the next weight.
constexpr std::size_t kMostKeptBytes = std::size_t{32} << 20U;

WeakCache<PackedWeight>& packed_weights() {
  static auto& cache = *new WeakCache<PackedWeight>;  // Threads may use it during exit.
  return cache;
}

std::string identity_of(const Program::Weight& weight) {
  std::string key = weight.key;
  for (const Literal& source : weight.sources) {
    key +=
        source.is_small()
            ? digest({reinterpret_cast<const char*>(source.bytes().data()), source.bytes().size()})
            : cat('#', source.id(), ';');
  }
  return key;
}

void add_kernels_of(const Program& program, std::vector<const kernel::Kernel*>& kernels) {
  for (const kernel::Kernel& kernel : program.kernels) kernels.push_back(&kernel);
}

HostInput input_of(const Literal& literal) {
  return {literal.bytes().data(), std::ssize(literal.bytes()), literal.dtype()};
}

std::size_t source_bytes(const Program::Weight& weight) {
  std::size_t bytes = 0;
  for (const Literal& source : weight.sources) bytes += source.bytes().size();
  return bytes;
}

/// A huge table that needs no packing is read where it lies, if the device can. Of a mapped file,
/// only the pages that runs touch are then ever loaded.
std::shared_ptr<const PackedWeight> in_place(const Program::Weight& weight, const Device& device) {
  constexpr std::size_t kLeastBytes = std::size_t{256} << 20U;
  if (weight.recipe || !device.uses_host_memory()) return nullptr;
  const auto source = std::make_shared<Literal>(weight.sources.front());
  auto* data = const_cast<std::byte*>(source->bytes().data());
  if (source->bytes().size() < kLeastBytes ||
      reinterpret_cast<std::uintptr_t>(data) % byte_width(source->dtype()) != 0) {
    return nullptr;
  }
  return std::make_shared<const PackedWeight>(std::shared_ptr<void>(source, data), 0);
}

/// Fills weights on a device.
class Packer {
 public:
  Packer(std::shared_ptr<Device> device, const LoadOptions& options)
      : context_(device), device_(std::move(device)), options_(options) {}

  /// The codes and the scales of a matrix are made in turn, from the same `sources_again`.
  void pack(const Program::Weight& weight, CompiledKernels kernels, const PackedWeight& to,
            bool sources_again) {
    if (!weight.recipe) return copy(weight.sources.front(), to);
    const auto recipe =
        std::make_shared<const Executable>(device_, *weight.recipe, std::move(kernels));
    Instance instance(recipe, {});
    for (int i = 0; i < std::ssize(weight.sources); ++i) {
      instance.bind_input(i, context_.stage_input(i, input_of(weight.sources[i])));
    }
    instance.bind_output(0, static_cast<std::byte*>(to.block.get()) + to.offset);
    context_.run(instance);
    if (options_.consumed && !sources_again)
      std::ranges::for_each(weight.sources, options_.consumed);
    if (source_bytes(weight) > kMostKeptBytes) context_ = Context(device_);
  }

 private:
  void copy(const Literal& source, const PackedWeight& to) {
    const std::span<const std::byte> bytes = source.bytes();
    for (std::size_t start = 0; start < bytes.size(); start += kCopyBytes) {
      device_->upload(to.block.get(), to.offset + static_cast<std::int64_t>(start),
                      bytes.subspan(start, std::min(kCopyBytes, bytes.size() - start)));
      if (options_.consumed) options_.consumed(source);
    }
  }

  Context context_;
  std::shared_ptr<Device> device_;
  const LoadOptions& options_;
};

/// Gives the `missing` weights places in one new allocation. They lie in order of first use, so a
/// run reads them as one stream.
void place_weights(Executable& executable, std::span<const int> missing) {
  if (missing.empty()) return;
  std::vector<Dim> bytes(executable.weights.size());
  for (const Program::Buffer& buffer : executable.program.buffers) {
    if (buffer.pool == Program::Pool::weight) bytes[buffer.number] = buffer.bytes();
  }
  std::vector<Dim> offsets{0};
  for (const int i : missing) {
    offsets.push_back(offsets.back() + round_up(bytes[i], kWeightAlignment));
  }
  const std::shared_ptr<void> block =
      allocate(*executable.device, offsets.back().value(), "the weights");
  for (std::size_t n = 0; n < missing.size(); ++n) {
    executable.weights[missing[n]] =
        std::make_shared<const PackedWeight>(block, offsets[n].value());
  }
}

}  // namespace

std::vector<Lifetime> Executable::lifetimes(const Bindings& sizes) const {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(program.buffers.size());
  for (const Program::Buffer& buffer : program.buffers) {
    Dim bytes = byte_width(buffer.dtype);
    for (const Dim& size : buffer.shape) bytes *= size.evaluate(sizes);
    lifetimes.push_back({bytes.value(), -1, -1});
  }
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (const int buffer : program.steps[step].buffers) {
      if (lifetimes[buffer].first < 0) lifetimes[buffer].first = step;
      lifetimes[buffer].last =
          std::max(lifetimes[buffer].last, step + program.steps[step].governed());
    }
  }
  return lifetimes;
}

ArenaPlan Executable::plan(const Bindings& sizes) const {
  std::vector<Lifetime> buffers = lifetimes(sizes);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const bool in_arena = program.buffers[i].pool == Program::Pool::scratch;
    if (!in_arena || buffers[i].first < 0) buffers[i].bytes = 0;
  }
  return plan_arena(buffers, alignment());
}

Listing print_kernels(const Program& program, const Target& target, Listing listing) {
  std::vector<const kernel::Kernel*> kernels;
  add_kernels_of(program, kernels);
  for (const Program::Weight& weight : program.weights) {
    if (weight.recipe) add_kernels_of(*weight.recipe, kernels);
  }
  print_kernels(kernels, target, listing);
  return listing;
}

std::shared_ptr<const Executable> load(std::shared_ptr<Device> device, Program program,
                                       const LoadOptions& options) {
  const std::vector<kernel::Kernel> own_kernels = std::exchange(program.kernels, {});
  const std::vector<Program::Weight> weights = std::exchange(program.weights, {});
  Executable executable{std::move(device), std::move(program), {}, {}, options.choices};

  // The recipes' kernels join the program's, so that all of them compile in parallel.
  std::vector<const kernel::Kernel*> kernels;
  kernels.reserve(own_kernels.size());
  for (const kernel::Kernel& kernel : own_kernels) kernels.push_back(&kernel);
  std::vector<int> missing;
  for (int i = 0; i < std::ssize(weights); ++i) {
    executable.weights.push_back(
        packed_weights().find(*executable.device, identity_of(weights[i])));
    if (!executable.weights.back())
      executable.weights.back() = in_place(weights[i], *executable.device);
    if (executable.weights.back()) continue;
    missing.push_back(i);
    if (weights[i].recipe) add_kernels_of(*weights[i].recipe, kernels);
  }
  place_weights(executable, missing);
  const CompiledKernels compiled =
      load_kernels(executable.device, kernels, options.progress, options.ready, options.listing);
  auto next = compiled.begin() + std::ssize(own_kernels);
  executable.kernels.assign(compiled.begin(), next);

  std::vector<CompiledKernels> recipes(weights.size());
  for (const int i : missing) {
    const auto first = next;
    if (weights[i].recipe) next += std::ssize(weights[i].recipe->kernels);
    recipes[i] = {first, next};
  }
  // The largest go first, while most of the weights' pages are not yet resident.
  std::ranges::stable_sort(missing, std::greater{},
                           [&](int i) { return source_bytes(weights[i]); });
  // The heap would keep what compiling has freed, beside the weights.
  std::size_t bytes = 0;
  for (const int i : missing) bytes += source_bytes(weights[i]);
  if (bytes > kMostKeptBytes) malloc_trim(0);
  Packer packer(executable.device, options);
  int done = 0;
  for (const int i : missing) {
    ++done;
    const bool again =
        done < std::ssize(missing) && weights[missing[done]].sources == weights[i].sources;
    packer.pack(weights[i], std::move(recipes[i]), *executable.weights[i], again);
    packed_weights().insert(*executable.device, identity_of(weights[i]), executable.weights[i]);
    if (options.progress) {
      options.progress("packing weights", done, static_cast<int>(missing.size()));
    }
  }
  return std::make_shared<const Executable>(std::move(executable));
}

std::vector<Literal> execute(std::shared_ptr<Device> device, Program program,
                             std::span<const Literal> inputs, const Bindings& sizes) {
  Instance instance(load(device, std::move(program)), sizes);
  Context context(device);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    instance.bind_input(i, context.stage_input(i, input_of(inputs[i])));
  }
  std::vector<void*> staged;
  for (int i = 0; i < std::ssize(instance.outputs()); ++i) {
    staged.push_back(context.stage_output(i, instance.outputs()[i].bytes));
    instance.bind_output(i, staged.back());
  }
  context.run(instance);

  std::vector<Literal> results;
  for (const Instance::Output& output : instance.outputs()) {
    std::vector<std::byte> bytes(output.bytes);
    if (!bytes.empty()) device->download(bytes, staged[results.size()], 0);
    results.emplace_back(output.dtype, output.sizes, std::move(bytes));
  }
  return results;
}

}  // namespace treadle
