#pragma once

// What the forward and backward kernels of attention share.

#include "rushlight/ops/attention/flash.h"

namespace rushlight::ops {

struct AttentionTiling {
  int32_t queries;  ///< 1 multiplies vectors, without `dot`.
  int32_t keys;
  int32_t depth;
  int32_t value_depth;
  /// Whether a block of scores is [keys, queries], which a GPU wants when it sums over queries.
  bool flipped;
  bool simt;
  int8_t warps = 4;
  int8_t stages = 2;
};

/// A tiling with the depths of `attention`, and blocks that shrink until a GPU can hold them.
AttentionTiling fit_tiling(const Attention& attention, AttentionTiling wanted);

/// The mask at its full shape.
Strided expanded_mask(const Attention& attention);
/// The scale, and how far past a query's own place the keys that it sees reach.
SmallVector<Argument, 2> score_arguments(const Attention& attention);
/// A tensor whose heads and positions are ordered in memory as those of `model` are.
Tensor empty_heads_like(const Tensor& model, int64_t depth, DType dtype);

/// Makes blocks of scores inside a kernel. `row` and `key` are a block's first query and key.
class Scores {
 public:
  Scores(List<Tile> arguments, const Tile& keys, const Array& mask, AttentionTiling tiling);

  /// Chooses the mask of one head.
  void select_head(const Tile& batch, const Tile& head);

  DType real() const { return scale_.dtype(); }
  Tile scale() const { return scale_; }
  int64_t key_axis() const { return tiling_.flipped ? 0 : 1; }
  /// A vector with an element for each query, made to broadcast against scores.
  Tile per_query(const Tile& vector) const { return vector.unsqueeze(key_axis()); }
  Tile queries_first(const Tile& block) const {
    return tiling_.flipped ? block.transposed() : block;
  }
  Tile keys_first(const Tile& block) const { return tiling_.flipped ? block : block.transposed(); }

  /// A block of one head's queries, keys or values, in the type that `dot` should take.
  Tile load(const Array& head, const Tile& first, int64_t count, int64_t depth) const;
  /// The products of [queries, depth] with [keys, depth].
  Tile products(const Tile& queries, const Tile& keys) const;
  /// Scaled and masked products. Keys that are out of bounds or in the future get -inf.
  Tile masked(const Tile& products, const Tile& row, const Tile& key) const;

  /// The exponential and the logarithm in the base for which the scores are scaled.
  Tile power(const Tile& x) const;
  Tile logarithm(const Tile& x) const;
  /// The weights that `scores` had in the forward pass. `statistics` are those of one head.
  Tile weights(const Tile& scores, const Array& statistics, const Tile& row) const;

  /// A loop over the blocks of keys that the queries at `row` can see.
  ir::Loop key_blocks(const Tile& row) const;
  /// A loop over the blocks of queries that can see the keys at `key`.
  ir::Loop query_blocks(const Tile& key, const Tile& queries) const;

 private:
  /// Base 2 is quicker, but would turn the lowest finite number in a mask into -inf.
  bool is_additive() const { return masks_.base.defined() && masks_.dtype() != ir::i1; }

  AttentionTiling tiling_;
  Tile scale_;
  Tile reach_;
  Tile keys_;
  Array masks_;
  Array mask_;
};

}  // namespace rushlight::ops
