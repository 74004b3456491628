#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "treadle/array.h"

/// Transforms of functions on flat lists of arrays. treadle/transforms.h and the Python package put
/// nested arguments on top of them. A function may use any array from outside.
namespace treadle::flat {

using Function = std::function<Arrays(const Arrays&)>;
/// Tangents or cotangents. A missing one is zero, and those of integers and booleans are ignored.
using Tangents = std::vector<std::optional<Array>>;

/// The results of a function: those to differentiate, and those that are only passed on.
struct Results {
  Arrays values;
  Arrays aux = {};
};
using FunctionWithAux = std::function<Results(const Arrays&)>;

struct DerivativeOptions {
  /// A promise that the function is complex-differentiable, which allows complex values.
  bool holomorphic = false;
  /// Integer arguments get derivatives of zero, and are not an error.
  bool allow_int = false;
};

struct Differentiated {
  Results results;
  Arrays derivatives;
};

/// `f` gives one scalar value. By x + iy, the gradient of a real value is d/dx - i d/dy.
TREADLE_API Differentiated value_and_grad(const FunctionWithAux& f, const Arrays& arguments,
                                          const DerivativeOptions& options = {});
/// Forward mode: a tangent for each value.
TREADLE_API Differentiated jvp(const FunctionWithAux& f, const Arrays& arguments,
                               const Tangents& tangents);

enum class Mode : std::uint8_t { forward, reverse };
/// For each value, its derivative by each argument, which has the axes of both in that order.
TREADLE_API Differentiated jacobian(Mode mode, const FunctionWithAux& f, const Arrays& arguments,
                                    const DerivativeOptions& options = {});

/// The derivative of a function, for any point whose residuals are given.
class TREADLE_API Linear {
 public:
  struct State;
  explicit Linear(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// From a tangent for each argument, one for each value.
  Arrays push(const Arrays& residuals, const Tangents& tangents) const;
  /// From a cotangent for each value, one for each argument: the transpose, with no conjugation.
  Arrays pull(const Arrays& residuals, const Tangents& cotangents) const;

 private:
  std::shared_ptr<const State> state_;
};

struct Linearized {
  Results results;
  Arrays residuals;
  Linear linear;
};
TREADLE_API Linearized linearize(const FunctionWithAux& f, const Arrays& arguments);

/// An array and the axis along which its examples lie. With none, it is the same for all.
struct Mapped {
  Array array;
  std::optional<int> axis = 0;
};
/// Applies `f` to each example. It gives its results with the axes that their examples shall take.
/// `size` is needed only if no argument is mapped.
TREADLE_API Arrays vmap(const std::function<std::vector<Mapped>(const Arrays&)>& f,
                        const std::vector<Mapped>& arguments, const std::optional<Size>& size = {});

/// Applies `f`. Reverse mode keeps only its arguments, and computes the rest a second time.
TREADLE_API Arrays checkpoint(const Function& f, const Arrays& arguments);
/// The types of the results. Nothing is computed.
TREADLE_API std::vector<ArrayType> eval_shape(const Function& f,
                                              const std::vector<ArrayType>& arguments);

// The rules below are kept, and called when a derivative needs them. Of the traced arrays from
// outside, they may use only those that `f` does, and those in `closure`.

/// Gives the values and their tangents.
using JvpRule = std::function<std::pair<Arrays, Tangents>(const Arrays&, const Arrays& tangents)>;
TREADLE_API Arrays custom_jvp(const std::string& name, const Function& f, JvpRule rule,
                              const Arrays& arguments, const Arrays& closure = {});

struct Forward {
  Arrays values;
  Arrays residuals;
  /// Gives a cotangent for each argument.
  std::function<Tangents(const Arrays& residuals, const Arrays& cotangents)> backward;
};
using VjpRule = std::function<Forward(const Arrays&)>;
TREADLE_API Arrays custom_vjp(const std::string& name, const Function& f, VjpRule rule,
                              const Arrays& arguments, const Arrays& closure = {});

/// `x`, which derivatives take for a constant.
TREADLE_API Array stop_gradient(const Array& x);

/// Has `f` called on the host with the arguments' elements, each time that the program gets here.
TREADLE_API void debug_callback(std::function<void(const Arrays&)> f, const Arrays& arguments);
/// The same for a function that gives arrays of the types `results`, and has no other effect.
TREADLE_API Arrays pure_callback(Function f, const std::vector<ArrayType>& results,
                                 const Arrays& arguments);

}  // namespace treadle::flat
