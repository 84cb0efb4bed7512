#include "rushlight/ops/optimizer/update.h"

#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/operator.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::ops {
namespace {

/// The elements that a program takes at a time, and in all.
struct Share {
  int64_t block;
  int64_t program;
};

constexpr Share kGpuShare{1024, 1024};
/// Each store is a loop of its own, so only short blocks keep all the streams of memory moving.
constexpr Share kCpuShare{256, 16384};

void update_blocks(List<Array> given, List<Tile> numbers, List<Array> scalars, Tile count,
                   const UpdateRule* rule, size_t written, uint32_t options, Share share) {
  name_kernel(rule->name);
  std::vector<Array> arrays(given.begin(), given.end());
  // One set of bounds lets all loads and stores share a loop.
  for (Array& array : arrays) array.sizes = given[0].sizes;
  const auto update_block = [&](const Tile& start) {
    UpdateBlock block{{}, numbers, scalars, options};
    for (const Array& array : arrays) {
      const bool present = array.base.defined();
      block.values.push_back(
          present ? array.load({start}, {share.block}).to(compute_type(given[0].dtype())) : Tile());
    }
    rule->apply(block);
    for (size_t i = 0; i < written; ++i) {
      if (arrays[i].base.defined()) arrays[i].store({start}, block.values[i]);
    }
  };
  const Tile first = ir::program_id(0).to(ir::i64) * share.program;
  if (share.block == share.program) {
    update_block(first);
    return;
  }
  for (const Tile start :
       ir::steps(first, ir::minimum(first + share.program, count), share.block)) {
    update_block(start);
  }
}

const Kernel kUpdate{"update", update_blocks};

bool has_strides(const Tensor& tensor, IntList strides) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.sizes()[dim] > 1 && tensor.strides()[dim] != strides[dim]) return false;
  }
  return true;
}

/// Whether the kernel, which walks memory in order, can use `tensor` as it is.
bool is_usable(const Tensor& tensor, IntList strides, TensorList written) {
  for (const Tensor& other : written) {
    if (&other != &tensor && other.defined() && may_overlap(tensor, other)) return false;
  }
  return has_strides(tensor, strides);
}

void check_alike(std::string_view op, const Tensor& tensor, const Tensor& first) {
  if (category(tensor.dtype()) == Category::Complex) {
    fail<NotImplementedError>("{}: complex tensors are not supported", op);
  }
  if (!is_float(tensor.dtype())) fail("{}: expected floats, but got {}", op, tensor.dtype());
  if (tensor.sizes() != first.sizes()) {
    fail("{}: a gradient or state has shape {}, but its parameter has shape {}", op, tensor.sizes(),
         first.sizes());
  }
  if (tensor.device() != first.device()) fail_mixed_devices(op, first.device(), tensor.device());
}

}  // namespace

void check_update_lists(std::string_view op, List<TensorList> lists) {
  for (const TensorList& list : lists) {
    if (list.size() != lists[0].size()) {
      fail("{}: the lists must have one length, but got {} and {}", op, lists[0].size(),
           list.size());
    }
    for (size_t i = 0; i < list.size(); ++i) check_alike(op, list[i], lists[0][i]);
  }
}

void run_update(const UpdateRule& rule, const Update& update) {
  const Tensor& first = update.tensors[0];
  const Box target(first);
  const RunningOp overwriting(rule.name, {&target, 1}, /*in_place=*/true);
  const TensorList written(update.tensors.data(), update.written);
  for (const Tensor& tensor : written) {
    if (tensor.defined()) tensor.begin_write(rule.name);
  }
  const int64_t count = first.numel();
  if (count == 0 || first.device().is_meta()) return;

  const Shape strides = first.is_dense() ? Shape(first.strides())
                                         : dense_strides_like(first.sizes(), first.strides());
  SmallVector<Tensor, 6> dense;
  SmallVector<Strided, 6> arrays;
  for (const Tensor& tensor : update.tensors) {
    dense.push_back(tensor);
    if (tensor.defined() && !is_usable(tensor, strides, written)) {
      dense.back() = Tensor::empty(tensor.sizes(), strides, tensor.dtype(), tensor.device());
      handles::copy_(dense.back(), tensor);
    }
    arrays.push_back({dense.back(), {count}, {1}});
  }
  SmallVector<Argument, 12> numbers;
  for (const double number : update.numbers)
    numbers.push_back({number, compute_type(first.dtype())});
  SmallVector<Strided, 2> scalars;
  for (const Tensor& scalar : update.scalars) scalars.push_back({scalar, {}, {}});

  const Share share = chip(first.device()).simt ? kGpuShare : kCpuShare;
  kUpdate.launch({ceil_div(count, share.program)}, arrays, numbers, scalars, count, &rule,
                 update.written, update.options, share);
  for (size_t i = 0; i < written.size(); ++i) {
    if (!dense[i].is(written[i])) handles::copy_(written[i], dense[i]);
  }
}

}  // namespace rushlight::ops
