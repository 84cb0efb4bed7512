#include "rushlight/ops/reduction/reduce.h"

#include <algorithm>

#include "rushlight/ir/builder.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/iteration.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::ops {
namespace {

using namespace ir;

/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 32768;

/// Any reduction, brought to three dimensions: two kept and one reduced.
struct Geometry {
  int64_t outer;
  int64_t kept;
  int64_t length;
  int64_t outer_stride;
  int64_t kept_stride;
  int64_t length_stride;
};

struct Tiling {
  int16_t kept;
  int16_t length;
  /// Whether vectors run across neighbouring results rather than along the reduced dimension.
  bool across;
  bool simt;
  /// How many tiles are combined with each other before they meet the state.
  int16_t batch = 1;
  bool reads_states = false;
  bool writes_states = false;
};

/// Reduces one chunk of the reduced dimension, for one tile of results.
void reduce_item(List<Array> inputs, List<Array> outputs, const Tile& item, const Tile& chunk,
                 const Tile& count, const Tile& parameter, const Reducer& reducer, Tiling tiling) {
  const Tile tiles = ceil_div(outputs[0].size(2), tiling.kept).to(item.dtype());
  const Tile splits = outputs[0].size(1).to(item.dtype());
  const Tile first_kept = (item % tiles).to(i64) * tiling.kept;
  const Tile split = (item / tiles % splits).to(i64);
  const Tile outer = item / tiles / splits;

  const int64_t axis = tiling.across ? 0 : 1;
  const Shape shape =
      tiling.across ? Shape{tiling.length, tiling.kept} : Shape{tiling.kept, tiling.length};
  const Tiles identity = reducer.identity(parameter.dtype());
  std::vector<Var> states;
  states.reserve(identity.size());
  for (const Tile& value : identity) states.emplace_back(value.broadcast(shape));
  const auto current = [&] {
    Tiles values;
    for (const Var& state : states) values.push_back(state);
    return values;
  };

  const auto read = [&](const Tile& at, const Tile& valid_count) {
    Tiles incoming;
    for (const Array& input : inputs) {
      incoming.push_back(tiling.across ? input[outer].load({at, first_kept}, shape)
                                       : input[outer].load({first_kept, at}, shape));
    }
    const Tile lanes = arange(tiling.length).unsqueeze(1 - axis);
    if (!tiling.reads_states) {
      const Tile x = incoming[0].to(parameter.dtype());
      incoming = reducer.start != nullptr ? reducer.start(x, at + lanes, parameter) : Tiles{x};
    }
    for (size_t i = 0; i < states.size(); ++i) {
      if (valid_count.defined()) incoming[i] = where(lanes < valid_count, incoming[i], identity[i]);
      incoming[i] = incoming[i].broadcast(shape);
    }
    return incoming;
  };
  const auto absorb = [&](List<Tile> incoming) {
    const Tiles next = reducer.combine(current(), incoming);
    for (size_t i = 0; i < states.size(); ++i) states[i] = next[i];
  };

  const Tile start = multiple_of(split * chunk, tiling.length);
  const Tile stop = minimum(start + chunk, inputs[0].size(1 + axis));
  const Tile whole = multiple_of(stop - (stop - start) % tiling.length, tiling.length);
  Tile batched = start;
  if (tiling.batch > 1) {
    const int64_t step = int64_t{tiling.batch} * tiling.length;
    batched = stop - (stop - start) % step;
    for (const Tile at : steps(start, batched, step)) {
      Tiles combined = read(at, Tile());
      for (int64_t i = 1; i < tiling.batch; ++i) {
        combined = reducer.combine(combined, read(at + i * tiling.length, Tile()));
      }
      absorb(combined);
    }
  }
  for (const Tile at : steps(batched, whole, tiling.length)) absorb(read(at, Tile()));
  if (tiling.length > 1) when(whole < stop, [&] { absorb(read(whole, (stop - whole).to(i32))); });

  Tiles results = ir::reduce(current(), axis, *reducer.combine);
  if (!tiling.writes_states && reducer.finish != nullptr) {
    results = reducer.finish(results, count, parameter);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i][outer][split].store({first_kept}, results[i].broadcast({tiling.kept}));
  }
}

