#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "treadle/flat/control.h"

namespace treadle {

/// A function with a state, prepared to process a stream block by block under a deadline, as in an
/// audio callback. It runs on the CPU, on the caller's thread alone.
///
/// Making or copying one compiles and allocates. After that, no method allocates, locks or calls
/// the system, unless it throws. One thread uses an object at a time.
class TREADLE_API BlockProcessor {
 public:
  struct Input {
    ElementType dtype;
    std::vector<std::int64_t> shape;  ///< For the longest block.
    /// The axis along which time runs. With none, as for a parameter, the shape never changes.
    std::optional<int> axis = 0;
  };

  /// `step` takes the state and one block of each input, and gives the next state and the outputs.
  /// It is not kept. It may call a `ModelFunction`, a jitted function and any transform.
  BlockProcessor(const flat::StepFunction& step, const Arrays& state,
                 const std::vector<Input>& inputs);
  /// Another stream, with the same code and weights, a copy of the state, and nothing bound.
  BlockProcessor(const BlockProcessor& other);
  BlockProcessor(BlockProcessor&&) noexcept;
  BlockProcessor& operator=(BlockProcessor&&) noexcept;
  ~BlockProcessor();

  std::int64_t longest_block() const;
  /// For the longest block.
  const std::vector<ArrayType>& outputs() const;

  /// A buffer holds the present block, row-major and with no gaps, and stays bound until another
  /// is. An output may overlap an input, but no other output.
  template <Element T>
  void bind_input(int number, std::span<T> buffer) {
    bind(/*output=*/false, number, dtype_of<T>(), buffer.data(), buffer.size_bytes());
  }
  template <Element T>
    requires(!std::is_const_v<T>)
  void bind_output(int number, std::span<T> buffer) {
    bind(/*output=*/true, number, dtype_of<T>(), buffer.data(), buffer.size_bytes());
  }

  /// Processes a block of any length up to the longest. If it throws, the state stays as it was.
  void process(std::int64_t length);
  /// Returns to the first state.
  void reset();

 private:
  struct Code;
  struct State;

  void bind(bool output, int number, DType dtype, const void* data, std::size_t bytes);

  std::unique_ptr<State> state_;
};

}  // namespace treadle
