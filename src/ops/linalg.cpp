#include "ops/linalg.h"

#include <algorithm>
#include <cctype>
#include <map>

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

}  // namespace

Array dot(const Array& a, const Array& b, int batch, int depth) {
  return ops::apply(prim::Dot{batch, depth}, {a, b});
}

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

Array einsum(std::string_view equation, const Arrays& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string_view view = text;
  const std::vector<Term> terms = parse_terms(view.substr(0, arrow), operands);
  const Labels wanted = result_labels(
      terms, arrow == std::string::npos ? std::nullopt : std::optional(view.substr(arrow + 2)));

  std::vector<Labels> needed_after(terms.size(), wanted);
  for (std::size_t i = terms.size() - 1; i > 0; --i) {
    needed_after[i - 1] = needed_after[i];
    for (const int label : terms[i].labels) {
      if (!has(needed_after[i - 1], label)) needed_after[i - 1].push_back(label);
    }
  }
  Term result = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i)
    result = contract(result, terms[i], needed_after[i]);
  return simplified(result, wanted).ordered(wanted);
}

}  // namespace treadle::ops
