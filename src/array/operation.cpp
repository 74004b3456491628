#include "array/operation.h"

#include "array/eager.h"
#include "array/trace.h"
#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::array {
namespace {

Trace& current_trace() {
  Trace* trace = Trace::current();
  ensure(trace != nullptr, "graphs are built only inside an operation");
  return *trace;
}

/// Runs the body of an operation that the user called.
Arrays record(Trace& trace, std::string_view name, std::string origin,
              const std::function<Arrays()>& body) {
  struct Leave {
    Trace& trace;
    ~Leave() { trace.in_operation = false; }
  };
  const Leave leave{trace};
  trace.in_operation = true;
  trace.graph().set_origin(std::move(origin));
  try {
    return body();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(name)) throw;
    fail(error.kind(), name, ": ", error.what());
  }
}

}  // namespace

Shape Value::shape() const {
  Shape shape = data.shape();
  if (complex) shape.pop_back();
  return shape;
}

Graph& current_graph() { return current_trace().graph(); }

Value value_of(const Array& x) { return current_trace().value(x); }

Value value_of(const Array& x, ElementType type) {
  if (const Number* number = content_if<Number>(x)) return current_trace().value(*number, type);
  const Value value = value_of(x);
  const ops::Array data = ops::cast(
      value.complex && !type.complex ? ops::pick(value.data, -1, 0) : value.data, type.real);
  if (value.complex || !type.complex) return {data, type.complex};
  return {ops::pad(ops::expand_dims(data, {-1}), -1, 0, 1), true};
}

Array array_of(const Value& value) { return current_trace().array(value); }

Arrays operations(std::string_view name, const std::function<Arrays()>& body) {
  if (Trace* trace = Trace::current()) {
    if (trace->in_operation) return body();
    const std::string place = frontend().location != nullptr ? frontend().location() : "";
    return record(*trace, name, cat(name, place.empty() ? "" : " at ", place), body);
  }
  const Traced traced = [&] {
    Trace trace(name, Trace::Captures::inputs);
    return trace.finish(record(trace, name, std::string(name), body));
  }();
  return run_at_once(traced);
}

}  // namespace treadle::array