/// Inputs are [outer, kept, length], or [outer, length, kept] when going across. Outputs are
/// [outer, splits, kept].
void reduce_items(List<Array> inputs, List<Array> outputs, Tile items, Tile per_program, Tile chunk,
                  Tile count, Tile parameter, const Reducer* reducer, Tiling tiling) {
  name_kernel(reducer->name);
  if (tiling.simt) {
    reduce_item(inputs, outputs, program_id(0).to(u32), chunk, count, parameter, *reducer, tiling);
    return;
  }
  for (const Tile item : own_steps(per_program, items)) {
    reduce_item(inputs, outputs, item, chunk, count, parameter, *reducer, tiling);
  }
}

const Kernel kReduce{"reduce", reduce_items};

/// Whether the order of combining must follow from the length alone. Integers, and searches for an
/// index, give the same result in any order.
bool is_ordered(const Reducer& reducer, const Reduction& reduction) {
  return must_be_deterministic && is_inexact(reduction.compute) && !reducer.indexed;
}

Tiling choose_tiling(const Geometry& geometry, bool simt, bool ordered) {
  const bool strided = geometry.length_stride > geometry.kept_stride && geometry.length > 1;
  const bool across =
      !ordered && geometry.kept > 1 && (strided || (geometry.length <= 8 && geometry.kept >= 256));
  if (!simt) {
    // A tile costs only its part in bounds, so one width serves all but rows of a vector or two.
    const bool many = ordered || geometry.kept * geometry.length >= kGrain / 4;
    if (many && across && geometry.kept <= 32) return {32, 8, true, false, 4};
    if (many && !across && geometry.length <= 128) return {32, 16, false, false};
    return across ? Tiling{2048, 1, true, false, 4} : Tiling{1, 64, false, false};
  }
  if (across) return {64, 16, true, true};
  const bool short_rows = geometry.length <= 128 && (ordered || geometry.kept > 1);
  return short_rows ? Tiling{8, 64, false, true} : Tiling{1, 1024, false, true};
}

/// How much of the reduced dimension one item covers. Splitting spreads the work, and keeps the
/// rounding error of a long sum small.
int64_t choose_chunk(const Geometry& geometry, const Tiling& tiling) {
  const int64_t chunk = tiling.across ? 512 : 16384;
  return geometry.length <= 4 * chunk ? 4 * chunk : chunk;
}

SmallVector<DType, 4> state_types(const Reducer& reducer, DType compute) {
  Builder scratch("probe");  // NOLINT(misc-const-correctness): tile operations append to it.
  SmallVector<DType, 4> types;
  for (const Tile& value : reducer.identity(compute)) types.push_back(value.dtype());
  return types;
}

class Passes {
 public:
  Passes(const Reducer& reducer, const Reduction& reduction, int64_t count, TensorList results)
      : reducer_(reducer),
        reduction_(reduction),
        count_(count),
        results_(results),
        ordered_(is_ordered(reducer, reduction)) {}

  void run(TensorList inputs, const Geometry& geometry, bool reads_states) const {
    const Device device = inputs[0].device();
    Tiling tiling = choose_tiling(geometry, chip(device).simt, ordered_);
    const int64_t chunk = choose_chunk(geometry, tiling);
    const int64_t splits = std::max<int64_t>(ceil_div(geometry.length, chunk), 1);
    tiling.reads_states = reads_states;
    tiling.writes_states = splits > 1;
    if (splits == 1) {
      launch(inputs, results_, geometry, tiling, chunk, with_splits(geometry, 1));
      return;
    }
    Tensors states;
    for (const DType dtype : state_types(reducer_, reduction_.compute)) {
      states.push_back(Tensor::empty({geometry.outer, splits, geometry.kept}, dtype, device));
    }
    launch(inputs, states, geometry, tiling, chunk, with_splits(geometry, splits));
    run(states, with_splits(geometry, splits), true);
  }

 private:
  /// How what a pass writes lies in memory.
  Geometry with_splits(const Geometry& g, int64_t splits) const {
    if (ordered_) return {g.outer, g.kept, splits, splits * g.kept, splits, 1};
    return {g.outer, g.kept, splits, splits * g.kept, 1, g.kept};
  }

