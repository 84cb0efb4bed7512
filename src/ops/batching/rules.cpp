// How each kind of op computes all the examples of a `vmap` at once.

#include "rushlight/ops/batching/rules.h"

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

using Outcome = std::optional<Tensors>;

int64_t highest_rank(List<Box> arguments) {
  int64_t rank = 0;
  for (const Box& argument : arguments) {
    for (const Tensor& tensor : argument.tensors())
      rank = std::max(rank, tensor.defined() ? tensor.dim() : 0);
  }
  return rank;
}

/// `tensor` with the examples in front of `rank` dimensions, so that it broadcasts as before.
Tensor aligned(const BatchedCall& call, const Tensor& tensor, int64_t rank) {
  if (!call.differs(tensor)) return tensor;
  Tensor shown = call.shown(tensor);
  while (shown.dim() <= rank) shown = unsqueeze(shown, 1);
  return shown;
}

/// For ops whose tensors broadcast together.
Outcome elementwise(const BatchedCall& call) {
  const int64_t rank = highest_rank(call.arguments);
  if (call.in_place && call.arguments[0].tensor().dim() < rank) return std::nullopt;
  const MappedArguments shown(
      call.arguments, [&](const Tensor& tensor, size_t) { return aligned(call, tensor, rank); });
  // Gaining a dimension gives a tensor more say in the result's dtype.
  if (result_type(shown.boxes) != result_type(call.arguments)) return std::nullopt;
  return call.run(shown.boxes);
}

MappedArguments all_shown(const BatchedCall& call) {
  return {call.arguments, [&](const Tensor& tensor, size_t) { return call.shown(tensor); }};
}

/// For ops whose first argument gives the result its shape.
Outcome like_first(const BatchedCall& call) {
  const int64_t rank = call.arguments[0].tensor().dim();
  if (highest_rank(call.arguments) > rank) return std::nullopt;
  for (const Box& argument : call.arguments) {
    const bool has_format = argument.kind() == Box::Kind::Options
                                ? argument.as<TensorOptions>().memory_format.has_value()
                                : argument.kind() == Box::Kind::MemoryFormat;
    if (has_format && rank >= 4) return std::nullopt;  // It may be a format for this rank alone.
  }
  const MappedArguments shown(call.arguments, [&](const Tensor& tensor, size_t index) {
    return index == 0 ? call.shown(tensor) : aligned(call, tensor, rank);
  });
  return call.run(shown.boxes);
}

/// For ops on tensors of one rank, whose other dimensions than `dim` are independent.
Outcome along_dims(const BatchedCall& call) {
  const std::vector<Parameter>& parameters = call.op.schema().parameters;
  const auto named = std::find_if(parameters.begin(), parameters.end(), [](const Parameter& each) {
    return each.name == "dim" || each.name == "dims";
  });
  const int64_t rank = highest_rank(call.arguments);
  if (named == parameters.end() || rank == 0) return std::nullopt;
  MappedArguments shown = all_shown(call);
  for (const Box& argument : shown.boxes) {
    for (const Tensor& tensor : argument.tensors()) {
      if (tensor.defined() && tensor.dim() != rank + 1) return std::nullopt;
    }
  }
  Box& dim = shown.boxes[named - parameters.begin()];
  Shape dims;
  if (dim.is_scalar()) {
    dim = wrap_dim(dim.scalar().to_int(), rank) + 1;
  } else if (named->type != ParameterType::IntList || (!dim.is_none() && dim.ints().empty())) {
    return std::nullopt;
  } else {
    for (const int64_t each : dim.as<IntList>()) dims.push_back(wrap_dim(each, rank) + 1);
    for (int64_t each = 1; dim.is_none() && each <= rank; ++each) dims.push_back(each);
    dim = dims.list();
  }
  return call.run(shown.boxes);
}

/// For ops that take any leading dimensions on argument `Index`, once it has `LeastRank`.
template <size_t Index, int64_t LeastRank>
Outcome over_leading_dims(const BatchedCall& call) {
  bool alone = call.arguments[Index].tensor().dim() >= LeastRank;
  const MappedArguments shown(call.arguments, [&](const Tensor& tensor, size_t index) {
    alone &= index == Index || !call.differs(tensor);
    return index == Index ? call.shown(tensor) : tensor;
  });
  return alone ? Outcome(call.run(shown.boxes)) : std::nullopt;
}

Outcome row_norm(const BatchedCall& call) {
  const bool fits = call.arguments[1].ints().size() <= call.arguments[0].tensor().sizes().size();
  return fits ? over_leading_dims<0, 1>(call) : std::nullopt;
}

