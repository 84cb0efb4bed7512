#pragma once

// Ops that give another view of the same memory. Parameters are as in PyTorch.

#include "rushlight/ops/op.h"

namespace rushlight::ops {

// reshape.cpp
extern const Op<Tensor(const Tensor&, IntList)> view;
/// A view if possible, or else a copy.
extern const Op<Tensor(const Tensor&, IntList)> reshape;
extern const Op<Tensor(const Tensor&, int64_t, int64_t)> flatten;
extern const Op<Tensor(const Tensor&, int64_t)> unsqueeze;
extern const Op<Tensor(const Tensor&, std::optional<IntList>)> squeeze;
extern const Op<Tensor(const Tensor&, DType)> view_dtype;

// restride.cpp
extern const Op<Tensor(const Tensor&)> alias;
extern const Op<Tensor(const Tensor&, IntList, IntList, OptionalInt)> as_strided;
extern const Op<Tensor(const Tensor&, IntList)> expand;
extern const Op<Tensor(const Tensor&, IntList)> permute;
extern const Op<Tensor(const Tensor&, int64_t, int64_t)> transpose;
extern const Op<Tensor(const Tensor&)> t;
extern const Op<Tensor(const Tensor&, IntList, IntList)> movedim;
extern const Op<Tensor(const Tensor&, int64_t, int64_t, int64_t)> diagonal;

// slice.cpp
extern const Op<Tensor(const Tensor&, int64_t, int64_t)> select;
/// (self, dim, start, end, step)
extern const Op<Tensor(const Tensor&, int64_t, OptionalInt, OptionalInt, int64_t)> slice;
/// (self, dim, start, length)
extern const Op<Tensor(const Tensor&, int64_t, int64_t, int64_t)> narrow;
extern const Op<Tensors(const Tensor&, IntList, int64_t)> split_with_sizes;
extern const Op<Tensors(const Tensor&, int64_t)> unbind;

/// The strides under which `self` has the shape `sizes`, if there are any.
std::optional<Shape> strides_of_view(const Tensor& self, IntList sizes);

/// The derivative of a view that picks some elements of `self`, each once. `pick` makes that view
/// of any tensor of the same shape.
template <class Pick>
void derive_picking(Recorder& r, const Tensor& self, Pick pick) {
  r.gradient(self, [sizes = Shape(self.sizes()), pick](const Tensor& grad) {
    Tensor whole = Tensor::empty(sizes, grad.dtype(), grad.device());
    handles::fill_(whole, 0);
    handles::copy_(pick(whole), grad);
    return whole;
  });
}

}  // namespace rushlight::ops