  void launch(TensorList inputs, TensorList outputs, const Geometry& g, const Tiling& tiling,
              int64_t chunk, const Geometry& written) const {
    const int64_t splits = written.length;
    Tensors copies;
    SmallVector<Strided, 2> from;
    SmallVector<Strided, 2> to;
    for (const Tensor& input : inputs) {
      from.push_back(tiling.across ? Strided(input, {g.outer, g.length, g.kept},
                                             {g.outer_stride, g.length_stride, g.kept_stride})
                                   : Strided(input, {g.outer, g.kept, g.length},
                                             {g.outer_stride, g.kept_stride, g.length_stride}));
      if (ordered_)
        from.back() = uniform_rows(input, from.back().sizes, from.back().strides, copies);
    }
    for (const Tensor& output : outputs) {
      to.push_back({output,
                    {g.outer, splits, g.kept},
                    {written.outer_stride, written.length_stride, written.kept_stride}});
    }
    if (!inputs[0].device().is_cpu() && !ordered_)
      generalise_if_small(from, g.outer * g.kept * g.length);
    const int64_t items = g.outer * splits * ceil_div(g.kept, tiling.kept);
    const int64_t work =
        std::min<int64_t>(g.kept, tiling.kept) * std::clamp<int64_t>(g.length, 16, chunk);
    const int64_t per_program = tiling.simt ? 1 : ceil_div(kGrain, work);
    kReduce.launch({ceil_div(items, per_program)}, from, to, items, per_program, chunk, count_,
                   Argument(reduction_.parameter, reduction_.compute), &reducer_, tiling);
  }

  const Reducer& reducer_;
  const Reduction& reduction_;
  int64_t count_;
  TensorList results_;
  bool ordered_;
};

/// The dimensions of `input` that are, or are not, in `dims`, merged where possible.
Iteration part_of(const Tensor& input, const Dims& dims, bool reduced, bool may_reorder) {
  Iteration part({});
  part.strides.push_back({});
  for (int64_t dim = 0; dim < input.dim(); ++dim) {
    if (dims.contains(dim) != reduced) continue;
    part.sizes.push_back(input.sizes()[dim]);
    part.strides[0].push_back(input.strides()[dim]);
  }
  if (may_reorder) part.sort_by(0);
  part.collapse();
  return part;
}

/// A copy of `input` in which the kept dimensions come first in memory, then the reduced ones.
Tensor regrouped(const Tensor& input, const Dims& dims) {
  Shape strides(input.dim());
  int64_t stride = 1;
  for (const bool reduced : {true, false}) {
    for (int64_t dim = input.dim() - 1; dim >= 0; --dim) {
      if (dims.contains(dim) != reduced) continue;
      strides[dim] = stride;
      stride *= input.sizes()[dim];
    }
  }
  Tensor copy = Tensor::empty(input.sizes(), strides, input.dtype(), input.device());
  handles::copy_(copy, input);
  return copy;
}

}  // namespace

Dims::Dims(IntList dims, int64_t rank) : bits_(dims.empty() ? ~uint64_t{0} : 0) {
  for (const int64_t dim : dims) {
    const int64_t wrapped = wrap_dim(dim, rank);
    if (contains(wrapped))
      fail("dim {} appears multiple times in the list of dims {}", wrapped, dims);
    bits_ |= uint64_t{1} << wrapped;
  }
}

Shape Dims::reduced(IntList sizes, bool keepdim) const {
  Shape result;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const bool gone = contains(static_cast<int64_t>(dim));
    if (keepdim || !gone) result.push_back(gone ? 1 : sizes[dim]);
  }
  return result;
}

int64_t Dims::count(IntList sizes) const {
  int64_t result = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (contains(static_cast<int64_t>(dim))) result *= sizes[dim];
  }
  return result;
}

Tensors reduce(const Reducer& reducer, const Tensor& input, const Reduction& reduction) {
  const Shape sizes = reduction.dims.reduced(input.sizes(), reduction.keepdim);
  Iteration kept = part_of(input, reduction.dims, false, false);
  Iteration reduced =
      part_of(input, reduction.dims, true, !reducer.indexed && !is_ordered(reducer, reduction));
  if (input.numel() > 0 && (kept.rank() > 2 || reduced.rank() > 1)) {
    return reduce(reducer, regrouped(input, reduction.dims), reduction);
  }
  Tensors results;
  for (const DType dtype : reduction.results) {
    results.push_back(Tensor::empty(sizes, dtype, input.device()));
  }
  if (results[0].numel() == 0 || input.device().is_meta()) return results;

  Geometry geometry{1, results[0].numel(), 0, 0, 1, 1};
  if (input.numel() > 0) {
    kept.pad_to(2);
    reduced.pad_to(1);
    geometry = {kept.sizes[0],      kept.sizes[1],      reduced.sizes[0],
                kept.strides[0][0], kept.strides[0][1], reduced.strides[0][0]};
  }
  Passes(reducer, reduction, geometry.length, results).run({input}, geometry, false);
  return results;
}

}  // namespace rushlight::ops
