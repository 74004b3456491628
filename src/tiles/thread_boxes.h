#pragma once

#include <optional>

#include "tiles/thread_slab.h"

namespace treadle::kernel {

/// A factor that is a plain matrix of 16-bit floats in memory. One thread has the copy engine bring
/// a whole slab of it, which spares the others all loads and addresses.
class Boxes {
 public:
  /// `size` is the whole product's on the factor's outer axis. There are none unless the factor is
  /// such a matrix, of which this workgroup has a block.
  static std::optional<Boxes> of(Builder& builder, const Factor& factor, const Dim& size,
                                 const Shape& depth, const Slabs& slabs, bool interleaved);

  /// Starts to fill `stage` with the slab that begins at depth `first`, if `wanted`.
  void start(const Dim& stage, const Dim& first, Value wanted, Value mailbox) const;

 private:
  Boxes(Builder& builder, const Slabs& slabs) : builder_(&builder), slabs_(&slabs) {}

  Builder* builder_;
  const Slabs* slabs_;
  MemoryRef memory_;
  Dim start_;
  Dim pitch_;
  Dim size_;
  Dim depth_;
  Dim first_;  ///< Where this workgroup's block begins on the outer axis.
  bool interleaved_ = false;
};

/// Counts the bytes that boxes bring to each stage of a ring.
class Arrivals {
 public:
  Arrivals(Builder& builder, int stages, int bytes);

  Value mailbox(const Dim& stage) const { return address(builder_, mailboxes_, stage); }
  /// Waits for the slabs of a step. Each step must be awaited once, by all threads.
  void await(const Dim& step) const;

 private:
  Builder& builder_;
  int stages_;
  int bytes_;
  MemoryRef mailboxes_;
};

}  // namespace treadle::kernel
