// Attention of a few queries on a GPU, as in decoding. Its time is that of reading the keys and
// values, or for few of them that of waiting, so they go straight to registers. A team of
// neighbouring threads reads one key and its value with a load each, and keeps a softmax of its
// own. Teams meet only at the end: by shuffles, then in workgroup memory, then across parts.

#include <algorithm>
#include <bit>

#include "schedules/attention_rows.h"
#include "tiles/thread_ops.h"

namespace treadle::kernel {
namespace {

/// The keys that a team has on their way at once.
constexpr int kKeysInFlight = 4;
/// The queries that a thread's registers hold.
constexpr int kMostRows = 4;
/// The workgroups on a core. Left to aim for more, a GPU's compiler saves registers by waiting for
/// each load in turn.
constexpr int kResidents = 2;
/// The columns that a thread takes when teams meet.
constexpr int kJoinedLanes = 4;

struct TeamPlan {
  int lanes;     ///< The elements of a key that one thread has.
  int members;   ///< The threads of a team.
  int rows = 1;  ///< The queries of a workgroup, which share its loads.
  int threads = 256;
  /// The keys are dealt to the parts of one workgroup, or else to workgroups that a second kernel
  /// joins.
  int parts = 1;
  int splits = 1;

  int teams() const { return threads / members; }
};

/// The width of the elements in memory, or 0 if `read` gathers them.
int stored_width(Builder& builder, const std::function<Value()>& read) {
  const int before = builder.scattered_accesses();
  Value value = read();
  if (builder.scattered_accesses() > before) return 0;
  while (builder[value].op == Op::cast) value.id = builder[value].operands[0];
  return std::max(byte_width(value.dtype()), 2);
}

/// Gives rows and keys to workgroups, so that all cores have some.
void spread(TeamPlan& plan, const Context& context, const Attention& attention, int key_bytes) {
  constexpr int kMostParts = 8;
  constexpr std::int64_t kMostPartBytes = 256 << 10;  // It takes as long as a kernel more.
  const Target& target = context.target;
  const ProductShape& shape = attention.shape;
  const std::int64_t rows = context.guards.example(shape.rows);
  const std::int64_t keys = context.guards.example(shape.columns);
  const auto blocks = [&](std::int64_t each) {
    return context.guards.example(shape.batch) * ceil_div(rows, each).value();
  };
  const auto shares = [&](std::int64_t most) {
    const std::int64_t wanted = std::int64_t{kResidents} * target.cores;
    most = std::min(most, ceil_div(shape.columns.range().max, plan.teams()).value());
    return static_cast<int>(std::clamp<std::int64_t>(wanted / blocks(plan.rows), 1, most));
  };
  const int most_rows = static_cast<int>(ceil_div(rows, ceil_div(rows, kMostRows)).value());
  plan.rows = most_rows;
  if (target.matrix == Target::Matrix::quad && compute_type(shape.factors) == DType::f32) {
    while (plan.rows > 1 && blocks(plan.rows) * kMostParts * 10 < std::int64_t{9} * target.cores)
      --plan.rows;
    plan.rows = static_cast<int>(ceil_div(rows, ceil_div(rows, plan.rows)).value());
    plan.parts = static_cast<int>(std::bit_floor<unsigned>(shares(kMostParts)));
    if (plan.parts < kMostParts || keys * key_bytes <= kMostPartBytes * plan.parts) return;
  }
  plan.rows = most_rows;
  plan.parts = 1;
  if (shape.columns.range().max > std::int64_t{2} * kKeysInFlight * plan.teams())
    plan.splits = shares(AttentionRows::kMostSplits);
}

std::optional<TeamPlan> plan_teams(const Context& context, const Attention& attention) {
  Builder& builder = context.builder;
  const Target& target = context.target;
  const ProductShape& shape = attention.shape;
  const std::int64_t depth = attention.scores[0].depth.constant().value_or(0);
  const std::int64_t widest = std::max<std::int64_t>(depth, attention.value_width);
  if (!target.is_gpu() || !attention.softmax || depth < 2 || widest > 256) return std::nullopt;
  const bool has_matrices =
      target.matrix != Target::Matrix::none && compute_type(shape.factors) != shape.factors;
  if (shape.rows == shape.columns || !context.guards.less(shape.rows, has_matrices ? 9 : 17))
    return std::nullopt;
  // With more rows than share a load, arithmetic soon takes longer than memory.
  constexpr std::int64_t kMostScores = 128 << 10;
  const std::int64_t rows = context.guards.example(shape.rows);
  if (has_matrices && rows > kMostRows &&
      rows * context.guards.example(shape.batch * shape.columns) > kMostScores) {
    return std::nullopt;
  }

  const Dim pair = builder.lane(2);
  const int bytes = std::min(
      stored_width(builder,
                   [&] { return attention.scores[0].keys(0, 0, {pair}, builder.always()); }),
      stored_width(builder, [&] { return attention.values(0, pair, {0}, builder.always()); }));
  if (bytes == 0) return std::nullopt;
  const int padded = static_cast<int>(std::bit_ceil<std::uint64_t>(widest));
  const int lanes = std::clamp(target.vector_bytes / bytes, padded / target.subgroup, padded);
  TeamPlan plan{lanes, padded / lanes};
  while (plan.threads > target.subgroup &&
         (plan.threads > target.max_threads || plan.teams() / 2 >= shape.columns.range().max)) {
    plan.threads /= 2;
  }
  spread(plan, context, attention, static_cast<int>(depth + attention.value_width) * bytes);
  // Each subgroup and each part leaves a record for each row, beside what shuffles may need.
  const std::int64_t records =
      std::int64_t{plan.rows} * (plan.threads / target.subgroup + plan.parts);
  const std::int64_t record_bytes =
      partials_shape(attention, 1).back().value() * byte_width(compute_type(shape.factors));
  if (records * record_bytes > target.workgroup_bytes / 2) return std::nullopt;
  return plan;
}

class Teams {
 public:
  Teams(const Context& context, const Attention& attention, const TeamPlan& plan)
      : builder_(context.builder),
        attention_(attention),
        softmax_(context, attention),
        plan_(plan),
        subgroup_(context.target.subgroup),
        shortens_(context.target.language == Target::Language::cuda),
        dtype_(compute_type(attention.shape.factors)),
        stride_(plan.parts * plan.splits * plan.teams()) {
    const Shape grid{attention.shape.batch, ceil_div(attention.shape.rows, plan.rows), plan.splits};
    builder_.arrange(plan.parts, kResidents);
    const Index at = coordinates(builder_, builder_.workgroups(product(grid), plan.threads), grid);
    batch_ = at[0];
    first_row_ = at[1] * plan.rows;
    split_ = at[2];
    part_ = own_part(builder_, plan.parts);
    team_ = digit(plan.members, plan.teams());
    column_ = digit(1, plan.members) * plan.lanes + builder_.lane(plan.lanes);
  }

