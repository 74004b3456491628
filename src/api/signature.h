#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/dim.h"
#include "treadle/session.h"

namespace treadle {

/// The inputs' shapes, in the terms that programs are compiled in.
struct InputSizes {
  std::vector<int> ranks;
  Bindings symbols;

  bool operator==(const InputSizes&) const = default;
};

/// The values that each symbol may take.
using Box = std::map<std::string, Range, std::less<>>;

/// What a model must be fed. It checks feeds, and gives each dynamic dimension a symbol. Symbols
/// are numbered, so that no text of the model's gets into a kernel.
class Signature {
 public:
  Signature(std::vector<Port> inputs, std::vector<std::string> weight_names);

  const std::vector<Port>& inputs() const { return inputs_; }
  /// The users' names for the dynamic dimensions.
  const std::vector<std::string>& dimensions() const { return dimensions_; }
  /// Whether the model fixes every rank and size.
  bool is_static() const;

  /// Puts one feed for each input into `tensors`, in the model's order, and checks their types.
  /// It allocates nothing once `tensors` has its size.
  void match(std::span<const Feed> feeds, std::vector<const TensorView*>& tensors) const;
  /// Checks the shapes of matched feeds against the model and one another.
  InputSizes measure(std::span<const TensorView* const> tensors) const;

  /// Checks that there is a sound range for each dynamic dimension, and for nothing else.
  Box box(const std::map<std::string, SizeRange>& ranges) const;
  InputSizes largest(const Box& box) const;
  InputSizes sizes(const std::map<std::string, std::int64_t>& by_name) const;

  /// The shape of an input, with a symbol for each dynamic dimension.
  Shape shape(int input, int rank) const;
  std::vector<std::int64_t> shape(int input, const InputSizes& sizes) const;

 private:
  [[noreturn]] void refuse_feeds(std::span<const Feed> feeds) const;

  std::vector<Port> inputs_;
  std::vector<std::string> weight_names_;
  std::map<std::string, int, std::less<>> positions_;
  std::vector<std::string> dimensions_;
  std::map<std::string, std::string> symbols_;  ///< By dimension.
};

/// The names in quotes, with commas between them. A long list is cut short.
std::string quote_all(std::span<const std::string> names);

}  // namespace treadle
