#pragma once

// Inside `vmap`, a tensor that differs between examples has the shape of one example. Its storage
// is hollow, and names the real one and the distance between examples in it. So a view of such a
// tensor is made exactly as any other view is.

#include "rushlight/tensor/tensor.h"

namespace rushlight {

/// What a random op does inside `vmap`.
enum class Randomness : uint8_t { Error, Different, Same };

/// A call of `vmap` that this thread is inside.
struct OpenBatch {
  int64_t level;  ///< No two calls share one.
  int64_t size;
  Randomness randomness;
};

/// Returns the level.
int64_t open_batch(int64_t size, Randomness randomness);
/// Closes the innermost.
void close_batch();
/// Outermost first.
List<OpenBatch> open_batches();
/// Null if that call has returned.
const OpenBatch* find_open_batch(int64_t level);

/// A hidden dimension.
struct BatchDim {
  int64_t level;
  int64_t size;
  int64_t byte_stride;
};

inline bool is_batched(const Tensor& tensor) { return static_cast<bool>(tensor.storage()->batch); }
List<BatchDim> batch_dims(const Tensor& tensor);
bool is_batched_at(const Tensor& tensor, int64_t level);

// These three know nothing of autograd.
/// A view of `tensor` with its first dimension hidden.
Tensor hide_batch_dim(const Tensor& tensor, int64_t level);
/// A view with the dimension of `level` in front. If `tensor` has none, it is repeated.
Tensor show_batch_dim(const Tensor& tensor, int64_t level, int64_t size);
/// Gives each example its own copy of a storage that they shared, for all its views at once.
void split_among_examples(const Ref<Storage>& storage, int64_t level, int64_t size);

/// Another storage over the same memory and with the same hidden dimensions.
Ref<Storage> alias_of(const Ref<Storage>& storage);

}  // namespace rushlight
