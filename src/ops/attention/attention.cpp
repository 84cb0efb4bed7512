#include <cmath>

#include "rushlight/ops/attention/dropout.h"
#include "rushlight/ops/attention/flash.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/differentiable.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/normalization/rows.h"
#include "rushlight/ops/normalization/softmax.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/random/random.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr std::string_view kName = "scaled_dot_product_attention";

[[noreturn]] void fail_shapes(const Attention& attention, std::string_view expectation) {
  fail("{}: {}, but got query {}, key {} and value {}", kName, expectation, attention.query.sizes(),
       attention.key.sizes(), attention.value.sizes());
}

/// All but the leading dimensions.
void check_operands(const Attention& attention) {
  const auto& [query, key, value, mask, causal, scale, probability, seed] = attention;
  if (query.dtype() != key.dtype() || query.dtype() != value.dtype()) {
    fail("{}: expected query, key and value to have the same dtype, but got {}, {} and {}", kName,
         query.dtype(), key.dtype(), value.dtype());
  }
  for (const Tensor* other : {&key, &value, &mask}) {
    if (other->defined() && other->device() != query.device()) {
      fail_mixed_devices(kName, query.device(), other->device());
    }
  }
  if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2) {
    fail_shapes(attention, "expected at least 2 dimensions");
  }
  if (query.size(-1) != key.size(-1))
    fail_shapes(attention, "queries and keys must be equally deep");
  if (key.size(-2) != value.size(-2)) fail_shapes(attention, "each key needs a value");
  if (!is_float(query.dtype())) fail("{}: expected floats, but got {}", kName, query.dtype());
  check_real(kName, query.dtype());
  if (mask.defined() && mask.dtype() != DType::Bool && mask.dtype() != DType::Float32 &&
      mask.dtype() != query.dtype()) {
    fail("{}: attn_mask must be bool, float32 or the query's {}, but is {}", kName, query.dtype(),
         mask.dtype());
  }
}

void check_mask(const Tensor& mask, IntList scores) {
  if (mask.defined() && broadcast_shapes(mask.sizes(), scores).list() != scores) {
    fail("{}: attn_mask {} does not expand to the scores {}", kName, mask.sizes(), scores);
  }
}

/// Whether the leading dimensions are as `Attention` describes them.
bool has_plain_heads(const Attention& attention, bool grouped) {
  const IntList query = attention.query.sizes();
  const IntList key = attention.key.sizes();
  const IntList value = attention.value.sizes();
  return query.size() == 4 && key.size() == 4 && value.size() == 4 && query[0] == key[0] &&
         key.first(2) == value.first(2) &&
         (query[1] == key[1] || key[1] == 1 || (grouped && key[1] > 0 && query[1] % key[1] == 0));
}

bool fits(const Attention& attention) {
  const Tensor& query = attention.query;
  return fits_flash_attention(std::max(query.size(3), attention.value.size(3)), query.dtype(),
                              query.device());
}

void check_for_flash(const Attention& attention) {
  check_operands(attention);
  if (!has_plain_heads(attention, true) || !fits(attention)) {
    fail_shapes(attention,
                "the fused kernel takes [batch, heads, length, depth] of moderate depth");
  }
  const IntList sizes = attention.query.sizes();
  check_mask(attention.mask, {sizes[0], sizes[1], sizes[2], attention.key.size(2)});
  const Tensor& seed = attention.seed;
  if (seed.defined() &&
      (seed.numel() != 1 || seed.dtype() != DType::Float64 || !chip(seed.device()).simt ||
       !(attention.dropout >= 0 && attention.dropout < 1))) {
    fail("{}: the fused kernel drops weights only on a GPU, by a seed of one float64", kName);
  }
}

// The composed form holds all the scores. It serves what the kernels do not: dropout on a CPU, a
// mask that requires grad, very deep heads and higher derivatives.

/// Repeats each head of keys or values, so that there are `count`.
Tensor repeat_heads(const Tensor& heads, int64_t count) {
  const int64_t own = heads.size(-3);
  if (own == count || own == 1) return heads;
  if (own == 0 || count % own != 0) {
    fail("{}: the {} heads of the key and value must divide the query's {}", kName, own, count);
  }
  Shape sizes = heads.sizes();
  sizes.insert_at(sizes.size() - 2, count / own);
  return flatten(expand(unsqueeze(heads, -3), sizes), -4, -3);
}

