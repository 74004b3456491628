#include "ops/linalg.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// A letter for each axis. The axes of an ellipsis count up to -1, so that they align at the end.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) != 0; }

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

struct Term {
  Array array;
  Labels labels;

  int axis(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Array ordered(const Labels& wanted) const {
    Axes order;
    for (const int label : wanted) order.push_back(axis(label));
    return transpose(array, order);
  }
};

Labels parse_labels(std::string_view text, int ellipsis_rank) {
  Labels labels;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else if (text.substr(i, 3) == "..." && text.find('.') == i) {
      labels = labels + axis_range(-ellipsis_rank, 0);
      i += 2;
    } else {
      fail(ErrorKind::argument, "the einsum term \"", text, "\" may hold letters and one \"...\"");
    }
  }
  return labels;
}

/// Labels the operands, and broadcasts the axes that share a label.
std::vector<Term> parse_terms(std::string_view text, const Arrays& operands) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(operands)) {
    fail(ErrorKind::argument, "the einsum \"", text, "\" does not have ", operands.size(),
         " terms");
  }
  std::vector<Term> terms;
  std::map<int, Shape> sizes;
  for (const Array& operand : operands) {
    const std::string_view own = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), own.size() + 1));
    const Labels labels = parse_labels(own, operand.rank() + 3 - static_cast<int>(own.size()));
    if (std::ssize(labels) != operand.rank()) {
      fail(ErrorKind::argument, "the einsum term \"", own, "\" does not fit ", operand.type());
    }
    for (int axis = 0; axis < operand.rank(); ++axis) {
      Shape& size = sizes[labels[axis]];
      size = broadcast_shapes(size, {operand.size(axis)}, operand.guards());
    }
    terms.push_back({operand, labels});
  }
  for (Term& term : terms) {
    Shape shape;
    for (const int label : term.labels) shape.push_back(sizes[label][0]);
    term.array = broadcast_to(term.array, shape);
  }
  return terms;
}

Labels result_labels(const std::vector<Term>& terms, std::optional<std::string_view> text) {
  std::map<int, int> uses;
  for (const Term& term : terms) {
    for (const int label : term.labels) ++uses[label];
  }
  Labels labels;
  if (text) labels = parse_labels(*text, uses.empty() ? 0 : std::max(-uses.begin()->first, 0));
  for (const auto& [label, count] : uses) {
    if (!text && (label < 0 || count == 1)) labels.push_back(label);
  }
  for (const int label : labels) {
    if (!uses.contains(label) || std::ranges::count(labels, label) > 1) {
      fail(ErrorKind::argument, "the einsum's result repeats or invents the label ",
           static_cast<char>(label));
    }
  }
  return labels;
}

