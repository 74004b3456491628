#include "array/compiled.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/fork.h"
#include "compiler/without_winograd.h"
#include "tuning/tuning.h"

namespace treadle::array {
namespace {

/// Each graph keeps the recordings of this many sets of sizes.
constexpr std::size_t kMostInstances = 256;

/// The use of a context, for one run. All functions share those of a device, so there are only as
/// many arenas as runs at a time.
class Lease {
 public:
  explicit Lease(const std::shared_ptr<Device>& device) {
    const std::scoped_lock lock(pool().mutex);
    idle_ = &pool().idle[device.get()];
    if (idle_->empty()) idle_->push_back(std::make_unique<Context>(device));
    context_ = std::move(idle_->back());
    idle_->pop_back();
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    context_->trim();
    const std::scoped_lock lock(pool().mutex);
    idle_->push_back(std::move(context_));
  }

  Context& operator*() const { return *context_; }

 private:
  using Contexts = std::vector<std::unique_ptr<Context>>;
  struct Pool {
    Mutex mutex;
    std::map<const Device*, Contexts> idle;
  };
  static Pool& pool() {
    static auto& all = *new Pool;  // Threads may use it during exit.
    return all;
  }

  Contexts* idle_;
  std::unique_ptr<Context> context_;
};

/// Where the kernels of a device at `place` can read input `number`.
const void* stage(Context& context, const Place& place, int number, const Buffer& buffer,
                  const ArrayType& type) {
  const void* data = buffer.data.get();
  const std::int64_t bytes = stored_bytes(type);
  if (!buffer.place->device) return context.stage_input(number, {data, bytes, type.dtype.real});
  if (buffer.place == &place && context.is_aligned(data, type.dtype.real)) return data;
  void* staged = context.stage_input(number, bytes);
  copy_bytes(place, staged, *buffer.place, data, bytes);
  return staged;
}

}  // namespace

Location locate(std::span<const Array> arrays) {
  const Place* chosen = nullptr;
  for (const Array& x : arrays) {
    const Buffer* buffer = content_if<Buffer>(x);
    if (buffer == nullptr || !buffer->committed) continue;
    if (chosen != nullptr && chosen != buffer->place) {
      fail(ErrorKind::argument, "the arrays lie on two devices, ", chosen->name, " and ",
           buffer->place->name, ". Move them to one with device_put");
    }
    chosen = buffer->place;
  }
  return {chosen != nullptr ? chosen : &default_place(), chosen != nullptr};
}

Compiled::Compiled(const Graph& graph, const Place& place, const CompileOptions& options,
                   bool tunes)
    : place_(&place), donated_(options.donated) {
  run_unlocked([&] {
    const std::shared_ptr<Device> device = open_device(place.name).device;
    const Graph direct = without_winograd(graph);
    const Tuning tuning = tunes ? tune({direct, device->target(), options, device}) : Tuning();
    executable_ =
        load(device, compile(direct, device->target(), options, tuning), {.choices = tuning});
  });
}

Arrays Compiled::run(std::span<const Array> inputs, std::span<const ArrayType> results,
                     bool committed, const Bindings& sizes, StepTimes* times) {
  // The buffers are held here, so that another thread may release the arrays meanwhile.
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size());
  for (const Array& input : inputs) buffers.push_back(buffer_of(input));

  for (const int donated : donated_) take(inputs[donated], buffers[donated], times != nullptr);

  Arrays outputs;
  outputs.reserve(results.size());
  const auto work = [&] {
    std::unique_ptr<Instance> instance = take_instance(sizes);
    const Lease lease(executable_->device);
    for (int i = 0; i < std::ssize(inputs); ++i) {
      instance->bind_input(i, stage(*lease, *place_, i, buffers[i], inputs[i].type()));
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      const Instance::Output& output = instance->outputs()[i];
      Buffer buffer{output.donor >= 0 ? buffers[output.donor].data : allocate(output.bytes), place_,
                    committed};
      instance->bind_output(i, buffer.data.get());
      outputs.push_back(make_array(results[i], std::move(buffer)));
    }
    if (times != nullptr) {
      *times = (*lease).profile(*instance);
    } else {
      (*lease).run(*instance);
    }
    keep(std::move(instance));
    executable_->device->raise_faults();
  };
  run_unlocked(std::ref(work));
  return outputs;
}

std::shared_ptr<void> Compiled::allocate(std::int64_t bytes) const {
  // The CPU's back end keeps large blocks, whose pages would otherwise fault anew in every call.
  constexpr std::int64_t kLarge = 1 << 20;
  return bytes < kLarge ? allocate_at(*place_, bytes)
                        : treadle::allocate(*executable_->device, bytes, "a result");
}

void Compiled::take(const Array& donated, Buffer& buffer, bool stays) const {
  if (!stays && !donated.number() && !buffer.borrowed) {
    donated.state().content = Released{
        "it was donated to a jitted function. Use that call's result instead, or do not donate it"};
  }
  if (buffer.place == place_ && !buffer.foreign && buffer.data.use_count() == 1) return;
  const std::int64_t bytes = stored_bytes(donated.type());
  Buffer own{allocate(bytes), place_};
  copy_bytes(*place_, own.data.get(), *buffer.place, buffer.data.get(), bytes);
  buffer = std::move(own);
}

std::unique_ptr<Instance> Compiled::take_instance(const Bindings& sizes) {
  {
    const std::scoped_lock lock(mutex_);
    const auto fits = [&](const auto& instance) { return instance->sizes() == sizes; };
    if (const auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
        found != idle_.rend()) {
      std::unique_ptr<Instance> instance = std::move(*found);
      idle_.erase(std::next(found).base());
      return instance;
    }
  }
  return std::make_unique<Instance>(executable_, sizes);
}

void Compiled::keep(std::unique_ptr<Instance> instance) {
  const std::scoped_lock lock(mutex_);
  if (idle_.size() == kMostInstances) idle_.erase(idle_.begin());
  idle_.push_back(std::move(instance));
}

}  // namespace treadle::array
