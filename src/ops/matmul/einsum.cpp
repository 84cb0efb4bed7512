// Einstein summation, as batched matrix products from left to right.

#include <algorithm>

#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// A letter stands for itself. The dimensions of an ellipsis are -n to -1.
using Labels = Shape;

/// A tensor with a label for each dimension.
struct Term {
  Tensor tensor;
  Labels labels;

  int64_t find(int64_t label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }
  bool has(int64_t label) const { return find(label) < static_cast<int64_t>(labels.size()); }

  Shape sizes_of(IntList wanted) const {
    Shape sizes;
    for (const int64_t label : wanted) sizes.push_back(tensor.size(find(label)));
    return sizes;
  }

  Labels longer_than_1(IntList wanted) const {
    Labels found;
    for (const int64_t label : wanted) {
      if (tensor.size(find(label)) > 1) found.push_back(label);
    }
    return found;
  }

  Tensor ordered(IntList wanted) const {
    Shape order;
    for (const int64_t label : wanted) order.push_back(find(label));
    return permute(tensor, order);
  }
};

using Terms = SmallVector<Term, 3>;

Labels joined(List<IntList> parts) {
  Labels all;
  for (const IntList part : parts) all.append(part);
  return all;
}

int64_t occurrences(IntList labels, int64_t label) {
  return std::count(labels.begin(), labels.end(), label);
}

/// False if either list is empty.
bool all_precede(IntList earlier, IntList later, IntList order) {
  if (earlier.empty() || later.empty()) return false;
  const auto first = std::find_first_of(order.begin(), order.end(), later.begin(), later.end());
  return std::all_of(earlier.begin(), earlier.end(), [&](int64_t label) {
    return std::find(order.begin(), first, label) != first;
  });
}

/// `ellipsis_rank(letters)` is how many dimensions "..." stands for.
template <class Rank>
Labels parse_labels(std::string_view text, Rank ellipsis_rank) {
  Labels labels;
  std::optional<size_t> ellipsis;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
      labels.push_back(text[i]);
    } else if (!ellipsis && text.substr(i, 3) == "...") {
      ellipsis = labels.size();
      i += 2;
    } else if (text[i] != ' ') {
      fail("einsum: '{}' may hold only letters and one ellipsis", text);
    }
  }
  const int64_t rank = ellipsis ? ellipsis_rank(static_cast<int64_t>(labels.size())) : 0;
  for (int64_t label = -1; ellipsis && label >= -rank; --label) labels.insert_at(*ellipsis, label);
  return labels;
}

Terms parse_inputs(std::string_view text, TensorList operands) {
  const auto count = static_cast<size_t>(std::count(text.begin(), text.end(), ',') + 1);
  if (count != operands.size()) {
    fail("einsum: '{}' names {} operands, but got {}", text, count, operands.size());
  }
  Terms terms;
  for (const Tensor& operand : operands) {
    const std::string_view part = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
    Labels labels = parse_labels(part, [&](int64_t letters) { return operand.dim() - letters; });
    if (static_cast<int64_t>(labels.size()) != operand.dim()) {
      fail("einsum: '{}' does not suit an operand of shape {}", part, operand.sizes());
    }
    terms.push_back({operand, std::move(labels)});
  }
  return terms;
}

/// Without an arrow, the result has the ellipsis and then, in order, the letters that occur once.
Labels parse_output(std::optional<std::string_view> text, const Terms& terms) {
  Labels used;
  for (const Term& term : terms) used.append(term.labels);
  int64_t lowest = 0;
  for (const int64_t label : used) lowest = std::min(lowest, label);
  Labels output = parse_labels(text.value_or("..."), [&](int64_t) { return -lowest; });
  for (int64_t letter = 'A'; !text && letter <= 'z'; ++letter) {
    if (occurrences(used, letter) == 1) output.push_back(letter);
  }
  for (const int64_t label : output) {
    if (occurrences(output, label) > 1 || occurrences(used, label) == 0) {
      fail("einsum: the output '{}' repeats a letter or has one that no operand has",
           text.value_or(""));
    }
  }
  return output;
}

void take_diagonals(Term& term) {
  for (auto dim = static_cast<int64_t>(term.labels.size()) - 1; dim > 0; --dim) {
    const int64_t label = term.labels[dim];
    const int64_t first = term.find(label);
    if (first == dim) continue;
    if (term.tensor.size(first) != term.tensor.size(dim)) {
      fail("einsum: a letter is repeated for unequal sizes in {}", term.tensor.sizes());
    }
    term.tensor = movedim(diagonal(term.tensor, 0, first, dim), {-1}, {first});
    term.labels.erase_at(dim);
  }
}