/// Takes the diagonal of axes that share a label, and sums over labels that are not `needed`.
Term simplified(Term term, const Labels& needed) {
  for (int axis = term.array.rank(); axis-- > 0;) {
    const int label = term.labels[axis];
    const int first = term.axis(label);
    if (first != axis) {
      const Dim size = term.array.size(axis);
      const Array flat = merge_axes(move_axis(term.array, axis, first + 1), first, first + 2);
      term.array = slice(flat, first, 0, size, term.array.guards().pin(size) + 1);
    } else if (!has(needed, label)) {
      term.array = sum(term.array, {axis});
    } else {
      continue;
    }
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Term contract(Term a, Term b, const Labels& needed) {
  a = simplified(a, needed + b.labels);
  b = simplified(b, needed + a.labels);
  Labels batch;
  Labels rows;
  Labels depth;
  Labels columns;
  for (const int label : a.labels) {
    if (!has(b.labels, label)) {
      rows.push_back(label);
    } else {
      (has(needed, label) ? batch : depth).push_back(label);
    }
  }
  for (const int label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  const Array left = a.ordered(batch + rows + depth);
  const Array right = b.ordered(batch + depth + columns);
  const auto count = [](const Labels& labels) { return static_cast<int>(labels.size()); };
  if (!depth.empty()) return {dot(left, right, count(batch), count(depth)), batch + rows + columns};
  return {expand_dims(left, axis_range(left.rank(), left.rank() + count(columns))) *
              expand_dims(right, axis_range(count(batch), left.rank())),
          batch + rows + columns};
}

/// Replaces the two terms whose product is smallest, against their own sizes, by that product. Two
/// that share no label come last.
void contract_best_pair(std::vector<Term>& terms, const Labels& wanted) {
  std::map<int, int> uses;
  std::map<int, double> sizes;
  for (const int label : wanted) ++uses[label];
  for (const Term& term : terms) {
    for (const int label : std::set(term.labels.begin(), term.labels.end())) {
      ++uses[label];
      sizes[label] = term.array.guards().example(term.array.size(term.axis(label)));
    }
  }
  const auto count = [&](const Labels& labels) {
    double elements = 1;
    for (const int label : labels) elements *= sizes[label];
    return elements;
  };
  std::tuple<bool, double, std::size_t, std::size_t, Labels> best{true, INFINITY, 0, 1, {}};
  for (std::size_t j = 1; j < terms.size(); ++j) {
    for (std::size_t i = 0; i < j; ++i) {
      const Labels& a = terms[i].labels;
      const Labels& b = terms[j].labels;
      Labels kept;
      bool apart = true;
      for (const int label : a + b) {
        const bool shared = has(a, label) && has(b, label);
        apart = apart && !shared;
        if (uses[label] > (shared ? 2 : 1) && !has(kept, label)) kept.push_back(label);
      }
      best = std::min(best, {apart, count(kept) - count(a) - count(b), i, j, kept});
    }
  }
  const auto& [apart, growth, i, j, kept] = best;
  terms[i] = contract(terms[i], terms[j], kept);
  terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(j));
}

}  // namespace

Array dot(const Array& a, const Array& b, int batch, int depth) {
  return ops::apply(prim::Dot{batch, depth}, {a, b});
}

Array turned(const Array& x) { return swap_axes(x, -1, -2); }

Array matmul(const Array& a, const Array& b) {
  if (a.rank() == 0 || b.rank() == 0 ||
      !a.guards().equal(a.size(-1), b.size(b.rank() == 1 ? 0 : -2))) {
    fail(ErrorKind::argument, "cannot multiply matrices of shapes ", a.guards().example(a.shape()),
         " and ", a.guards().example(b.shape()));
  }
  if (b.rank() <= 2) return dot(a, b, 0, 1);
  if (a.rank() == 1) return squeeze(matmul(expand_dims(a, {0}), b), {-2});

  const auto batch_of = [](Shape shape) {
    shape.resize(shape.size() - 2);
    return shape;
  };
  const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()), a.guards());
  const auto batched = [&](const Array& x) {
    Shape shape = batch;
    shape.insert(shape.end(), {x.size(-2), x.size(-1)});
    return broadcast_to(x, shape);
  };
  return dot(batched(a), batched(b), static_cast<int>(batch.size()), 1);
}

Array dot_general(const Array& a, const Array& b, const AxisPairs& summed, const AxisPairs& batch) {
  if (summed.left.size() != summed.right.size() || batch.left.size() != batch.right.size()) {
    fail(ErrorKind::argument, "the summed axes and the batch axes must come in pairs");
  }
  const Axes own = normalize_axes(batch.left + summed.left, a.rank());
  const Axes partners = normalize_axes(batch.right + summed.right, b.rank());
  const Term left{a, axis_range(0, a.rank())};
  Term right{b, axis_range(a.rank(), a.rank() + b.rank())};
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!a.guards().equal(a.size(own[i]), b.size(partners[i]))) {
      fail(ErrorKind::argument, "cannot multiply shapes ", a.guards().example(a.shape()), " and ",
           a.guards().example(b.shape()), ": axis ", own[i], " of the first and axis ", partners[i],
           " of the second differ in size");
    }
    right.labels[partners[i]] = own[i];
  }
  Labels wanted = normalize_axes(batch.left, a.rank());
  for (const int label : left.labels + right.labels) {
    if (!has(own, label)) wanted.push_back(label);
  }
  return contract(left, right, wanted).ordered(wanted);
}

Array einsum(std::string_view equation, const Arrays& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string_view view = text;
  std::vector<Term> terms = parse_terms(view.substr(0, arrow), operands);
  const Labels wanted = result_labels(
      terms, arrow == std::string::npos ? std::nullopt : std::optional(view.substr(arrow + 2)));

  while (terms.size() > 1) contract_best_pair(terms, wanted);
  return simplified(terms[0], wanted).ordered(wanted);
}

}  // namespace treadle::ops
