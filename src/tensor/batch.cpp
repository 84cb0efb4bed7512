#include "rushlight/tensor/batch.h"

#include <algorithm>
#include <vector>

#include "rushlight/tensor/handles.h"

namespace rushlight {
namespace {

constexpr const char* kNoData =
    "vmap: the values of a batched tensor cannot be read, since they differ between examples. "
    "This rules out item(), tolist(), numpy() and branching on a tensor, and using one after "
    "vmap has returned";

struct Batch final : Shared {
  Batch(Ref<Storage> real, List<BatchDim> dims) : real(std::move(real)), dims(dims) {}

  Ref<Storage> real;
  SmallVector<BatchDim, 2> dims;
};

std::atomic<int64_t> next_level = 1;
thread_local std::vector<OpenBatch> open;

const Batch* batch_of(const Storage& storage) {
  return static_cast<const Batch*>(storage.batch.get());
}

Ref<Storage> real_storage(const Tensor& tensor) {
  return is_batched(tensor) ? batch_of(*tensor.storage())->real : tensor.storage();
}

/// The part of `real` that each example of `dims` sees.
Ref<Storage> batched_storage(Ref<Storage> real, List<BatchDim> dims) {
  if (dims.empty()) return real;
  int64_t bytes = real->bytes();
  for (const BatchDim& dim : dims) bytes -= (dim.size - 1) * dim.byte_stride;
  Ref<Storage> storage = Storage::make_hollow(real->device(), std::max<int64_t>(bytes, 0), kNoData);
  storage->layers = bit(Layer::Batch);
  storage->batch = make_ref<Batch>(std::move(real), dims);
  return storage;
}

}  // namespace

int64_t open_batch(int64_t size, Randomness randomness) {
  if (size <= 0) fail<ValueError>("vmap: cannot map over a dimension of size {}", size);
  open.push_back({next_level++, size, randomness});
  thread_state().forced |= bit(Layer::Batch);  // Random ops must be seen whatever their arguments.
  return open.back().level;
}

void close_batch() {
  if (open.empty()) fail("there is no vmap to leave");
  open.pop_back();
  if (open.empty()) thread_state().forced &= ~bit(Layer::Batch);
}

List<OpenBatch> open_batches() { return open; }

const OpenBatch* find_open_batch(int64_t level) {
  for (const OpenBatch& batch : open) {
    if (batch.level == level) return &batch;
  }
  return nullptr;
}

List<BatchDim> batch_dims(const Tensor& tensor) {
  return is_batched(tensor) ? batch_of(*tensor.storage())->dims.list() : List<BatchDim>();
}

bool is_batched_at(const Tensor& tensor, int64_t level) {
  const List<BatchDim> dims = batch_dims(tensor);
  return std::any_of(dims.begin(), dims.end(),
                     [&](const BatchDim& dim) { return dim.level == level; });
}

Tensor hide_batch_dim(const Tensor& tensor, int64_t level) {
  if (tensor.size(0) == 0 || is_batched_at(tensor, level)) fail("vmap: invalid batch dimension");
  SmallVector<BatchDim, 2> dims = batch_dims(tensor);
  const bool moves = tensor.numel() > 0 && tensor.size(0) > 1;
  dims.push_back({level, tensor.size(0), moves ? tensor.stride(0) * size_of(tensor.dtype()) : 0});
  return Tensor::over(batched_storage(real_storage(tensor), dims), tensor.dtype(),
                      tensor.sizes().drop_front(), tensor.strides().drop_front(), tensor.offset());
}

Tensor show_batch_dim(const Tensor& tensor, int64_t level, int64_t size) {
  Shape sizes = tensor.sizes();
  Shape strides = tensor.strides();
  sizes.insert_at(0, size);
  strides.insert_at(0, 0);
  SmallVector<BatchDim, 2> others;
  for (const BatchDim& dim : batch_dims(tensor)) {
    if (dim.level != level) {
      others.push_back(dim);
    } else if (dim.byte_stride % size_of(tensor.dtype()) == 0) {
      strides[0] = dim.byte_stride / size_of(tensor.dtype());
    } else {
      fail("vmap: the examples are {} bytes apart, which is no whole number of {}", dim.byte_stride,
           tensor.dtype());
    }
  }
  return Tensor::over(batched_storage(real_storage(tensor), others), tensor.dtype(), sizes, strides,
                      tensor.offset());
}

void split_among_examples(const Ref<Storage>& storage, int64_t level, int64_t size) {
  constexpr int64_t kWidestElement = 16;
  const Tensor shared = Tensor::over(storage, DType::UInt8, {storage->bytes()}, {1}, 0);
  Shape sizes{storage->bytes()};
  Tensor source = shared;
  SmallVector<BatchDim, 2> dims = batch_dims(shared);
  dims.push_back({level, size, 0});
  int64_t bytes = round_up(storage->bytes(), kWidestElement);
  Shape strides{1};
  for (BatchDim& dim : dims) {
    source = show_batch_dim(source, dim.level, dim.size);
    dim.byte_stride = bytes;
    sizes.insert_at(0, dim.size);
    strides.insert_at(0, bytes);
    bytes = checked_product({bytes, dim.size});
  }
  const Tensor copies = Tensor::empty(sizes, strides, DType::UInt8, storage->device());
  handles::copy_(copies, source);
  storage->batch = make_ref<Batch>(copies.storage(), dims);
  storage->layers |= bit(Layer::Batch);
  storage->hollow = kNoData;
}

Ref<Storage> alias_of(const Ref<Storage>& storage) {
  auto alias = make_ref<Storage>(storage->device(), storage->data(), storage->bytes(),
                                 make_ref<Pin>(storage), storage->is_read_only());
  alias->layers = storage->layers & bit(Layer::Batch);
  alias->batch = storage->batch;
  alias->hollow = storage->hollow;
  return alias;
}

}  // namespace rushlight
