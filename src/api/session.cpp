#include "treadle/session.h"

#include <new>

#include "api/bound_run.h"
#include "api/custom_operators.h"
#include "api/worker.h"
#include "api/workloads.h"
#include "base/error.h"

namespace treadle {
namespace {

/// Runs `work`, and turns the standard library's complaints about memory into an `Error`.
template <class Work>
auto guarded(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::memory, "the host is out of memory");
  } catch (const std::length_error&) {
    fail(ErrorKind::memory, "a tensor is larger than any memory");
  }
}

Literal literal_of(const TensorView& view) {
  const Tensor copy = Tensor::copy(view);
  return {copy.dtype(), copy.shape(), std::static_pointer_cast<const std::byte>(copy.memory())};
}

}  // namespace

class Session::State {
 public:
  State(const NamedDevice& device, const SessionOptions& options, onnx::Model model)
      : setup{device,          options, Signature(model.inputs(), model.weight_names()),
              model.outputs(), 0,       Shipped::choose(model, device, options.precision)},
        programs_(std::make_shared<Programs>(setup, std::move(model))) {
    if (setup.ships_stages()) rehearse(setup, programs_);
    if (!setup.signature.is_static()) return;
    try {
      programs_->get({setup.signature.sizes({}), programs_->outputs({})});
    } catch (const onnx::NeedsValue&) {
      return;  // The first run brings the values.
    }
  }

  template <class Open>
  static std::unique_ptr<State> make(const SessionOptions& options, const Open& open_model) {
    parse_precision(to_string(options.precision));
    return guarded([&] {
      const NamedDevice device = open_device(options.device);
      onnx::Model model = open_model(custom_operators(options, device.device->target()));
      return std::make_unique<State>(device, options, std::move(model));
    });
  }

  std::shared_ptr<Programs> programs() {
    const std::scoped_lock lock(mutex_);
    return programs_;
  }

  /// Lends `work` a worker that no other thread has.
  template <class Work>
  auto with_worker(const Work& work) {
    return guarded([&] {
      const auto give_back = [this](Worker* worker) { release(std::unique_ptr<Worker>(worker)); };
      const std::unique_ptr<Worker, decltype(give_back)> worker(acquire().release(), give_back);
      return work(*worker);
    });
  }

  void prepare(const Box& box, const std::vector<std::string>& names) {
    const std::scoped_lock lock(changing_);
    with_worker([&](Worker& worker) {
      const Request largest{setup.signature.largest(box), worker.programs()->outputs(names)};
      const std::int64_t arena_bytes = worker.programs()->prepare(box, largest.outputs);
      worker.reserve(largest, arena_bytes);
    });
  }

  void set_weights(std::span<const Feed> weights) {
    const std::scoped_lock lock(changing_);
    const std::shared_ptr<Programs> old = programs();
    onnx::Model model = old->model();
    for (const Feed& weight : weights) model.set_weight(weight.name, literal_of(weight.tensor));
    // The old programs are still alive, so the new ones share their kernels and other weights.
    const auto fresh = std::make_shared<Programs>(setup, std::move(model));
    fresh->follow(*old);

    const std::scoped_lock list_lock(mutex_);
    programs_ = fresh;
    for (const std::unique_ptr<Worker>& worker : idle_) worker->use(programs_);
  }

  const Setup setup;

 private:
  std::unique_ptr<Worker> acquire() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++workers_);  // So that `release` cannot fail.
      return std::make_unique<Worker>(setup, programs_);
    }
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }

  void release(std::unique_ptr<Worker> worker) {
    const std::scoped_lock lock(mutex_);
    worker->use(programs_);
    idle_.push_back(std::move(worker));
  }

  std::mutex changing_;  ///< Held while preparing or replacing weights.
  std::mutex mutex_;     ///< Guards what follows.
  std::shared_ptr<Programs> programs_;
  std::vector<std::unique_ptr<Worker>> idle_;
  std::size_t workers_ = 0;
};

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}

Session::Session(const std::string& path, const SessionOptions& options)
    : Session(State::make(
          options, [&](auto custom) { return onnx::Model::load(path, std::move(custom)); })) {}

Session Session::from_bytes(std::vector<std::byte> model, const SessionOptions& options) {
  return Session(State::make(options, [&](auto custom) {
    return onnx::Model::parse(std::move(model), std::move(custom));
  }));
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::string& Session::device() const { return state_->setup.device.name; }
DType Session::precision() const { return state_->setup.options.precision; }
const std::vector<Port>& Session::inputs() const { return state_->setup.signature.inputs(); }
const std::vector<Port>& Session::outputs() const { return state_->setup.outputs; }
int Session::compilations() const { return state_->setup.compilations; }

std::vector<std::string> Session::dimensions() const {
  return state_->setup.signature.dimensions();
}

std::vector<std::vector<std::int64_t>> Session::input_shapes(
    const std::map<std::string, std::int64_t>& sizes) const {
  const Signature& signature = state_->setup.signature;
  const InputSizes checked = signature.sizes(sizes);
  std::vector<std::vector<std::int64_t>> shapes(inputs().size());
  for (int i = 0; i < std::ssize(shapes); ++i) shapes[i] = signature.shape(i, checked);
  return shapes;
}

std::vector<Tensor> Session::run(std::span<const Feed> feeds,
                                 std::span<const std::string> outputs) {
  return state_->with_worker([&](Worker& worker) { return worker.run(feeds, outputs); });
}

void Session::run_into(std::span<const Binding> inputs, std::span<const Binding> outputs) {
  state_->with_worker(
      [&](Worker& worker) { run_bound(worker, state_->setup.device, inputs, outputs); });
}

Plan Session::profile(std::span<const Feed> feeds, int repeats,
                      std::span<const std::string> outputs) {
  return state_->with_worker(
      [&](Worker& worker) { return worker.profile(feeds, outputs, repeats); });
}

void Session::prepare(const std::map<std::string, SizeRange>& ranges,
                      const std::vector<std::string>& outputs) {
  state_->prepare(state_->setup.signature.box(ranges), outputs);
}

Plan Session::plan(const std::map<std::string, std::int64_t>& sizes,
                   const std::vector<std::string>& outputs) {
  return guarded([&] {
    const std::shared_ptr<Programs> programs = state_->programs();
    const auto latest = sizes.empty() ? programs->latest() : std::nullopt;
    if (latest && outputs.empty()) {
      if (latest->variant->stages) return programs->plan_stages(*latest->variant, latest->sizes);
      return describe(*latest->variant->executable, latest->sizes.symbols);
    }
    const Request request{latest ? latest->sizes : state_->setup.signature.sizes(sizes),
                          programs->outputs(outputs)};
    const std::shared_ptr<const Variant> variant = programs->get(request);
    if (variant->stages) return programs->plan_stages(*variant, request.sizes);
    return describe(*variant->executable, request.sizes.symbols);
  });
}

std::vector<std::string> Session::weight_names() const {
  return state_->programs()->model().weight_names();
}

Tensor Session::weight(std::string_view name) const {
  return guarded([&] {
    const Literal value = state_->programs()->model().weight(name);
    return Tensor::copy({value.dtype(), value.sizes(), value.bytes().data()});
  });
}

void Session::set_weights(std::span<const Feed> weights) {
  guarded([&] { state_->set_weights(weights); });
}

}  // namespace treadle
