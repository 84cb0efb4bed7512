// Masking logits by a grammar, and the greedy choice among them.

#include "rushlight/serving/arguments.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kWordBits = 32;
constexpr int64_t kMaskBlock = 2048;

/// A program takes `share` tokens of one row.
void mask_tokens(const Array& logits, const Array& bitmask, const Array& rows, const Tile& share) {
  const Tile row = is_given(rows) ? index_at(rows, ir::program_id(0)) : ir::program_id(0).to(i64);
  const Tile known = checked_index(row, logits.size(0), row != -1,
                                   "apply_token_bitmask: row {} is not one of the logits' {}");
  const Tile start = ir::multiple_of(ir::program_id(1) * share, kMaskBlock);
  const Tile stop = ir::where(known, ir::minimum(start + share, logits.size(1)), 0);
  for (const Tile first : ir::steps(start, stop, kMaskBlock)) {
    const Tile words = bitmask[row].load({first / kWordBits}, {kMaskBlock / kWordBits});
    const Tile allowed = (words.unsqueeze(1) & (1 << ir::arange(kWordBits))) != 0;
    logits[row].store({first}, ir::where(allowed.reshape({kMaskBlock}),
                                         logits[row].load({first}, {kMaskBlock}), -ir::kInfinity));
  }
}

const Kernel kMask{"apply_token_bitmask", mask_tokens};

void mask_in_place(const Tensor& logits, const Tensor& bitmask, const Tensor& rows) {
  const Checks checks("apply_token_bitmask", {logits, bitmask, rows});
  checks.floats("logits", logits, {kAnySize, kAnySize});
  checks.shape("bitmask", bitmask, {logits.size(0), kAnySize});
  checks.dtype("bitmask", bitmask, i32);
  checks.indices("rows", rows, {kAnySize});
  Writes writes("apply_token_bitmask", {logits});
  const int64_t share =
      kMaskBlock * std::max<int64_t>(checks.simt() ? 1 : 16, logits.size(1) / kMaskBlock / 1024);
  kMask.launch({(rows.defined() ? rows : logits).size(0), ceil_div(logits.size(1), share)}, logits,
               writes.apart(bitmask), loose(writes.apart(rows)), share);
}

/// An op of its own, so that autograd treats the write as it does any other in place.
const Op<Tensor(const Tensor&, const Tensor&, const Tensor&)> kMasked{
    "_masked_by_bits(Tensor logits, Tensor bitmask, Tensor? rows) -> Tensor",
    {.in_place = mask_in_place, .forms = kHidden}};

Tensor apply_bitmask(const Tensor& logits, const Tensor& bitmask, const Tensor& rows) {
  kMasked.in_place(logits, bitmask, rows);
  return logits;
}

const Op<decltype(apply_bitmask)> kApply{
    "serving_apply_token_bitmask(Tensor logits, Tensor bitmask, Tensor? rows=None) -> Tensor",
    {.composed = apply_bitmask, .forms = kHidden}};

void choose_in_row(const Array& tokens, const Array& probs, const Array& logits, int64_t block) {
  kernel_options().warps = static_cast<int>(std::max<int64_t>(block / 512, 4));
  const Tile row = ir::program_id(0);
  const Tile length = logits.size(1).to(i32);
  const DType real = probs.dtype();
  const auto load = [&](const Tile& first) {
    return logits[row].load({first}, {block}, -ir::kInfinity).to(real);
  };
  Var peaks = ir::lowest({block}, real);
  for (const Tile first : ir::steps(length, block)) peaks = ir::maximum(peaks, load(first));
  const Tile peak = ir::max(peaks);

  Var sums = ir::zeros({block}, real);
  Var places = length.broadcast({block});
  for (const Tile first : ir::steps(length, block)) {
    const Tile x = load(first);
    sums += ir::exp(x - peak);
    places = ir::minimum(places,
                         ir::where((x == peak) | ir::is_nan(x), first + ir::arange(block), length));
  }
  ir::store(tokens.pointers({row}), ir::min(places));
  ir::store(probs.pointers({row}), 1 / ir::sum(sums));
}

const Kernel kChoose{"greedy_token", choose_in_row};

Tensors run_greedy_token(const Tensor& logits) {
  const Checks checks("greedy_token", {logits});
  checks.floats("logits", logits, {kAnySize, kAnySize});
  const int64_t rows = logits.size(0);
  const int64_t length = logits.size(1);
  checks.require(length > 0 && length <= 1 << 30, "cannot choose among {} tokens", length);
  const Tensor tokens = Tensor::empty({rows}, i64, checks.device());
  const Tensor probs = Tensor::empty({rows}, compute_type(logits.dtype()), checks.device());
  kChoose.launch({rows}, loose(tokens), loose(probs), logits,
                 checks.simt() && length > 8192 ? 8192 : 1024);
  return {tokens, probs};
}

const Op<decltype(run_greedy_token)> kGreedyToken{
    "serving_greedy_token(Tensor logits) -> (Tensor, Tensor)",
    {.kernel = run_greedy_token, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
