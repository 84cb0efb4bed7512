#pragma once

// A batch of sequences, for the ops that carry a state from token to token. Its tensors are
// [batch, length, ...]. With `starts` they are packed instead, as [tokens, ...] or [1, tokens,
// ...]. [tokens, ...] without `starts` has one token for each sequence.

#include "rushlight/serving/arguments.h"

namespace rushlight::serving {

class Sequences {
 public:
  /// Checks `starts`, and that `model` holds floats and has `trailing` dimensions for each token.
  Sequences(const Checks& checks, std::string_view name, const Tensor& model, int64_t trailing,
            const Tensor& starts);

  int64_t count() const { return count_; }
  /// No sequence has more tokens than this.
  int64_t longest() const { return longest_; }
  /// The number of dimensions before those of one token.
  int64_t rank() const { return static_cast<int64_t>(leading_.size()); }
  /// The shape of a tensor that has `trailing` for each token.
  Shape shape(IntList trailing) const;
  /// At least the number of chunks of `size` tokens in all sequences, for `chunk_at`.
  int64_t chunks(int64_t size) const;

  /// For a kernel: `tensor`, which may be undefined, as [rows, tokens, ...].
  Strided rows(const Tensor& tensor) const;
  Strided starts() const { return loose(starts_); }

  /// Copies to `out` the tokens of `source` that belong to no sequence, or else zeros. `out` is
  /// either contiguous or has one dimension for each token, and so has `source`.
  void fill_outside(const Tensor& out, const Tensor& source = {}) const;

 private:
  Tensor starts_;
  Shape leading_;
  int64_t count_ = 0;
  int64_t longest_ = 0;
};

/// Inside a kernel: some consecutive tokens of one sequence. All are i64.
struct TokenRange {
  Tile row;
  Tile start;
  Tile length;

  /// Those tokens of an array from `Sequences::rows`.
  Array of(const Array& rows) const;
  /// The same for one head out of `heads`. Neighbours share the array's heads if it has fewer.
  Array of(const Array& rows, const Tile& head, const Tile& heads) const;
  /// At most `count` of them, from the one at `first`.
  TokenRange part(const Tile& first, const ir::Operand& count) const;
};

/// A whole sequence. One whose starts are unsound raises, and has no tokens.
TokenRange sequence_at(const Array& starts, const Array& rows, const Tile& sequence);

/// One chunk of a sequence. Some blocks get none, and then `tokens.length` is 0.
struct TokenChunk {
  Tile sequence;
  Tile index;  ///< Among the chunks of its sequence.
  TokenRange tokens;
};

/// The chunk of `size` tokens for a `block` below `Sequences::chunks(size)`.
TokenChunk chunk_at(const Array& starts, const Array& rows, const Tile& block,
                    const ir::Operand& size);

/// How many chunks of `size` tokens the earlier sequences have.
Tile chunks_before(const Array& starts, const Array& rows, const Tile& sequence, int64_t size);

/// `pool[slot]` if `wanted`. Otherwise its second dimension is empty, so blocks touch nothing.
Array slot_if(const Array& pool, const Tile& slot, const Tile& wanted);

/// The state of a sequence: `pool[slots[sequence]]`, or `pool[sequence]` without slots. It has no
/// elements if the slot is negative, or too large, which raises.
Array state_of(const Array& pool, const Array& slots, const Tile& sequence);

/// Checks a pool of states, each of shape `trailing`, and the slots that sequences have in it.
void check_pool(const Checks& checks, const Tensor& pool, const Tensor& slots, int64_t sequences,
                IntList trailing);

}  // namespace rushlight::serving