  void run() {
    // Where the first keys lie does not depend on how many there are, so they can be fetched while
    // the previous kernel runs.
    const Dim skipped = (part_ + split_) * plan_.teams();
    if (!attention_.first) prefetch(skipped, attention_.shape.columns);
    if (plan_.parts > 1) open_mailbox();

    const KeyRange all = start_rows();
    end_ = softmax_.index(all.end);
    const Dim begin = softmax_.index(all.begin) + skipped;
    const int step = kKeysInFlight * stride_;
    // With one round at least, the queries are loaded together with the bounds, and not after them.
    builder_.loop(-builder_.min(-ceil_div(end_ - begin, step), -1), [&](const Dim& round) {
      const Dim first = begin + round * step;
      builder_.branch(builder_.less(first + step, end_), [&] { prefetch(first + step, end_); });
      add_last_keys(first, kKeysInFlight);
    });
    finish();
  }

 private:
  struct Query {
    Dim row;  ///< Past the end, the last once more.
    KeyRange range;
    Value elements;
    Variable largest;
    Variable total;
    Variable mixed;
  };

  Dim digit(int unit, int count) const {
    return builder_.name(builder_.value(builder_.thread() / unit % count), {0, count - 1});
  }
  static Value or_zero(Value mask, Value value) { return select(mask, value, value.like(0)); }

  Value read_key(const Dim& key, Value mask) const {
    const Attention::Scores& scores = attention_.scores[0];
    mask = mask & builder_.less(column_, scores.depth);
    return or_zero(mask, scores.keys(batch_, key, {column_}, mask));
  }
  Value read_value(const Dim& key, Value mask) const {
    mask = mask & builder_.less(column_, attention_.value_width);
    return or_zero(mask, attention_.values(batch_, column_, {key}, mask));
  }

