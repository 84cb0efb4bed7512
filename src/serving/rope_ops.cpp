// The forms in which users call rope.h, and the angles of tokens that have three positions.

#include <algorithm>

#include "rushlight/serving/rope.h"

namespace rushlight::serving {
namespace {

using Eps = std::optional<double>;

Tensor fresh(const Tensor& like) {
  return Tensor::empty(like.sizes(), like.dtype(), like.device());
}

Tensors run_rope(const Tensor& query, const Tensor& key, const Tensor& cos, const Tensor& sin,
                 const Tensor& positions, const Tensor& value, const Tensor& gate, bool interleaved,
                 Eps eps, const Tensor& query_weight, const Tensor& key_weight,
                 const Tensor& query_bias, const Tensor& key_bias, double weight_offset,
                 bool round_norm) {
  SmallVector<Heads, kMostKinds> kinds{
      {query, fresh(query), true, eps.has_value(), query_weight, query_bias},
      {key, fresh(key), true, eps.has_value(), key_weight, key_bias}};
  for (const Tensor& copied : {value, gate}) {
    if (copied.defined()) kinds.push_back({copied, fresh(copied)});
  }
  move_heads("rope", kinds,
             {cos, sin, positions, interleaved, eps.value_or(0), weight_offset, round_norm});
  Tensors results;
  for (const Heads& kind : kinds) results.push_back(kind.out);
  return results;
}

const Op<decltype(run_rope)> kRope{
    "serving_rope(Tensor query, Tensor key, Tensor cos, Tensor sin, Tensor? positions=None, *, "
    "Tensor? value=None, Tensor? gate=None, bool interleaved=False, float? eps=None, "
    "Tensor? query_weight=None, Tensor? key_weight=None, Tensor? query_bias=None, "
    "Tensor? key_bias=None, float weight_offset=0, bool round_norm=False) -> Tensor[]",
    {.kernel = run_rope, .forms = kHidden}};

Tensor run_rope_and_store(const Tensor& query, const Tensor& key, const Tensor& value,
                          const Tensor& cos, const Tensor& sin, const Tensor& positions,
                          const Tensor& key_cache, const Tensor& value_cache, const Tensor& slots,
                          bool interleaved, Eps eps, const Tensor& query_weight,
                          const Tensor& key_weight, const Tensor& query_bias,
                          const Tensor& key_bias, double weight_offset, bool round_norm) {
  Writes writes("rope_and_store", {key_cache, value_cache});
  Tensor out = fresh(query);
  move_heads("rope_and_store",
             {{writes.apart(query), out, true, eps.has_value(), query_weight, query_bias},
              {writes.apart(key), key_cache, true, eps.has_value(), key_weight, key_bias, true},
              {.input = writes.apart(value), .out = value_cache, .cached = true}},
             {cos, sin, positions, interleaved, eps.value_or(0), weight_offset, round_norm, slots});
  return out;
}

const Op<decltype(run_rope_and_store)> kRopeAndStore{
    "serving_rope_and_store(Tensor query, Tensor key, Tensor value, Tensor cos, Tensor sin, "
    "Tensor? positions, Tensor key_cache, Tensor value_cache, Tensor slots, *, "
    "bool interleaved=False, float? eps=None, Tensor? query_weight=None, Tensor? key_weight=None, "
    "Tensor? query_bias=None, Tensor? key_bias=None, float weight_offset=0, "
    "bool round_norm=False) -> Tensor",
    {.kernel = run_rope_and_store, .forms = kHidden}};

Tensors run_store(const Tensor& key, const Tensor& value, const Tensor& key_cache,
                  const Tensor& value_cache, const Tensor& slots) {
  Writes writes("store_kv", {key_cache, value_cache});
  move_heads("store_kv",
             {{.input = writes.apart(key), .out = key_cache, .cached = true},
              {.input = writes.apart(value), .out = value_cache, .cached = true}},
             {.slots = slots});
  return {};
}

const Op<decltype(run_store)> kStore{
    "serving_store_kv(Tensor key, Tensor value, Tensor key_cache, Tensor value_cache, "
    "Tensor slots) -> ()",
    {.kernel = run_store, .forms = kHidden}};

constexpr int64_t kTokenBlock = 8;
constexpr int64_t kColumnBlock = 128;

void choose_axes(const Array& angles, const Array& out, List<Tile> sections, bool interleaved) {
  const Tile token = ir::program_id(0).to(i64) * kTokenBlock;
  const Tile pairs = out.size(1) / 2;
  for (const Tile first : ir::steps(out.size(1), kColumnBlock)) {
    const Tile column = first + ir::arange(kColumnBlock);
    const Tile pair = ir::where(column < pairs, column, column - pairs).to(i32);
    const auto along = [&](int axis) {
      return angles[axis].load({token, first}, {kTokenBlock, kColumnBlock});
    };
    const Tile second =
        interleaved ? (pair % 3 == 1) & (pair < 3 * sections[1]) : pair >= sections[0];
    const Tile third = interleaved ? (pair % 3 == 2) & (pair < 3 * sections[2])
                                   : pair >= sections[0] + sections[1];
    out.store({token, first}, ir::where(third, along(2), ir::where(second, along(1), along(0))));
  }
}

const Kernel kChooseAxes{"mrope_angles", choose_axes};

Tensor run_mrope_angles(const Tensor& cos_sin, IntList sections, bool interleaved) {
  const Checks checks("mrope_angles", {cos_sin});
  checks.floats("cos_sin", cos_sin, {3, kAnySize, kAnySize});
  checks.require(cos_sin.size(2) % 2 == 0, "'cos_sin' has {} columns, which is odd",
                 cos_sin.size(2));
  const int64_t pairs = cos_sin.size(2) / 2;
  checks.require(sections.size() == 3 && std::min({sections[0], sections[1], sections[2]}) >= 0,
                 "there must be three sections, none negative, but they are {}", sections);
  const auto size = [&](int axis) { return std::min(sections[axis], pairs); };
  checks.require(interleaved || size(0) + size(1) + size(2) >= pairs,
                 "the sections {} do not cover {} pairs", sections, pairs);
  Tensor out = Tensor::empty(cos_sin.sizes().drop_front(), cos_sin.dtype(), checks.device());
  kChooseAxes.launch({ceil_div(out.size(0), kTokenBlock)}, cos_sin, out,
                     {size(0), size(1), size(2)}, interleaved);
  return out;
}

const Op<decltype(run_mrope_angles)> kMropeAngles{
    "serving_mrope_angles(Tensor cos_sin, int[] sections, *, bool interleaved=False) -> Tensor",
    {.kernel = run_mrope_angles, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
