// The flat transforms and loops. Python's side takes trees apart, and passes lists.

#include <nanobind/stl/string.h>

#include "arrays.h"
#include "treadle/flat/control.h"
#include "treadle/model_function.h"

namespace treadle::python {
namespace {

Arrays arrays_of(nb::handle items) {
  Arrays arrays;
  for (const nb::handle item : items) arrays.push_back(to_array(item));
  return arrays;
}

flat::Tangents tangents_of(nb::handle items) {
  flat::Tangents tangents;
  for (const nb::handle item : items) {
    tangents.push_back(item.is_none() ? std::nullopt : std::optional(to_array(item)));
  }
  return tangents;
}

/// From things with a `shape`, a `dtype` and a `weak_type`.
std::vector<ArrayType> types_of(nb::handle items) {
  std::vector<ArrayType> types;
  for (const nb::handle item : items) {
    types.push_back({nb::cast<ElementType>(item.attr("dtype")), nb::cast<Sizes>(item.attr("shape")),
                     nb::cast<bool>(item.attr("weak_type"))});
  }
  return types;
}

std::vector<flat::Mapped> mapped_of(nb::handle pairs) {
  std::vector<flat::Mapped> mapped;
  for (const nb::handle pair : pairs) {
    mapped.push_back({to_array(pair[0]), nb::cast<std::optional<int>>(pair[1])});
  }
  return mapped;
}

flat::Function function_of(nb::handle f) { return calling(f, arrays_of); }

flat::FunctionWithAux with_aux(nb::handle f) {
  return calling(
      f, [](nb::handle pair) { return flat::Results{arrays_of(pair[0]), arrays_of(pair[1])}; });
}

flat::Names names_of(nb::handle f) {
  return calling(f, [](nb::handle name) { return nb::cast<std::string>(name); });
}

nb::tuple unpacked(const flat::Differentiated& all) {
  return nb::make_tuple(all.results.values, all.results.aux, all.derivatives);
}

using nb::handle;

void bind_derivatives(nb::module_& module) {
  module.def("value_and_grad", [](handle f, handle arguments, bool holomorphic, bool allow_int) {
    return unpacked(
        flat::value_and_grad(with_aux(f), arrays_of(arguments), {holomorphic, allow_int}));
  });
  module.def("jacobian", [](bool forward, handle f, handle arguments, bool holomorphic,
                            bool allow_int) {
    return unpacked(flat::jacobian(forward ? flat::Mode::forward : flat::Mode::reverse, with_aux(f),
                                   arrays_of(arguments), {holomorphic, allow_int}));
  });
  module.def("jvp", [](handle f, handle arguments, handle tangents) {
    return unpacked(flat::jvp(with_aux(f), arrays_of(arguments), tangents_of(tangents)));
  });
  nb::class_<flat::Linear>(module, "Linear")
      .def("push",
           [](const flat::Linear& self, handle residuals, handle tangents) {
             return self.push(arrays_of(residuals), tangents_of(tangents));
           })
      .def("pull", [](const flat::Linear& self, handle residuals, handle cotangents) {
        return self.pull(arrays_of(residuals), tangents_of(cotangents));
      });
  module.def("linearize", [](handle f, handle arguments) {
    const auto [results, residuals, linear] = flat::linearize(with_aux(f), arrays_of(arguments));
    return nb::make_tuple(results.values, results.aux, residuals, flat::Linear(linear));
  });
  module.def("stop_gradient", [](handle x) { return flat::stop_gradient(to_array(x)); });
  module.def("checkpoint", [](handle f, handle arguments) {
    return flat::checkpoint(function_of(f), arrays_of(arguments));
  });
  module.def("custom_jvp",
             [](const std::string& name, handle f, handle rule, handle arguments, handle closure) {
               const auto convert = [](handle pair) {
                 return std::pair(arrays_of(pair[0]), tangents_of(pair[1]));
               };
               return flat::custom_jvp(name, function_of(f), calling(rule, convert),
                                       arrays_of(arguments), arrays_of(closure));
             });
  module.def("custom_vjp",
             [](const std::string& name, handle f, handle rule, handle arguments, handle closure) {
               const auto convert = [](handle parts) {
                 return flat::Forward{arrays_of(parts[0]), arrays_of(parts[1]),
                                      calling(parts[2], tangents_of)};
               };
               return flat::custom_vjp(name, function_of(f), calling(rule, convert),
                                       arrays_of(arguments), arrays_of(closure));
             });
}

void bind_others(nb::module_& module) {
  module.def("vmap", [](handle f, handle arguments, const std::optional<Size>& size) {
    return flat::vmap(calling(f, mapped_of), mapped_of(arguments), size);
  });
  module.def("eval_shape", [](handle f, handle arguments) {
    nb::list results;
    for (const ArrayType& type : flat::eval_shape(function_of(f), types_of(arguments))) {
      results.append(nb::make_tuple(type.shape, type.dtype, type.weak));
    }
    return results;
  });
  module.def("debug_callback", [](handle f, handle arguments) {
    flat::debug_callback(calling(f, [](handle) {}), arrays_of(arguments));
  });
  module.def("pure_callback", [](handle f, handle results, handle arguments) {
    return flat::pure_callback(function_of(f), types_of(results), arrays_of(arguments));
  });
}

void bind_control(nb::module_& module) {
  module.def("scan", [](handle f, handle carries, handle sequences,
                        const std::optional<Size>& length, bool reverse, bool checkpoint,
                        handle names) {
    const auto convert = [](handle pair) {
      return flat::Step{arrays_of(pair[0]), arrays_of(pair[1])};
    };
    const flat::Step all = flat::scan(calling(f, convert), arrays_of(carries), arrays_of(sequences),
                                      {length, reverse, checkpoint}, names_of(names));
    return nb::make_tuple(all.carries, all.outputs);
  });
  module.def("while_loop", [](handle condition, handle body, handle carries, handle names) {
    return flat::while_loop(calling(condition, to_array), function_of(body), arrays_of(carries),
                            names_of(names));
  });
  module.def(
      "fori_loop", [](handle lower, handle upper, handle body, handle carries, handle names) {
        const auto loop = [&](const auto& first, const auto& end) {
          return flat::fori_loop(first, end, calling(body, arrays_of), arrays_of(carries),
                                 names_of(names));
        };
        const auto is_size = [](handle bound) {
          return PyLong_Check(bound.ptr()) || is_symbolic_size(bound);
        };
        return is_size(lower) && is_size(upper) ? loop(nb::cast<Size>(lower), nb::cast<Size>(upper))
                                                : loop(to_array(lower), to_array(upper));
      });
  module.def("switch", [](handle index, handle branches, handle operands, handle names) {
    std::vector<flat::Function> functions;
    for (const handle branch : branches) functions.push_back(function_of(branch));
    return flat::select_branch(to_array(index), functions, arrays_of(operands), names_of(names));
  });
  module.def("cond", [](handle predicate, handle yes, handle no, handle operands, handle names) {
    return flat::cond(to_array(predicate), function_of(yes), function_of(no), arrays_of(operands),
                      names_of(names));
  });
  module.def("associative_scan", [](handle f, handle elements, bool reverse, int axis) {
    return flat::associative_scan(calling(f, arrays_of), arrays_of(elements), reverse, axis);
  });
}

ModelFunction::Weights weights_of(const nb::dict& weights) {
  ModelFunction::Weights given;
  for (const auto [name, value] : weights)
    given.emplace(nb::cast<std::string>(name), to_array(value));
  return given;
}

void bind_model(nb::module_& module) {
  nb::class_<ModelFunction>(module, "ModelFunction")
      .def(nb::init<const std::string&>())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    const auto* first = static_cast<const std::byte*>(bytes.data());
                    return ModelFunction::from_bytes({first, first + bytes.size()});
                  })
      .def("inputs", [](const ModelFunction& self) { return self.inputs(); })
      .def("outputs", [](const ModelFunction& self) { return self.outputs(); })
      .def("weights",
           [](const ModelFunction& self) {
             nb::dict weights;
             for (const auto& [name, value] : self.weights()) weights[nb::cast(name)] = value;
             return weights;
           })
      .def("save", [](const ModelFunction& self, const std::string& path, const nb::dict& weights,
                      bool external) { self.save(path, weights_of(weights), external); })
      .def("call", [](const ModelFunction& self, handle inputs, const nb::dict& weights) {
        return self(arrays_of(inputs), weights_of(weights));
      });
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::module_ flat = module.def_submodule("flat");
  bind_derivatives(flat);
  bind_others(flat);
  bind_control(flat);
  bind_model(flat);
}

}  // namespace treadle::python