  /// Calls the keys and values of a round into the cache.
  void prefetch(const Dim& first, const Dim& end) const {
    for (int i = 0; i < kKeysInFlight; ++i) {
      const Dim key = builder_.min(first + i * stride_ + team_, end - 1);
      for (Value value : {read_key(key, builder_.always()), read_value(key, builder_.always())}) {
        while (builder_[value].op == Op::cast) value.id = builder_[value].operands[0];
        if (const auto source = builder_.source_of(value)) {
          const Dim start = source->offset - builder_.lane(plan_.lanes);
          if (builder_.lanes_of(start) == 1) builder_.prefetch(source->memory, start, 2);
        }
      }
    }
  }

  void open_mailbox() {
    mailbox_ = address(builder_, builder_.workgroup_memory(DType::u64, 1), 0);
    builder_.emit({Op::open_mailbox, {}, {mailbox_.id, builder_.less(builder_.thread(), 1).id}},
                  false);
    order(builder_, Op::parts_barrier, 0);
  }

  /// Gives the keys that any of them sees.
  KeyRange start_rows() {
    const Attention::Scores& scores = attention_.scores[0];
    const Value inside = builder_.less(column_, scores.depth);
    for (int i = 0; i < plan_.rows; ++i) {
      const Dim& rows = attention_.shape.rows;
      const Dim row =
          rows % plan_.rows == 0 ? first_row_ + i : builder_.min(first_row_ + i, rows - 1);
      queries_.push_back({row, softmax_.range(batch_, row),
                          or_zero(inside, scores.queries(batch_, row, {column_}, inside)),
                          builder_.variable(softmax_.lowest()), builder_.variable(softmax_.zero()),
                          builder_.variable(splat(softmax_.zero(), plan_.lanes))});
    }
    KeyRange all = queries_[0].range;
    for (const Query& query : std::span(queries_).subspan(1)) {
      if (attention_.first) all.begin = min(all.begin, query.range.begin);
      if (attention_.last) all.end = max(all.end, query.range.end);
    }
    return all;
  }

  Value across(Fn fn, Value value, int nearest, int threads) const {
    for (int distance = nearest; distance < threads; distance *= 2)
      value = builder_.map(fn, {value, builder_.shuffle_xor(value, distance)});
    return value;
  }

  /// Takes no more turns than there may be keys for, since a short row has only one round.
  void add_last_keys(const Dim& first, int most) {
    if (most == 1 || !shortens_) return add_keys(first, most);
    builder_.branch(
        builder_.less(first + most / 2 * stride_, end_), [&] { add_keys(first, most); },
        [&] { add_last_keys(first, most / 2); });
  }

  void add_keys(const Dim& first, int count) {
    struct Entry {
      Dim position;
      Value exists;
      Value key;
      Value value;
    };
    std::vector<Entry> entries;
    for (int i = 0; i < count; ++i) {
      const Dim position = first + i * stride_ + team_;
      const Value exists = builder_.less(position, end_);
      entries.push_back(
          {position, exists, read_key(position, exists), read_value(position, exists)});
    }
    for (const Query& query : queries_) {
      std::vector<Value> logits;
      const Value before = query.largest.get();
      Value largest = before;
      for (const Entry& entry : entries) {
        const Value score = across(Fn::add, dot(query.elements, entry.key), 1, plan_.members);
        const Value logit =
            attention_.weigh({batch_, query.row, entry.position, entry.exists}, {&score, 1});
        logits.push_back(select(entry.exists & softmax_.sees(query.range, entry.position), logit,
                                softmax_.lowest()));
        largest = max(largest, logits.back());
      }
      const Value base = softmax_.base(largest);
      const Value scale = softmax_.rescaling(before, base);
      Value total = query.total.get() * scale;
      Value mixed = query.mixed.get() * scale;
      for (int i = 0; i < count; ++i) {
        const Value weight = softmax_.weight(logits[i], base);
        total = total + weight;
        mixed = fma(weight, entries[i].value, mixed);
      }
      query.largest.set(largest);
      query.total.set(total);
      query.mixed.set(mixed);
    }
  }

  Value dot(Value a, Value b) const {
    Value sums = slice(a, 0, 2) * slice(b, 0, 2);
    for (int i = 2; i < plan_.lanes; i += 2) sums = fma(slice(a, i, 2), slice(b, i, 2), sums);
    return reduce_lanes(Fn::add, splat(sums, 2));
  }

