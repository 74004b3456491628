#pragma once

#include <span>

#include "compiler/passes.h"

/// Brings factors into the form in which they are read a word at a time (see tiles/words.h).
namespace treadle {

/// How many of a left factor's `views` and pads, outermost first, lie above the value that had best
/// be stored: of a convolution only the image, and else the whole factor. That value `grows` if
/// zeros are to be added to its last axis.
std::size_t views_above_image(const Graph& graph, std::span<const ValueId> views, bool grows);

/// Whether a product with this right factor can multiply words of two bf16.
bool fits_bf16_words(const prim::Dot& dot, const TensorType& right, const PassContext& context);

/// Where products gain from such words, makes their depth even, and rounds the left factor to a
/// copy in which each two terms are neighbours. Attention makes its own.
Graph round_to_words(const Graph& graph, const PassContext& context);

}  // namespace treadle
