#include "llm.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "treadle/llm.h"

namespace treadle::python {
namespace {

using llm::Batch;
using llm::Model;
using llm::Tokens;
using OptionalInt = std::optional<std::int64_t>;

void load_model(Model* self, const nb::bytes& path, const std::string& device,
                const std::string& precision, const std::string& cache_type, OptionalInt context,
                const std::string& quantize, bool round_activations) {
  const std::string file(path.c_str(), path.size());
  const llm::ModelOptions options{
      device,   parse_precision(precision), parse_precision(cache_type), context,
      quantize, round_activations};
  new (self) Model(without_gil([&] { return Model(file, options); }));
}

Batch generate(const Model& model, std::vector<Tokens> prompts, OptionalInt max_tokens,
               double temperature, std::int64_t top_k, double top_p,
               std::optional<std::uint64_t> seed, std::optional<Tokens> stop_tokens) {
  return model.generate_batch(
      std::move(prompts), {max_tokens, temperature, top_k, top_p, seed, std::move(stop_tokens)});
}

}  // namespace

void bind_llm(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Batch>(module, "LanguageBatch")
      .def("next", [](Batch& batch) { return without_gil([&] { return batch.next(); }); })
      .def(
          "close", [](Batch& batch) { const Batch dropped = std::move(batch); },
          nb::call_guard<Unlocked>());

  nb::class_<Model>(module, "LanguageModel")
      .def("__init__", load_model, any, any, any, any, any, any, any)
      .def_prop_ro("architecture", [](const Model& model) { return model.info().architecture; })
      .def_prop_ro("device", [](const Model& model) { return model.info().device; })
      .def_prop_ro("vocabulary", [](const Model& model) { return model.info().vocabulary; })
      .def_prop_ro("context", [](const Model& model) { return model.info().context; })
      .def_prop_ro("start_token", [](const Model& model) { return model.info().start_token; })
      .def_prop_ro("stop_tokens", [](const Model& model) { return model.info().stop_tokens; })
      .def("metadata",
           [](const Model& model) {
             const std::string json = model.metadata();
             return nb::bytes(json.data(), json.size());
           })
      .def("statistics",
           [](const Model& model) {
             const auto [compilations, prompt_tokens, reused_tokens] = model.statistics();
             return nb::make_tuple(compilations, prompt_tokens, reused_tokens);
           })
      .def("generate", generate, any, any, any, any, any, any, any)
      .def("logits",
           [](const Model& model, const Tokens& tokens, std::int64_t first) {
             return to_numpy(without_gil([&] { return model.logits(tokens, first); }));
           })
      .def("profile", [](const Model& model, std::int64_t length, std::int64_t rows, int repeats) {
        return without_gil([&] { return model.profile(length, rows, repeats); });
      });
}

}  // namespace treadle::python
