#pragma once

#include <vector>

#include "tiles/thread_ops.h"
#include "tiles/tiler.h"

namespace treadle::kernel {

/// A ring of `stages` matrices of `outer` x `depth` elements in the workgroup's memory.
///
/// Either axis may be the contiguous one. Lines along it are cut into strips of at most 128 bytes,
/// in which the 16-byte chunks are swizzled so that the same chunk of eight lines meets no bank
/// twice. It is the layout that quad products require.
class Slabs {
 public:
  struct Shape {
    DType dtype;
    int outer;
    int depth;
    int stages;
    bool along_depth;
  };
  Slabs(Builder& builder, const Shape& shape);

  const Shape& shape() const { return shape_; }
  MemoryRef memory() const { return memory_; }
  int strip() const { return strip_; }
  /// Either index may have a lane, as long as it stays within a chunk. A single stage serves as
  /// all.
  Dim offset(const Dim& stage, const Dim& outer, const Dim& depth) const;
  /// The matrix from a multiple of 8 on the outer axis, and of 16 in depth.
  QuadFactor describe(const Dim& stage, const Dim& outer, int depth) const;

 private:
  int lines() const { return shape_.along_depth ? shape_.outer : shape_.depth; }
  Dim unswizzled(const Dim& stage, const Dim& line, const Dim& position) const;

  Builder& builder_;
  Shape shape_;
  int strip_;  ///< In elements.
  MemoryRef memory_;
};

/// Brings a factor into slabs: by asynchronous copies if it is plainly stored, and otherwise
/// through registers.
class Feed {
 public:
  /// `extent` is how much of the outer axis is in use. The direction of `shape` is chosen here.
  Feed(Builder& builder, const Factor& factor, Dim extent, Shape depth, Slabs::Shape shape,
       int threads, bool may_copy);

  /// Brings another part of the same factor into the same slabs.
  Feed(const Feed& like, const Factor& factor, Dim extent, Shape depth);

  const Slabs& slabs() const { return slabs_; }
  bool is_weight() const { return route_.weight; }

  /// Has outer index 32 * a + 8 * b + 2 * c + d stored with b and c exchanged. Of a right factor
  /// along the depth, this gives each thread 8 consecutive columns of the sum.
  void interleave() { interleaved_ = true; }

  /// Calls `count` of the depth from `first` on into the cache, if the factor is copied along it.
  void prefetch(const Dim& first, const Dim& count) const;

  /// What has been read into registers, and is still to be stored.
  struct Piece {
    Dim offset;
    Value mask;
    Value value;
  };
  /// Starts to fill `stage` with the slab that begins at depth `first`, if `wanted`.
  std::vector<Piece> start(const Dim& stage, const Dim& first, Value wanted) const;
  void finish(const std::vector<Piece>& pieces) const;

 private:
  struct Route {
    bool along_depth = true;
    int lanes = 1;
    bool copies = false;
    bool weight = false;
  };
  struct Place {
    Dim outer;
    Dim depth;
  };

  Route choose_route(const Slabs::Shape& shape, bool may_copy) const;
  /// Reads a piece at any place that is a multiple of `lanes`, to learn how it is stored.
  Value probe(const Slabs::Shape& shape, bool along_depth, int lanes) const;
  Value read(const Place& place, DType dtype, Value mask) const;
  /// Calls `visit` with this thread's pieces of a slab, and whether it has each.
  void each_piece(const std::function<void(const Place&, Value)>& visit) const;
  Dim destination(const Dim& stage, const Place& place) const;

  Builder& builder_;
  const Factor& factor_;
  Dim extent_;
  Shape depth_;
  int threads_;
  Route route_;
  Slabs slabs_;
  bool interleaved_ = false;
};

}  // namespace treadle::kernel
