#include "rushlight/ops/pointwise/iterate.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kCpuBlock = 16;
constexpr int64_t kGpuBlock = 128;
/// How many elements one CPU program takes.
constexpr int64_t kGrain = 2048;

void iterate_blocks(Array out, List<Array> inputs, const Formula* formula, int64_t block,
                    int64_t share) {
  const Tile first = ir::program_id(0).to(ir::i64) * share;
  for (const Tile at : ir::steps(first, ir::minimum(first + share, out.size(0)), block)) {
    Tiles values;
    for (const Array& input : inputs) {
      const Tile value = input.load({at}, {block}, 1);
      values.push_back(value.dtype() == ir::u64 ? value : value.to(ir::f64));
    }
    out.store({at}, (*formula)(values));
  }
}

const Kernel kIterate{"iterate", iterate_blocks};

}  // namespace

Tensor map_iteratively(std::string_view op, const Formula& formula, TensorList inputs,
                       DType result) {
  const Device device = common_device(op, inputs);
  Shape sizes;
  for (const Tensor& input : inputs) sizes = broadcast_shapes(sizes, input.sizes());
  Tensor out = Tensor::empty(sizes, result, device);

  Tensors dense;
  SmallVector<Strided, 3> rows;
  for (const Tensor& input : inputs) {
    dense.push_back(contiguous(expand(input, sizes)));
    rows.push_back(Strided(dense.back(), {out.numel()}, {1}).unspecialised());
  }
  const bool simt = chip(device).simt;
  const int64_t share = simt ? kGpuBlock : kGrain;
  kIterate.launch({ceil_div(out.numel(), share)}, Strided(out, {out.numel()}, {1}).unspecialised(),
                  rows, &formula, simt ? kGpuBlock : kCpuBlock, share);
  return out;
}

void repeat_while_any(const ir::Var& pending, FunctionRef<void()> body) {
  ir::repeat_while([&] { return ir::max(pending.to(ir::i32)) > 0; }, body);
}

}  // namespace rushlight::ops