Tensor wide_heads(const Tensor& heads, const Attention& attention) {
  return repeat_heads(to_dtype(heads, compute_type(heads.dtype())), attention.query.size(1));
}

Tensor composed_weights(const Attention& attention) {
  const auto& [query, key, value, mask, causal, scale, probability, seed] = attention;
  Tensor scores =
      matmul_transposed(wide_heads(query, attention), wide_heads(key, attention), false, true) *
      scale;
  if (mask.defined()) {
    scores = mask.dtype() == DType::Bool ? where(mask, scores, -ir::kInfinity) : scores + mask;
  }
  if (causal) {
    const TensorOptions options{.device = query.device()};
    const Tensor seen =
        le(arange(key.size(2), options), unsqueeze(arange(query.size(2), options), 1));
    scores = where(seen, scores, -ir::kInfinity);
  }
  return safe_softmax(scores, -1);
}

Tensors composed_backward(const Attention& attention, const Tensor& grad) {
  const Tensor weights = composed_weights(attention);
  const Tensor wide = wide_heads(grad, attention);
  const auto dropped = [&, factors = attention.seed.defined()
                                         ? dropout_factors(weights.sizes(), attention.dropout,
                                                           attention.seed, weights.dtype())
                                         : Tensor()](const Tensor& scores) {
    return factors.defined() ? scores * factors : scores;
  };
  const Tensor for_weights =
      dropped(matmul_transposed(wide, wide_heads(attention.value, attention), false, true));
  const Tensor slopes =
      weights * (for_weights - sum(for_weights * weights, {-1}, true)) * attention.scale;
  const auto per_key_head = [&](const Tensor& heads) {
    const int64_t count = attention.key.size(1);
    if (heads.size(1) == count) return heads;
    return sum(
        reshape(heads, {heads.size(0), count, heads.size(1) / count, heads.size(2), heads.size(3)}),
        {2});
  };
  return {
      matmul(slopes, wide_heads(attention.key, attention)),
      per_key_head(matmul_transposed(slopes, wide_heads(attention.query, attention), true, false)),
      per_key_head(matmul_transposed(dropped(weights), wide, true, false))};
}

Tensors run_backward(const Tensor& query, const Tensor& key, const Tensor& value,
                     const Tensor& mask, bool causal, double scale, double probability,
                     const Tensor& seed, const Tensor& grad, const Tensor& output,
                     const Tensor& statistics) {
  const Attention attention{query, key, value, mask, causal, scale, probability, seed};
  check_for_flash(attention);
  const IntList sizes = query.sizes();
  if (output.sizes() != IntList{sizes[0], sizes[1], sizes[2], value.size(3)} ||
      grad.sizes() != output.sizes() || grad.dtype() != query.dtype() ||
      statistics.sizes() != IntList{sizes[0], sizes[1], 2, sizes[2]} ||
      statistics.dtype() != compute_type(query.dtype())) {
    fail_shapes(attention, "the gradient and the saved tensors must match the forward pass");
  }
  return flash_attention_backward(attention, grad, output, statistics);
}

const Op<decltype(run_backward)> kFlashBackward{
    "_flash_attend_backward(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, "
    "float scale, float dropout_p, Tensor? seed, Tensor grad, Tensor output, Tensor statistics) -> "
    "(Tensor, Tensor, Tensor)",
    {.kernel = run_backward, .forms = kHidden}};

Tensors run_flash(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                  bool causal, double scale, double probability, const Tensor& seed,
                  bool keep_statistics) {
  const Attention attention{query, key, value, mask, causal, scale, probability, seed};
  check_for_flash(attention);
  return flash_attention(attention, keep_statistics);
}

void derive_flash(Recorder& r, const Tensor& query, const Tensor& key, const Tensor& value,
                  const Tensor& mask, bool causal, double scale, double probability,
                  const Tensor& seed, bool keep_statistics) {
  r.constant_result(1);
  if (!keep_statistics) return;
  r.gradients({query, key, value}, [query = r.save(query), key = r.save(key), value = r.save(value),
                                    mask = r.save(mask), output = r.save(r.result(0)),
                                    statistics = r.save(r.result(1)), causal, scale, probability,
                                    seed = r.save(seed)](const Gradients& incoming) {
    if (is_grad_enabled()) {
      return composed_backward({*query, *key, *value, *mask, causal, scale, probability, *seed},
                               incoming[0]);
    }
    return kFlashBackward(*query, *key, *value, *mask, causal, scale, probability, *seed,
                          incoming[0], *output, *statistics);
  });
}

