// The functions of treadle/training.h, as the submodule `training` of `treadle._core`. A state is
// a pair of its arrays and its inner states, and an optimizer a pair of functions.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "treadle/training.h"

// These must be known before the templates of functions.h.
namespace treadle::python {
namespace {

nb::object to_python(const optim::State& state);
nb::object to_python(const optim::Optimizer& optimizer);
nb::object to_python(const nn::Normalized& all) {
  return nb::make_tuple(all.output, all.mean, all.variance);
}
nb::object to_python(const optim::Schedule& schedule) {
  return nb::cpp_function([schedule](nb::handle count) { return schedule(to_array(count)); });
}

}  // namespace
}  // namespace treadle::python

#include "functions.h"

namespace treadle::python {

template <>
optim::State From<optim::State>::convert(nb::handle value) {
  optim::State state;
  unpack(value, state.arrays, state.inner);
  return state;
}

template <>
optim::Schedule From<optim::Schedule>::convert(nb::handle value) {
  return calling(value, to_array);
}

template <>
optim::Rate From<optim::Rate>::convert(nb::handle value) {
  if (PyCallable_Check(value.ptr()) != 0) return from<optim::Schedule>(value);
  return to_array(value);
}

template <>
optim::Optimizer From<optim::Optimizer>::convert(nb::handle value) {
  const auto transform = calling(value[1], [](nb::handle pair) {
    return std::pair(from<Arrays>(pair[0]), from<optim::State>(pair[1]));
  });
  return {calling(value[0], from<optim::State>),
          [=](const Arrays& updates, const optim::State& state, const Arrays& parameters) {
            return transform(updates, to_python(state), parameters);
          }};
}

template <>
optim::Adam From<optim::Adam>::convert(nb::handle value) {
  optim::Adam how;
  unpack(value, how.b1, how.b2, how.eps, how.eps_root, how.mu_dtype, how.nesterov);
  return how;
}

template <>
nn::Normalizing From<nn::Normalizing>::convert(nb::handle value) {
  nn::Normalizing how;
  unpack(value, how.training, how.momentum, how.epsilon, how.axis);
  return how;
}

template <>
std::map<std::int64_t, double> From<std::map<std::int64_t, double>>::convert(nb::handle value) {
  std::map<std::int64_t, double> scales;
  for (const nb::handle pair : value) scales[from<std::int64_t>(pair[0])] = from<double>(pair[1]);
  return scales;
}

namespace {

nb::object to_python(const optim::State& state) {
  nb::list inner;
  for (const optim::State& part : state.inner) inner.append(to_python(part));
  return nb::make_tuple(state.arrays, inner);
}

nb::object to_python(const optim::Optimizer& optimizer) {
  const auto first_state = [=](nb::handle parameters) {
    return to_python(optimizer.first_state(from<Arrays>(parameters)));
  };
  const auto transform = [=](nb::handle updates, nb::handle state, nb::handle parameters) {
    const auto [results, next] = optimizer.transform(
        from<Arrays>(updates), from<optim::State>(state), from<Arrays>(parameters));
    return nb::make_tuple(results, to_python(next));
  };
  return nb::make_tuple(nb::cpp_function(first_state), nb::cpp_function(transform));
}

flat::NamedArrays named_arrays(nb::handle pairs) {
  flat::NamedArrays arrays;
  for (const nb::handle pair : pairs)
    arrays.emplace_back(from<std::string_view>(pair[0]), to_array(pair[1]));
  return arrays;
}

void bind_checkpoints(nb::module_& module) {
  module.def("save_checkpoint", [](const std::string& path, nb::handle arrays, const Notes& notes) {
    flat::save_checkpoint(path, named_arrays(arrays), notes);
  });
  module.def("load_all", [](const std::string& path) { return flat::load_checkpoint(path); });
  module.def("load_like", [](const std::string& path, nb::handle like) {
    return flat::load_checkpoint(path, named_arrays(like));
  });
  module.def("checkpoint_notes", checkpoint_notes);
}

}  // namespace

void bind_training(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("training");
  bind_checkpoints(module);
  bind(module, "dropout", nn::dropout);
  bind(module, "batch_norm", nn::batch_norm);
  bind<Arrays, const Arrays&, const Arrays&>(module, "apply_updates", optim::apply_updates);
  // clang-format off
#define BIND(name) bind(module, #name, optim::name);
  BIND(polynomial_schedule) BIND(cosine_decay_schedule) BIND(warmup_cosine_decay_schedule)
  BIND(exponential_decay) BIND(piecewise_constant_schedule) BIND(join_schedules) BIND(scale_by_adam)
  BIND(trace) BIND(ema) BIND(scale_by_rms) BIND(scale_by_rss) BIND(scale_by_lion)
  BIND(scale_by_trust_ratio) BIND(scale) BIND(scale_by_learning_rate) BIND(add_decayed_weights)
  BIND(clip) BIND(clip_by_global_norm) BIND(global_norm) BIND(multi_steps) BIND(apply_if_finite)
#undef BIND
#define BIND(name) bind(module, #name, losses::name);
  BIND(softmax_cross_entropy_with_integer_labels) BIND(softmax_cross_entropy) BIND(kl_divergence)
  BIND(sigmoid_binary_cross_entropy) BIND(hinge_loss) BIND(squared_error) BIND(huber_loss)
  BIND(log_cosh) BIND(cosine_similarity) BIND(smooth_labels)
#undef BIND
}
// clang-format on

}  // namespace treadle::python
