#include <cstdio>
#include <cstring>

#include "array/functions.h"
#include "base/error.h"
#include "treadle/debug.h"
#include "treadle/host_function.h"

namespace treadle::flat {

using namespace array;

namespace {

void copy_result(const std::string& name, const Array& given, bool complex, const HostTensor& to) {
  const ArrayType type{{to.dtype, complex}, {to.shape.begin(), to.shape.end() - (complex ? 1 : 0)}};
  if (!same_type(given.type(), type) && !can_adopt(given.type(), type)) {
    fail(ErrorKind::argument, name, ": the function gave ", given.type(), " where ", type,
         " was declared");
  }
  const std::optional<Number> number = given.number();
  const Literal elements = literal_of(number ? store(*number, type.dtype) : adopt(given, type));
  if (to.bytes() > 0) std::memcpy(to.data, elements.bytes().data(), to.bytes());
}

Arrays call_host(const std::string& name, Function f, const ArrayTypes& results,
                 const Arrays& arguments, bool effect) {
  const auto call = [=, f = std::move(f), types = argument_types(arguments)](HostTensors inputs,
                                                                             HostTensors outputs) {
    const Untraced untraced;
    Arrays arrays;
    for (const HostTensor& input : inputs) {
      const bool complex = types[arrays.size()].dtype.complex;
      arrays.emplace_back(Tensor::copy({input.dtype, input.shape, input.data}), complex);
    }
    const Arrays given = f(arrays);
    if (given.size() != outputs.size()) {
      fail(ErrorKind::argument, name, ": the function gave ", given.size(), " arrays where ",
           outputs.size(), " were declared");
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      copy_result(name, given[i], results[i].dtype.complex, outputs[i]);
    }
  };
  return operations(name, [&] {
    prim::Host host{std::make_shared<const HostFunction>(name, call), {}, effect};
    for (const ArrayType& type : results) host.results.push_back(graph_type(type));
    return arrays_of(ops::apply_all(current_graph(), host, data_of(as_arguments(arguments))),
                     results);
  });
}

}  // namespace

void debug_callback(std::function<void(const Arrays&)> f, const Arrays& arguments) {
  if (Trace::current() == nullptr) return f(arguments);
  Arrays constants;
  for (const Array& x : arguments) constants.push_back(stop_gradient(x));
  const auto call = [f = std::move(f)](const Arrays& arrays) {
    f(arrays);
    return Arrays();
  };
  call_host("debug.callback", call, {}, constants, /*effect=*/true);
}

Arrays pure_callback(Function f, const std::vector<ArrayType>& results, const Arrays& arguments) {
  return call_host("pure_callback", std::move(f), results, arguments, /*effect=*/false);
}

}  // namespace treadle::flat

namespace treadle::debug {

void print(const std::string& format, const Arrays& arrays) {
  std::vector<std::string> texts;
  std::size_t start = 0;
  for (std::size_t hole = 0; (hole = format.find("{}", start)) != std::string::npos;
       start = hole + 2) {
    texts.push_back(format.substr(start, hole - start));
  }
  if (texts.size() != arrays.size()) {
    fail(ErrorKind::argument, "debug::print has ", texts.size(), " of \"{}\" in its format, but ",
         arrays.size(), " arrays");
  }
  const auto write = [texts, last = format.substr(start)](const Arrays& values) {
    std::string line;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::string typed = to_string(values[i]);
      line += texts[i] + typed.substr(to_string(values[i].type()).size() + 1);
    }
    std::puts((line + last).c_str());
    std::fflush(stdout);
  };
  flat::debug_callback(write, arrays);
}

}  // namespace treadle::debug
