#include "treadle/session.h"

#include <new>
#include <ranges>
#include <set>

#include "api/bound_run.h"
#include "api/custom_operators.h"
#include "api/plan_nodes.h"
#include "api/plans.h"
#include "api/workers.h"
#include "api/workloads.h"
#include "base/error.h"
#include "onnx/document.h"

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

template <class Named>
std::set<std::string_view> names_of(std::span<const Named> feeds) {
  std::set<std::string_view> names;
  for (const Named& feed : feeds) names.insert(feed.name);
  return names;
}

/// Passes over names that the model lacks, so that one set of options serves several models.
onnx::Model with_sizes(onnx::Model model, const std::map<std::string, std::int64_t>& sizes) {
  if (sizes.empty()) return model;
  const auto fixed = [&](std::vector<Port> ports) {
    for (Port& port : ports) {
      for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
        const std::optional<std::string> name = dimension_name(port, axis);
        if (!name || !sizes.contains(*name)) continue;
        if (sizes.at(*name) < 0) fail(ErrorKind::argument, '"', *name, "\" cannot be negative");
        (*port.shape)[axis] = sizes.at(*name);
      }
    }
    return ports;
  };
  return model.with_ports(fixed(model.inputs()), fixed(model.outputs()));
}

/// Programs give the bytes of a narrow output as u8.
void retype_narrow(std::span<Tensor> results, const std::vector<Port>& ports,
                   std::span<const std::string> names) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i];
    if (result.dtype() != DType::u8) continue;
    const auto port = names.empty() ? ports.begin() + static_cast<std::ptrdiff_t>(i)
                                    : std::ranges::find(ports, names[i], &Port::name);
    if (port == ports.end() || !is_narrow(port->dtype)) continue;
    result = Tensor(port->dtype, result.shape(), result.memory(), result.device());
  }
}

/// Adds what a session knows, and its programs do not.
Plan completed(Plan plan, const std::string& device, const onnx::Model& model,
               std::span<const std::string> outputs) {
  plan.device = device;
  plan.nodes = trace_nodes(plan, model, outputs);
  return plan;
}

}  // namespace

class Session::State {
 public:
  /// A compiled file's kernels are of use only if the model has the inputs that it declares.
  State(const NamedDevice& device, const SessionOptions& options, onnx::Model model,
        bool as_declared)
      : setup{device,
              options,
              Signature(model.inputs(), model.weight_names()),
              model.outputs(),
              0,
              as_declared ? Shipped::choose(model, device, options) : nullptr},
        workers_(setup, std::make_shared<Programs>(setup, std::move(model))) {
    if (!setup.has_only_tensors) return;
    if (setup.ships_stages()) rehearse(setup, programs());
    if (!setup.signature.is_static()) return;
    try {
      programs()->get({setup.signature.sizes({}), programs()->outputs({})});
    } catch (const onnx::NeedsValue&) {
      return;  // The first run brings the values.
    }
  }

  template <class Open>
  static std::shared_ptr<State> make(const SessionOptions& options, const Open& open_model) {
    parse_precision(to_string(options.precision));
    if (options.threads < 0 || options.memory_limit < 0) {
      fail(ErrorKind::argument, "neither the threads nor the memory limit can be negative");
    }
    return guarded([&] {
      NamedDevice device = open_device(options.device);
      if (options.threads > 0 && device.name == kHost) {
        device.device = device.device->with_threads(options.threads);
      }
      onnx::Model model = open_model(custom_operators(options, device.device->target()));
      return share(device, options, with_sizes(std::move(model), options.sizes),
                   options.sizes.empty());
    });
  }

  void require_tensors() const {
    if (setup.has_only_tensors) return;
    fail(ErrorKind::unsupported, "the model takes or gives sequences or optionals, so it can only ",
         "be run by run_values in C++, or by run in Python");
  }

  std::shared_ptr<Programs> programs() { return workers_.programs(); }

  /// Lends `work` a worker that no other thread has, and that takes the inputs named in `feeds`.
  template <class Named, class Work>
  auto with_worker(std::span<const Named> feeds, const Work& work) {
    return guarded([&] {
      require_tensors();
      require_usable(*setup.device.device);
      const std::shared_ptr<State> wider =
          feeds.size() > setup.signature.inputs().size() ? taking(names_of(feeds)) : nullptr;
      return work(*(wider ? wider->workers_ : workers_).borrow());
    });
  }

  std::vector<PortValue> run_values(const std::map<std::string, PortValue>& feeds,
                                    std::span<const std::string> outputs) {
    return guarded([&] {
      require_usable(*setup.device.device);
      const auto names = feeds | std::views::keys;
      const std::shared_ptr<State> wider = taking({names.begin(), names.end()});
      return (wider ? wider->workers_ : workers_).borrow()->run_values(feeds, outputs);
    });
  }