const Op<decltype(run_flash)> kFlash{
    "_flash_attend(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float scale, "
    "float dropout_p, Tensor? seed, bool keep_statistics) -> (Tensor, Tensor)",
    {.kernel = run_flash, .derivative = derive_flash, .forms = kHidden}};

/// On a GPU, which weights a thread sums depends on which way the queries and keys lie.
Tensor with_dense_rows(const Tensor& heads) {
  return must_be_deterministic && heads.stride(3) != 1 ? contiguous(heads) : heads;
}

Tensor attend_plain(const Attention& attention, double dropout_p) {
  const auto& [query, key, value, mask, causal, scale, probability, seed] = attention;
  // A CPU must draw as PyTorch does, and under vmap each example may need draws of its own.
  const bool drops = dropout_p > 0 && dropout_p < 1 && !query.device().is_meta() &&
                     chip(query.device()).simt &&
                     ((query.layers() | key.layers() | value.layers() |
                       (mask.defined() ? mask.layers() : 0) | thread_state().forced) &
                      bit(Layer::Batch)) == 0;
  if ((dropout_p == 0 || drops) && !may_be_differentiated(mask) && fits(attention)) {
    return kFlash(with_dense_rows(query), with_dense_rows(key), with_dense_rows(value), mask,
                  causal, scale, dropout_p, drops ? draw_dropout_seed(query.device()) : Tensor(),
                  may_be_differentiated(query) || may_be_differentiated(key) ||
                      may_be_differentiated(value))[0];
  }
  check_mask(mask, {query.size(0), query.size(1), query.size(2), key.size(2)});
  Tensor weights = composed_weights(attention);
  if (dropout_p != 0) weights = dropout(weights, dropout_p, true);
  return to_dtype(matmul(weights, wide_heads(value, attention)), query.dtype());
}

/// Broadcasts the leading dimensions of any operands, and makes two of them.
Tensor attend_broadcast(const Attention& attention, double dropout_p, bool grouped) {
  const Tensor& query = attention.query;
  const Tensor key = grouped ? repeat_heads(attention.key, query.size(-3)) : attention.key;
  const Tensor value = grouped ? repeat_heads(attention.value, query.size(-3)) : attention.value;
  Shape leading = query.sizes().drop_back(2);
  for (const Tensor* other : {&key, &value})
    leading = broadcast_shapes(leading, other->sizes().drop_back(2));
  const auto with_last = [&](int64_t rows, int64_t columns) {
    Shape sizes = leading;
    sizes.append({rows, columns});
    return sizes;
  };
  const int64_t heads = leading.empty() ? 1 : leading.back();
  const int64_t batch = leading.empty() ? 1 : product(leading.list().drop_back());
  const auto plain = [&](const Tensor& tensor) {
    if (!tensor.defined() || (&tensor == &attention.mask && tensor.dim() <= 3)) return tensor;
    const int64_t rows = tensor.size(-2);
    const int64_t columns = tensor.size(-1);
    return reshape(expand(tensor, with_last(rows, columns)), {batch, heads, rows, columns});
  };
  check_mask(attention.mask, with_last(query.size(-2), key.size(-2)));
  const Tensor output = attend_plain({plain(query), plain(key), plain(value), plain(attention.mask),
                                      attention.causal, attention.scale},
                                     dropout_p);
  return contiguous(reshape(output, with_last(query.size(-2), value.size(-1))));
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              double dropout_p, bool causal, std::optional<double> scale, bool grouped) {
  const int64_t depth = query.dim() > 0 ? std::max<int64_t>(query.size(-1), 1) : 1;
  const Attention attention{query, key, value, mask, causal, scale.value_or(1 / std::sqrt(depth))};
  check_operands(attention);
  if (has_plain_heads(attention, grouped)) return attend_plain(attention, dropout_p);
  return attend_broadcast(attention, dropout_p, grouped);
}

}  // namespace

const Op<decltype(attend)> scaled_dot_product_attention{
    "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
    "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> "
    "Tensor",
    {.composed = attend, .forms = kHidden}};

}  // namespace rushlight::ops
