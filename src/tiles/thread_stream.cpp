#include "tiles/thread_stream.h"

namespace treadle::kernel {
namespace {

/// Each step multiplies one stage of the ring, and refills the stage of the step before.
class Pipeline {
 public:
  Pipeline(const Seat& seat, const Supply& left, const Supply& right, Dim first, Dim steps)
      : builder_(seat.builder),
        plan_(seat.plan),
        left_(left),
        right_(right),
        first_(std::move(first)),
        steps_(std::move(steps)),
        stages_(left.feed.slabs().shape().stages),
        refills_(steps_.range().max > stages_),
        ahead_(refills_ ? stages_ - 1 : stages_),
        threads_copy_(!left.boxes || !right.boxes) {
    if (const int bytes = box_bytes(left) + box_bytes(right); bytes > 0)
      arrivals_.emplace(builder_, stages_, bytes);
  }

  void run(RegisterTile& sum) const {
    const bool quad = plan_.matrix == Target::Matrix::quad;
    prime();
    builder_.loop(steps_, [&](const Dim& step) {
      const auto multiply = [&] {
        sum.add_product(left_.feed.slabs(), right_.feed.slabs(), stage_of(step));
      };
      await(step);
      if (quad) multiply();
      if (quad && refills_) {
        order(builder_, Op::await_products, 1, sum.slots());
        builder_.barrier();
      }
      std::vector<Feed::Piece> lefts;
      std::vector<Feed::Piece> rights;
      if (refills_) {
        const Value wanted = builder_.less(step + ahead_, steps_);
        const Dim next = builder_.name(builder_.value(step + ahead_), {0, steps_.range().max - 1});
        lefts = start(left_, next, wanted);
        rights = start(right_, next, wanted);
      }
      commit();
      if (!quad) multiply();
      left_.feed.finish(lefts);
      right_.feed.finish(rights);
    });
    if (quad) order(builder_, Op::await_products, 0, sum.slots());
  }

 private:
  static int box_bytes(const Supply& supply) {
    const Slabs::Shape& shape = supply.feed.slabs().shape();
    return supply.boxes ? shape.outer * shape.depth * byte_width(shape.dtype) : 0;
  }

  Dim stage_of(const Dim& step) const {
    return builder_.name(builder_.value(step % stages_), {0, stages_ - 1});
  }

  std::vector<Feed::Piece> start(const Supply& supply, const Dim& step, Value wanted) const {
    const Dim stage = stage_of(step);
    const Dim first = first_ + step * plan_.depth;
    if (!supply.boxes) return supply.feed.start(stage, first, wanted);
    // A box that nobody awaits could arrive after the workgroup has ended.
    supply.boxes->start(stage, first, wanted & builder_.less(step, steps_),
                        arrivals_.value().mailbox(stage));
    return {};
  }

  void commit() const {
    if (threads_copy_) order(builder_, Op::commit_copies);
  }

  void await(const Dim& step) const {
    if (threads_copy_) {
      order(builder_, Op::await_copies, ahead_ - 1);
      if (plan_.matrix == Target::Matrix::quad) order(builder_, Op::publish);
      builder_.barrier();
    }
    if (arrivals_) arrivals_->await(step);
  }

  /// Fills the first stages, as one batch of copies each.
  void prime() const {
    const auto fill = [&](const Supply& supply, int step) {
      supply.feed.finish(start(supply, step, builder_.always()));
    };
    // Weights go first, since they need not wait for the previous kernel.
    const bool weight = right_.feed.is_weight();
    for (int step = 0; step < ahead_ && weight; ++step) fill(right_, step);
    if (plan_.prefetches && weight)
      right_.feed.prefetch(first_ + ahead_ * plan_.depth, (steps_ - ahead_) * plan_.depth);
    for (int step = 0; step < ahead_; ++step) {
      fill(left_, step);
      if (!weight) fill(right_, step);
      commit();
    }
  }

  Builder& builder_;
  const ThreadPlan& plan_;
  const Supply& left_;
  const Supply& right_;
  Dim first_;
  Dim steps_;
  int stages_;
  bool refills_;
  int ahead_;
  bool threads_copy_;
  std::optional<Arrivals> arrivals_;
};

}  // namespace

void stream(const Seat& seat, const Supply& left, const Supply& right, const Dim& first,
            const Dim& steps, RegisterTile& sum) {
  Pipeline(seat, left, right, first, steps).run(sum);
}

}  // namespace treadle::kernel
