#include "rushlight/ops/pooling/planes.h"

namespace rushlight::ops {

void check_pool_input(std::string_view op, const Tensor& input, int64_t rank) {
  if ((input.dim() != rank + 1 && input.dim() != rank + 2) ||
      product(input.sizes().last(rank)) == 0) {
    fail("{}: expected a {}D or {}D input whose last {} sizes are not 0, but got {}", op, rank + 1,
         rank + 2, rank, input.sizes());
  }
}

Window pool_window(std::string_view op, const Tensor& input, int64_t rank, IntList size,
                   IntList stride, IntList padding, IntList dilation) {
  check_pool_input(op, input, rank);
  if (input.size(-rank - 1) == 0) fail("{}: the input {} has no channels", op, input.sizes());
  Window window(op, rank, size, stride.empty() ? size : stride, padding, dilation);
  for (size_t dim = 0; dim < window.rank(); ++dim) {
    if (window.padding[dim] > window.size[dim] / 2) {
      fail("{}: padding {} must be at most half of the kernel size {}", op, padding, size);
    }
  }
  return window;
}

Shape with_plane(IntList sizes, IntList plane) {
  Shape result = sizes.drop_back(plane.size());
  result.append(plane);
  return result;
}

Strided as_planes(const Tensor& dense, size_t rank) {
  if (!dense.defined()) return dense;
  const int64_t pixels = product(dense.sizes().last(rank));
  return {dense, {product(dense.sizes().drop_back(rank)), pixels}, {pixels, 1}};
}

Grid pool_grid(const Strided& out) {
  return {ceil_div(out.sizes[0], kPoolPlanes) * ceil_div(out.sizes[1], kPoolPixels)};
}

PoolBlock::PoolBlock(const Array& out) {
  const Tiles at =
      unravel(ir::program_id(0).to(ir::i64), {out.size(0), ir::ceil_div(out.size(1), kPoolPixels)});
  plane = at[0] * kPoolPlanes;
  pixel = at[1] * kPoolPixels;
  pixels = pixel + ir::arange(kPoolPixels);
  valid = pixels < out.size(1);
}

Tile PoolBlock::gather(const Array& input, const Tile& offsets, const Tile& inside,
                       double other) const {
  const Tile planes = (plane + ir::arange(kPoolPlanes)).unsqueeze(1);
  const Tile pointers = input.base + planes * input.stride(0) + offsets;
  return ir::load(pointers, (planes < input.size(0)) & (inside & valid), other)
      .to(compute_type(input.dtype()));
}

}  // namespace rushlight::ops
