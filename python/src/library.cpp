// The functions of treadle/numpy.h, lax.h, nn.h, signal.h and special.h, as submodules of
// `treadle._core`.

#include <algorithm>
#include <array>

#include "base/text.h"
#include "functions.h"
#include "treadle/lax.h"
#include "treadle/nn.h"
#include "treadle/numpy.h"
#include "treadle/signal.h"
#include "treadle/special.h"

namespace treadle::python {
namespace {

[[noreturn]] void refuse(std::string_view wanted, nb::handle value) {
  throw nb::type_error(cat("expected ", wanted, ", but got ", nb::repr(value).c_str()).c_str());
}

bool is_wide_scalar(nb::handle value) {
  static const std::array kTypes = [] {
    const auto type = [](ElementType dtype) {
      return nb::object(numpy_dtype(dtype).attr("type")).release().ptr();
    };
    return std::array{type(DType::f64), type(DType::i64), type(kComplex128)};
  }();
  return std::ranges::count(kTypes, value.type().ptr()) != 0;
}

/// Beside an array, NumPy's 64-bit scalars count as Python's numbers. They are mostly accidents, as
/// in `x / np.sqrt(2)`, and would widen all that follows.
nb::args with_plain_numbers(const nb::args& arguments) {
  bool has_scalar = false;
  bool has_array = false;
  for (const nb::handle value : arguments) {
    has_scalar = has_scalar || is_wide_scalar(value);
    has_array = has_array || nb::isinstance<ArrayObject>(value);
  }
  if (!has_scalar || !has_array || x64_enabled()) return arguments;
  nb::list plain;
  for (const nb::handle value : arguments) {
    plain.append(is_wide_scalar(value) ? value.attr("item")() : nb::borrow(value));
  }
  return nb::steal<nb::args>(nb::tuple(plain).release());
}

}  // namespace

template <>
Array From<Array>::convert(nb::handle value) {
  return to_array(value);
}

template <>
Size From<Size>::convert(nb::handle value) {
  if (is_symbolic_size(value)) return *find_size(value);
  return from<std::int64_t>(value);
}

template <>
ElementType From<ElementType>::convert(nb::handle value) {
  const std::optional<ElementType> type = find_element_type(value);
  if (!type) refuse("a boolean, integer, float or complex type", value);
  return *type;
}

template <>
bool From<bool>::convert(nb::handle value) {
  return static_cast<bool>(nb::bool_(value));
}

template <>
std::int64_t From<std::int64_t>::convert(nb::handle value) {
  const std::int64_t number = PyLong_AsLongLong(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

template <>
int From<int>::convert(nb::handle value) {
  const auto number = from<std::int64_t>(value);
  if (!std::in_range<int>(number)) refuse("a small integer", value);
  return static_cast<int>(number);
}

template <>
double From<double>::convert(nb::handle value) {
  return static_cast<double>(nb::float_(value));
}

template <>
std::string_view From<std::string_view>::convert(nb::handle value) {
  if (!nb::isinstance<nb::str>(value)) refuse("a string", value);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();  // It has a lone surrogate.
  return {text, static_cast<std::size_t>(size)};
}

template <>
numpy::Over From<numpy::Over>::convert(nb::handle value) {
  if (value.is_none()) return {};
  const bool several = PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()) ||
                       (!PyLong_Check(value.ptr()) && PyIndex_Check(value.ptr()) == 0) ||
                       from<int>(nb::getattr(value, "ndim", nb::int_(0))) > 0;
  return several ? numpy::Over(from<Axes>(value)) : numpy::Over(from<int>(value));
}

template <>
numpy::Subscript From<numpy::Subscript>::convert(nb::handle value) {
  if (value.is_none()) return numpy::NewAxis{};
  if (value.is(Py_Ellipsis)) return numpy::Ellipsis{};
  if (PyLong_CheckExact(value.ptr()) || is_symbolic_size(value)) return from<Size>(value);
  if (!PySlice_Check(value.ptr())) return to_array(value);
  return numpy::Slice{from<std::optional<Size>>(value.attr("start")),
                      from<std::optional<Size>>(value.attr("stop")),
                      from<std::optional<std::int64_t>>(value.attr("step")).value_or(1)};
}

// A struct comes as the tuple of its members.
#define MEMBERS(Type, ...)                     \
  template <>                                  \
  Type From<Type>::convert(nb::handle value) { \
    Type it;                                   \
    unpack(value, __VA_ARGS__);                \
    return it;                                 \
  }
MEMBERS(numpy::Margin, it.before, it.after)
MEMBERS(numpy::AxisPairs, it.left, it.right)
MEMBERS(numpy::Reducing, it.keep_dims, it.dtype, it.where, it.initial, it.skip_nan)
MEMBERS(lax::Sliding, it.strides, it.padding, it.input_dilation, it.window_dilation)
MEMBERS(nn::Standardizing, it.mean, it.variance, it.epsilon, it.mask)
MEMBERS(nn::Attending, it.bias, it.mask, it.scale, it.causal, it.query_lengths, it.key_lengths,
        it.before, it.after)
#undef MEMBERS

template <>
numpy::Places From<numpy::Places>::convert(nb::handle value) {
  numpy::Places places{0};
  unpack(value, places.array, places.subscripts, places.mode, places.unique);
  return places;
}

template <>
ArrayType From<ArrayType>::convert(nb::handle value) {
  const std::optional<Array> array = find_array(value);
  return array ? array->type() : ArrayType{from<ElementType>(value)};
}

void bind_erased(nb::module_& module, const char* name, Erased function, std::size_t arity,
                 nb::object (*call)(Erased, const nb::args&)) {
  module.def(name, [=](const nb::args& arguments) {
    if (arguments.size() != arity) refuse(cat(arity, " arguments for ", name), arguments);
    return call(function, with_plain_numbers(arguments));
  });
}

namespace {

template <Array (numpy::Places::*Update)(const Array&) const>
Array update(const numpy::Places& places, const Array& values) {
  return (places.*Update)(values);
}

/// Those that are overloaded, are members, or give a struct.
void bind_others(nb::module_& module) {
  using numpy::Places;
  using Filler = const std::optional<Array>&;
  bind<Array, const Size&, ElementType>(module, "iota", numpy::arange);
  bind<Array, const Array&, const Array&, const Array&, AnyType>(module, "arange", numpy::arange);
  bind<Array, const Size&, const Size&, const Array&, ElementType>(module, "eye", numpy::eye);
  bind<Array, const Array&, const Size&, int>(module, "repeat", numpy::repeat);
  bind<Array, const Array&, const Array&, int, const Size&>(module, "repeat_each", numpy::repeat);
  bind(module, "get", +[](const Places& places, Filler filler) { return places.get(filler); });
  bind(module, "at_set", update<&Places::set>);
  bind(module, "at_add", update<&Places::add>);
  bind(module, "at_multiply", update<&Places::multiply>);
  bind(module, "at_divide", update<&Places::divide>);
  bind(module, "at_power", update<&Places::power>);
  bind(module, "at_min", update<&Places::min>);
  bind(module, "at_max", update<&Places::max>);
  bind(
      module, "along_axis", +[](const Array& x, const Array& positions, int axis) {
        Arrays all;
        for (const numpy::Subscript& subscript : numpy::along_axis(x, positions, axis).subscripts) {
          all.push_back(std::get<Array>(subscript.item));
        }
        return all;
      });
  bind(
      module, "unique_rows", +[](const Array& x, const std::optional<Size>& size) {
        const auto [values, first, inverse, counts] = numpy::unique_rows(x, size);
        return Arrays{values, first, inverse, counts};
      });
  module.def("result_type", [](nb::handle values) {
    const ArrayType type = numpy::result_type(from<std::vector<ArrayType>>(values));
    return nb::make_tuple(numpy_dtype(type.dtype), type.weak);
  });
  module.def("fused", [](nb::handle name, nb::handle body) {
    return to_python(
        numpy::fused(from<std::string_view>(name), [&] { return from<Arrays>(body()); }));
  });
}

}  // namespace

void bind_library(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("numpy");
  bind_others(module);
#define BIND(name) bind(module, #name, numpy::name);
  // clang-format off
  BIND(full) BIND(full_like) BIND(linspace) BIND(geomspace) BIND(tril) BIND(triu) BIND(diag)
  BIND(vander) BIND(hanning) BIND(hamming) BIND(blackman) BIND(bartlett) BIND(kaiser) BIND(negative)
  BIND(abs) BIND(sign) BIND(square) BIND(reciprocal) BIND(add) BIND(subtract) BIND(multiply)
  BIND(divide) BIND(floor_divide) BIND(remainder) BIND(fmod) BIND(power) BIND(maximum) BIND(minimum)
  BIND(fmax) BIND(fmin) BIND(gcd) BIND(lcm) BIND(clip) BIND(where) BIND(floor) BIND(ceil)
  BIND(trunc) BIND(round) BIND(sqrt) BIND(cbrt) BIND(exp) BIND(exp2) BIND(expm1) BIND(log)
  BIND(log2) BIND(log10) BIND(log1p) BIND(sin) BIND(cos) BIND(tan) BIND(arcsin) BIND(arccos)
  BIND(arctan) BIND(sinh) BIND(cosh) BIND(tanh) BIND(arcsinh) BIND(arccosh) BIND(arctanh) BIND(sinc)
  BIND(deg2rad) BIND(rad2deg) BIND(arctan2) BIND(hypot) BIND(logaddexp) BIND(logaddexp2)
  BIND(heaviside) BIND(isnan) BIND(isinf) BIND(isfinite) BIND(signbit) BIND(copysign)
  BIND(nextafter) BIND(ldexp) BIND(frexp) BIND(nan_to_num) BIND(complex) BIND(real) BIND(imag)
  BIND(conj) BIND(angle) BIND(equal) BIND(not_equal) BIND(less) BIND(less_equal) BIND(greater)
  BIND(greater_equal) BIND(isclose) BIND(logical_not) BIND(logical_and) BIND(logical_or)
  BIND(logical_xor) BIND(invert) BIND(bitwise_count) BIND(bitwise_and) BIND(bitwise_or)
  BIND(bitwise_xor) BIND(left_shift) BIND(right_shift) BIND(take) BIND(nonzero) BIND(unravel_index)
  BIND(matmul) BIND(dot) BIND(tensordot) BIND(einsum) BIND(outer) BIND(kron) BIND(cross)
  BIND(convolve) BIND(correlate) BIND(sum) BIND(prod) BIND(max) BIND(min) BIND(all) BIND(any)
  BIND(mean) BIND(var) BIND(stddev) BIND(argmax) BIND(argmin) BIND(cumsum) BIND(cumprod)
  BIND(cummax) BIND(cummin) BIND(cumlogsumexp) BIND(reshape) BIND(squeeze) BIND(expand_dims)
  BIND(transpose) BIND(swapaxes) BIND(moveaxis) BIND(flip) BIND(roll) BIND(diagonal)
  BIND(broadcast_shapes) BIND(broadcast_to) BIND(tile) BIND(concatenate) BIND(stack) BIND(split)
  BIND(pad) BIND(sort) BIND(argsort) BIND(lexsort) BIND(top_k) BIND(searchsorted) BIND(isin)
  BIND(quantile) BIND(average) BIND(cov) BIND(corrcoef) BIND(bin_edges) BIND(histogram) BIND(diff)
  BIND(gradient) BIND(trapezoid) BIND(unwrap) BIND(interp) BIND(polyval) BIND(polyder) BIND(polyint)
  BIND(astype) BIND(view)
  // clang-format on
#undef BIND

                                                                                      module =
                                                                                          parent.def_submodule(
                                                                                              "la"
                                                                                              "x");
#define BIND(name) bind(module, #name, lax::name);
  // clang-format off
  BIND(div) BIND(rsqrt) BIND(round) BIND(clz) BIND(dynamic_slice) BIND(dynamic_update_slice)
  BIND(pad) BIND(conv) BIND(windows) BIND(reduce_window)
  // clang-format on
#undef BIND

          module = parent.def_submodule("nn");
#define BIND(name) bind(module, #name, nn::name);
  // clang-format off
  BIND(relu) BIND(relu6) BIND(sigmoid) BIND(log_sigmoid) BIND(softplus) BIND(soft_sign) BIND(silu)
  BIND(mish) BIND(selu) BIND(hard_sigmoid) BIND(hard_silu) BIND(hard_tanh) BIND(sparse_plus)
  BIND(sparse_sigmoid) BIND(log1mexp) BIND(leaky_relu) BIND(elu) BIND(celu) BIND(squareplus)
  BIND(gelu) BIND(glu) BIND(softmax) BIND(log_softmax) BIND(logsumexp) BIND(weighted_logsumexp)
  BIND(standardize) BIND(layer_norm) BIND(rms_norm) BIND(one_hot) BIND(dot_product_attention)
  // clang-format on
#undef BIND

                          module = parent.def_submodule("special");
#define BIND(name) bind(module, #name, special::name);
  // clang-format off
  BIND(erf) BIND(erfc) BIND(erfcx) BIND(erfinv) BIND(ndtr) BIND(log_ndtr) BIND(ndtri) BIND(logit)
  BIND(gamma) BIND(gammaln) BIND(gammasgn) BIND(digamma) BIND(polygamma) BIND(multigammaln)
  BIND(poch) BIND(beta) BIND(betaln) BIND(zeta) BIND(gammainc) BIND(gammaincc) BIND(betainc)
  BIND(i0) BIND(i0e) BIND(i1) BIND(i1e) BIND(xlogy) BIND(xlog1py) BIND(entr) BIND(rel_entr)
  BIND(kl_div)
  // clang-format on
#undef BIND

                  module = parent.def_submodule("signal");
  bind(module, "lfilter", treadle::signal::lfilter);
  bind(module, "sosfilt", treadle::signal::sosfilt);
}

}  // namespace treadle::python
