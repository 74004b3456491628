#pragma once

#include "compiler/elements.h"

namespace treadle {

/// Reads a factor of small integers or of bf16 a word at a time, as tiles/words.h describes.
class WordReader {
 public:
  WordReader(const Emission& emission, kernel::Builder& builder, Elements& elements)
      : emission_(emission), builder_(builder), elements_(elements) {}

  /// The type of the left factor's terms, if `product` is done on words.
  std::optional<DType> terms_of(const Node& product) const;

  /// Whether `product` is a batch of short ones, of signed by unsigned bytes, whose kernel can also
  /// sum over the batch.
  static bool is_blocked(const Graph& graph, const Node& product);

  /// The word that is number `index[axis]` along `axis` of a factor, and holds `count` terms.
  kernel::Value read(ValueId factor, Index index, int axis, int count, kernel::Value mask) const;

 private:
  bool takes_bf16(const Node& product) const;

  /// One load, if the terms are neighbours in memory. `index` has `term` in it, which counts them.
  std::optional<kernel::Value> load(ValueId value, Index index, const Dim& term, DType word,
                                    kernel::Value mask) const;

  /// The same where `bytes` are cut from words, which then need not be taken apart.
  std::optional<kernel::Value> uncut(const Node& bytes, const Index& index, const Dim& term,
                                     kernel::Value mask) const;

  const Emission& emission_;
  kernel::Builder& builder_;
  Elements& elements_;
};

}  // namespace treadle