/// For factories that take only a dtype and a device from their tensor.
Outcome sized_anew(const BatchedCall& call) {
  MappedArguments shown = all_shown(call);
  Shape sizes = call.arguments[1].ints();
  sizes.insert_at(0, call.size);
  shown.boxes[1] = sizes.list();
  return call.run(shown.boxes);
}

/// For `tensor[i, j]`, where the indices are positions along the first dimensions.
Outcome leading_indices(const BatchedCall& call) {
  const Tensor& self = call.arguments[0].tensor();
  const int64_t rank = highest_rank(call.arguments.drop_front(1));
  Tensors indices;
  if (call.differs(self)) {
    Shape sizes(rank + 1, 1);
    sizes[0] = call.size;
    indices.push_back(reshape(arange(call.size, {DType::Int64, self.device()}), sizes));
  }
  for (const Tensor& index : call.arguments[1].tensors()) {
    if (!index.defined() || (index.dtype() != DType::Int64 && index.dtype() != DType::Int32)) {
      return std::nullopt;
    }
    indices.push_back(aligned(call, index, rank));
  }
  const Tensor source = call.differs(self) ? call.shown(self) : self;
  return call.run({source, indices.list()});
}

/// The product of two matrices or stacks of them, with the examples first.
Tensor product_of(const BatchedCall& call, const Tensor& a, const Tensor& b) {
  const int64_t rank = std::max(a.dim(), b.dim());
  return matmul(aligned(call, a, rank), aligned(call, b, rank));
}

Outcome matrix_product(const BatchedCall& call) {
  Tensor factors[] = {call.arguments[0].tensor(), call.arguments[1].tensor()};
  // The first example refuses shapes that this op does not take, but that `matmul` would.
  const bool strict = call.op.name() == "mm" || call.op.name() == "bmm";
  const int64_t rank = call.op.name() == "mm" ? 2 : 3;
  for (size_t i = 0; i < 2; ++i) {
    if (factors[i].dim() < 2 || (strict && factors[i].dim() != rank)) return std::nullopt;
    if (call.arguments.size() == 4 && call.arguments[2 + i].as<bool>())
      factors[i] = transpose(factors[i], -2, -1);
  }
  return Tensors{product_of(call, factors[0], factors[1])};
}

Outcome linear_rule(const BatchedCall& call) {
  if (Outcome shared_weights = over_leading_dims<0, 1>(call)) return shared_weights;
  const Tensor& input = call.arguments[0].tensor();
  const Tensor& weight = call.arguments[1].tensor();
  const Tensor& bias = call.arguments[2].tensor();
  if (input.dim() == 0 || weight.dim() != 2 || (bias.defined() && bias.dim() > 1))
    return std::nullopt;
  if (!call.differs(input) && !call.differs(weight)) return std::nullopt;
  Tensor result = product_of(call, input.dim() == 1 ? unsqueeze(input, 0) : input, t(weight));
  if (input.dim() == 1) result = select(result, 1, 0);
  return Tensors{bias.defined() ? result + aligned(call, bias, input.dim()) : result};
}

struct Rule {
  Outcome (*apply)(const BatchedCall&);
  /// Each between spaces. A composed op never reaches a rule: name those that it is made of.
  std::string_view ops;
};

constexpr Rule kRules[] = {
    {like_first, " copy fill zero clone _to_copy empty_like zeros_like ones_like full_like "},
    {along_dims,
     " sum mean prod nansum amax amin argmax argmin max min any all _moments logsumexp "
     "linalg_vector_norm softmax log_softmax _softmax_backward_data _log_softmax_backward_data "
     "cumsum cumprod cummax cummin _first_in_order flip cat gather scatter scatter_add _dft "},
    {sized_anew, " new_empty new_zeros new_ones new_full "},
    {row_norm, " layer_norm native_layer_norm rms_norm "},
    {over_leading_dims<0, 2>, " tril triu "},
    {over_leading_dims<1, 0>, " embedding "},
    {matrix_product, " matmul mm bmm _matmul_transposed "},
    {leading_indices, " index "},
    {linear_rule, " linear "},
};

}  // namespace

Outcome apply_batching_rule(const BatchedCall& call) {
  if (dynamic_cast<const Pointwise*>(&call.op) != nullptr) return elementwise(call);
  const std::string word = format(" {} ", call.op.name());
  for (const Rule& rule : kRules) {
    if (rule.ops.find(word) != std::string_view::npos) return rule.apply(call);
  }
  return std::nullopt;
}

}  // namespace rushlight::ops