  /// Joins the teams of each subgroup, and gives the records of all subgroups.
  MemoryRef gather_subgroups() const {
    const int subgroups = plan_.threads / subgroup_;
    const MemoryRef records =
        builder_.workgroup_memory(dtype_, std::int64_t{subgroups} * plan_.rows * softmax_.pitch());
    const Value stores = builder_.less(digit(1, subgroup_), plan_.members) &
                         builder_.less(column_, softmax_.statistics());
    for (int i = 0; const Query& query : queries_) {
      const Value own = query.largest.get();
      const Value largest = across(Fn::max, own, plan_.members, subgroup_);
      const Value scale = softmax_.rescaling(own, softmax_.base(largest));
      const auto sum = [&](const Variable& term) {
        return across(Fn::add, term.get() * scale, plan_.members, subgroup_);
      };
      softmax_.store(records, digit(subgroup_, subgroups) * plan_.rows + i++,
                     {0, 0, column_, stores}, {largest, sum(query.total), sum(query.mixed)});
    }
    builder_.barrier();
    return records;
  }

  /// Gives each thread some columns of a row, joined over `count` records.
  void each_piece(
      MemoryRef records, int count,
      const std::function<void(const Dim& row, const Dim& column, const Partial&)>& visit) const {
    const int pieces = static_cast<int>(ceil_div(attention_.value_width, kJoinedLanes).value());
    for (int first = 0; first < plan_.rows * pieces; first += plan_.threads) {
      const Dim piece = builder_.thread() + first;
      builder_.branch(builder_.less(piece, plan_.rows * pieces), [&] {
        const Dim row = builder_.name(builder_.value(piece / pieces), {0, plan_.rows - 1});
        const Dim column =
            builder_.name(builder_.value(piece % pieces), {0, pieces - 1}) * kJoinedLanes +
            builder_.lane(kJoinedLanes);
        std::vector<Partial> partials;
        for (int i = 0; i < count; ++i)
          partials.push_back(softmax_.load(records, i * plan_.rows + row, column));
        visit(row, column, softmax_.joined(partials));
      });
    }
  }

  void finish() const {
    const auto write = [&](const Dim& row, const Dim& column, const Partial& partial) {
      const Dim& rows = attention_.shape.rows;
      const Value exists =
          rows % plan_.rows == 0 ? builder_.always() : builder_.less(first_row_ + row, rows);
      softmax_.write({batch_, first_row_ + row, column,
                      exists & builder_.less(column, attention_.value_width)},
                     partial, split_, plan_.splits);
    };
    const MemoryRef records = gather_subgroups();
    if (plan_.parts == 1) return each_piece(records, plan_.threads / subgroup_, write);

    // The first part gets the records of all, and the others can end.
    const MemoryRef inbox = builder_.workgroup_memory(
        dtype_, std::int64_t{plan_.parts} * plan_.rows * softmax_.pitch());
    const Value zero = builder_.value(Dim(0));
    const auto send = [&](const Dim& offset, Value mask, Value value) {
      const Value place = address(builder_, inbox, offset);
      builder_.emit({Op::send, {}, {place.id, mailbox_.id, zero.id, mask.id, value.id}}, false);
    };
    each_piece(records, plan_.threads / subgroup_,
               [&](const Dim& row, const Dim& column, const Partial& partial) {
                 const Dim record = (part_ * plan_.rows + row) * softmax_.pitch();
                 const Dim first = column - builder_.lane(kJoinedLanes);
                 send(record + first, builder_.always(), partial.mixed);
                 send(record + softmax_.statistics(), builder_.less(first, 1),
                      permute(std::array{partial.largest, partial.total}, {0, 1}));
               });
    builder_.branch(builder_.less(part_, 1), [&] {
      const std::int64_t sent = round_up(attention_.value_width, kJoinedLanes).value() + 2;
      const Value leader = builder_.less(builder_.thread(), 1);
      builder_.emit(
          {Op::receive, {}, {mailbox_.id, leader.id, zero.id}, 4 * sent * plan_.rows * plan_.parts},
          false);
      each_piece(inbox, plan_.parts, write);
    });
  }

  Builder& builder_;
  const Attention& attention_;
  AttentionRows softmax_;
  TeamPlan plan_;
  int subgroup_;
  /// Other drivers may make barriers of shuffles, and PoCL gets those wrong under branches.
  bool shortens_;
  DType dtype_;
  int stride_;  ///< From one of a team's keys to the next.

  // Where this thread stands.
  Dim batch_;
  Dim first_row_;
  Dim split_;
  Dim part_;
  Dim team_;
  Dim column_;
  Dim end_;
  Value mailbox_;
  std::vector<Query> queries_;
};

}  // namespace

int schedule_in_teams(const Context& context, const Attention& attention) {
  const auto plan = plan_teams(context, attention);
  if (!plan) return 0;
  Teams(context, attention, *plan).run();
  return plan->splits;
}

}  // namespace treadle::kernel