/// Those of `wanted` that `term` has, in that order.
Labels among(IntList wanted, const Term& term) {
  Labels found;
  for (const int64_t label : wanted) {
    if (term.has(label) && occurrences(found, label) == 0) found.push_back(label);
  }
  return found;
}

/// Removes each dimension of size 1 that is broadcast against `other`.
void drop_broadcast(Term& term, const Term& other) {
  for (auto dim = static_cast<int64_t>(term.labels.size()) - 1; dim >= 0; --dim) {
    if (!other.has(term.labels[dim])) continue;
    const int64_t size = term.tensor.size(dim);
    const int64_t other_size = other.tensor.size(other.find(term.labels[dim]));
    if (size == other_size || other_size == 1) continue;
    if (size != 1)
      fail("einsum: sizes {} and {} share a letter but do not broadcast", size, other_size);
    term.tensor = select(term.tensor, dim, 0);
    term.labels.erase_at(dim);
  }
}

Term sum_all_but(const Term& term, IntList kept) {
  Shape dims;
  Labels left;
  for (const int64_t label : term.labels) {
    occurrences(kept, label) > 0 ? left.push_back(label) : dims.push_back(term.find(label));
  }
  return {dims.empty() ? term.tensor : sum(term.tensor, dims, false, std::nullopt), left};
}

/// For terms whose `inner` labels all have size 1.
Term multiply(const Term& a, const Term& b, IntList inner, IntList needed) {
  Labels labels;
  for (const int64_t label : needed) {
    if (occurrences(labels, label) == 0 && (a.has(label) || b.has(label))) labels.push_back(label);
  }
  const auto aligned = [&](const Term& term) {
    Shape sizes;
    for (const int64_t label : labels) {
      sizes.push_back(term.has(label) ? term.tensor.size(term.find(label)) : 1);
    }
    return reshape(term.ordered(joined({among(labels, term), inner})), sizes);
  };
  return {aligned(a) * aligned(b), labels};
}

/// The product of two terms, summed over the labels that are not `needed` afterwards.
Term contract(const Term& first, const Term& second, IntList needed) {
  const Term a = sum_all_but(first, joined({needed, second.labels}));
  const Term b = sum_all_but(second, joined({needed, first.labels}));
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const int64_t label : a.labels) {
    Labels& shared = occurrences(needed, label) > 0 ? batch : inner;
    (b.has(label) ? shared : rows).push_back(label);
  }
  for (const int64_t label : b.labels) {
    if (!a.has(label)) columns.push_back(label);
  }
  if (product(a.sizes_of(inner)) == 1) return multiply(a, b, inner, needed);
  // The other way round, such a product is contiguous.
  if (all_precede(b.longer_than_1(columns), a.longer_than_1(rows), needed))
    return contract(b, a, needed);
  const auto as_matrices = [&](const Term& term, IntList major, IntList minor) {
    return reshape(term.ordered(joined({batch, major, minor})),
                   {product(term.sizes_of(batch)), product(term.sizes_of(major)),
                    product(term.sizes_of(minor))});
  };
  const Tensor left = as_matrices(a, rows, inner);
  const Tensor right = as_matrices(b, inner, columns);
  const Shape sizes = joined({a.sizes_of(batch), a.sizes_of(rows), b.sizes_of(columns)});
  return {reshape(bmm(left, right), sizes), joined({batch, rows, columns})};
}

Tensor evaluate(std::string_view equation, TensorList operands) {
  const size_t arrow = equation.find("->");
  Terms terms = parse_inputs(equation.substr(0, arrow), operands);
  const Labels output = parse_output(
      arrow == std::string_view::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
      terms);
  for (Term& term : terms) take_diagonals(term);
  for (Term& term : terms) {
    for (const Term& other : terms) drop_broadcast(term, other);
  }
  // Results then follow the output's order, so programs can view them as they can PyTorch's.
  for (Term& term : terms) {
    const Labels order = among(joined({output, term.labels}), term);
    term = {term.ordered(order), order};
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed.append(terms[later].labels);
    result = contract(result, terms[i], needed);
  }
  return sum_all_but(result, output).ordered(output);
}

const Op<Tensor(std::string_view, TensorList)> einsum{
    "einsum(str equation, Tensor[] tensors) -> Tensor", {.composed = evaluate, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