  void prepare(const Box& box, const std::vector<std::string>& names) {
    const std::scoped_lock lock(changing_);
    with_worker(std::span<const Feed>(), [&](Worker& worker) {
      const std::size_t own = setup.shipped_places(names).empty() ? names.size() : 0;
      const Request largest{setup.signature.largest(box),
                            worker.programs()->outputs(std::span(names).first(own))};
      const std::int64_t arena_bytes = worker.programs()->prepare(box, largest.outputs);
      worker.reserve(largest, arena_bytes);
      worker.context().keep();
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
    workers_.use(fresh);
    wider_.clear();
  }

  const Setup setup;

 private:
  /// It keeps sessions for this many choices among the optional inputs.
  static constexpr std::size_t kMostWider = 16;

  static std::shared_ptr<State> share(const NamedDevice& device, const SessionOptions& options,
                                      onnx::Model model, bool as_declared) {
    return {new State(device, options, std::move(model), as_declared), [](const State* state) {
              if (!is_inherited(*state->setup.device.device)) delete state;
            }};
  }

  /// The session whose inputs also include the optional ones among `fed`, if there are any.
  std::shared_ptr<State> taking(const std::set<std::string_view>& fed) {
    const std::shared_ptr<Programs> current = programs();
    const onnx::Model& model = current->model();
    std::vector<int> chosen;
    for (int i = 0; i < std::ssize(model.optional_inputs()); ++i) {
      if (fed.contains(model.optional_inputs()[i].name)) chosen.push_back(i);
    }
    if (chosen.empty()) return nullptr;
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = wider_.find(chosen); found != wider_.end()) return found->second;
    }
    std::vector<Port> inputs = model.inputs();
    for (const int i : chosen) inputs.push_back(model.optional_inputs()[i]);
    std::shared_ptr<State> wider =
        share(setup.device, setup.options, model.with_ports(std::move(inputs), model.outputs()),
              /*as_declared=*/false);
    const std::scoped_lock lock(mutex_);
    if (programs() != current) return wider;  // Its weights are already out of date.
    if (wider_.size() == kMostWider) wider_.erase(wider_.begin());
    return wider_.emplace(chosen, wider).first->second;
  }

  Workers workers_;
  Turn changing_;  ///< Held while preparing or replacing weights.
  Mutex mutex_;    ///< Guards what follows.
  std::map<std::vector<int>, std::shared_ptr<State>> wider_;
};

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

Session::Session(const std::string& path, const SessionOptions& options)
    : Session(State::make(
          options, [&](auto custom) { return onnx::Model::load(path, std::move(custom)); })) {}

Session Session::from_bytes(std::vector<std::byte> model, const SessionOptions& options) {
  return Session(State::make(options, [&](auto custom) {
    return onnx::Model::parse(std::move(model), std::move(custom));
  }));
}

Session Session::from_embedded(std::span<const std::byte> model, const SessionOptions& options) {
  return Session(State::make(
      options, [&](auto custom) { return onnx::Model::borrow(model, std::move(custom)); }));
}

const std::string& Session::device() const { return state_->setup.device.name; }
DType Session::precision() const { return state_->setup.options.precision; }
const std::vector<Port>& Session::inputs() const { return state_->setup.signature.inputs(); }
const std::vector<Port>& Session::outputs() const { return state_->setup.outputs; }
const std::vector<Port>& Session::optional_inputs() const {
  return state_->programs()->model().optional_inputs();  // All its programs share one document.
}
const Metadata& Session::metadata() const { return state_->programs()->model().metadata(); }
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
  std::vector<Tensor> results =
      state_->with_worker(feeds, [&](Worker& worker) { return worker.run(feeds, outputs); });
  retype_narrow(results, state_->setup.outputs, outputs);
  return results;
}

bool Session::has_only_tensors() const { return state_->setup.has_only_tensors; }

std::vector<PortValue> Session::run_values(const std::map<std::string, PortValue>& feeds,
                                           std::span<const std::string> outputs) {
  if (!has_only_tensors()) return state_->run_values(feeds, outputs);
  std::vector<Feed> tensors;
  for (const auto& [name, value] : feeds) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr) fail(ErrorKind::argument, "input \"", name, "\" must be a tensor");
    tensors.push_back({name, *tensor});
  }
  const std::vector<Tensor> results = run(tensors, outputs);
  return {results.begin(), results.end()};
}

void Session::run_into(std::span<const Binding> inputs, std::span<const Binding> outputs) {
  state_->with_worker(
      inputs, [&](Worker& worker) { run_bound(worker, state_->setup.device, inputs, outputs); });
}

Plan Session::profile(std::span<const Feed> feeds, int repeats,
                      std::span<const std::string> outputs) {
  return state_->with_worker(feeds, [&](Worker& worker) {
    const Programs& programs = *worker.programs();
    return completed(worker.profile(feeds, outputs, repeats), device(), programs.model(),
                     programs.outputs(outputs));
  });
}

void Session::prepare(const std::map<std::string, SizeRange>& ranges,
                      const std::vector<std::string>& outputs) {
  state_->prepare(state_->setup.signature.box(ranges), outputs);
}

Plan Session::plan(const std::map<std::string, std::int64_t>& sizes,
                   const std::vector<std::string>& outputs) {
  return guarded([&] {
    state_->require_tensors();
    const std::shared_ptr<Programs> programs = state_->programs();
    const auto latest = sizes.empty() ? programs->latest() : std::nullopt;
    const auto plan_of = [&](const Variant& variant, const InputSizes& given) {
      return completed(variant.stages ? programs->plan_stages(variant, given)
                                      : describe(*variant.executable, given.symbols),
                       device(), programs->model(), variant.outputs);
    };
    if (latest && outputs.empty()) return plan_of(*latest->variant, latest->sizes);
    const Request request{latest ? latest->sizes : state_->setup.signature.sizes(sizes),
                          programs->outputs(outputs)};
    try {
      return plan_of(*programs->get(request), request.sizes);
    } catch (const onnx::NeedsValue& need) {
      fail(need.kind(), "sizes alone give no plan, since for one node ", need.what(),
           ". Give feeds to `profile`, or --input to the command");
    }
  });
}

std::vector<std::string> Session::external_files() const {
  const std::shared_ptr<Programs> programs = state_->programs();
  const auto paths = std::views::keys(programs->model().document().external);
  return {paths.begin(), paths.end()};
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
