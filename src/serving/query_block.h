#pragma once

// What the kernels over a batch of sequences share: a program takes a few queries of one sequence,
// and finds their keys a block at a time.

#include "rushlight/serving/attention.h"

namespace rushlight::serving {

/// A program takes `tokens` queries of one sequence for `heads` heads that share their keys.
struct QueryTiling {
  int16_t tokens;
  int16_t heads;
  int16_t rows;  ///< At least their product.
  int16_t keys;
  int16_t depth;
  int16_t rest_depth;
  int16_t value_depth;
  int8_t warps = 4;
  int8_t stages = 2;
  bool simt;
  bool capped;
  /// Whether the tensors end where their blocks do, along the depth.
  bool whole_depths;
  bool selects_by_sequence;
};

/// The places of the kernel's arrays and numbers in their lists.
enum Input : uint8_t {
  kQuery,
  kQueryRest,
  kKeys,
  kKeysRest,
  kValues,
  kTable,
  kLengths,
  kKeyStarts,
  kQueryStarts,
  kSinks,
  kSelected,
  kOut,
  kTotals,
};
enum Number : uint8_t { kScale, kCap, kAhead, kWindow, kSelectedSize, kBatch };

/// Checks a problem, and prepares a launch of `programs` along x.
struct QueryBlocks {
  /// With `all_heads`, a program has every head that shares its keys.
  explicit QueryBlocks(BatchAttention given, bool all_heads = false);

  /// In the order of `Input`.
  std::vector<Strided> arrays(const Tensor& out, const Tensor& totals = {}) const;
  /// In the order of `Number`.
  std::vector<Argument> numbers() const;

  BatchAttention problem;
  QueryTiling tiling{};
  int64_t batch = 0;
  int64_t programs = 0;
};

/// Inside a kernel: the queries of this program.
class QueryBlock {
 public:
  /// A block of keys: their positions, whether any query here may see each, and where they lie.
  struct Keys {
    Tile positions;
    Tile visible;
    Tile wanted;  ///< Visible, and in a page that exists.
    Tile pages;
    Tile slots;
  };

  /// Runs `body` unless this program has no queries.
  static void run(List<Array> arrays, List<Tile> numbers, QueryTiling tiling,
                  FunctionRef<void(const QueryBlock&)> body);

  bool has(Input input) const { return arrays[input].base.defined(); }
  DType real() const { return numbers[kScale].dtype(); }

  /// This program's part of the keys, among those along y. It starts on a multiple of `unit`.
  /// Raises for pages that do not exist, so that the loop over the keys need not.
  std::pair<Tile, Tile> share(const ir::Operand& unit) const;
  Keys keys_at(const Tile& first, const Tile& stop) const {
    return keys_at(first, stop, tiling.keys, false);
  }
  Tile load(Input input, const Keys& keys, int64_t depth) const;
  /// [rows, keys], not yet scaled.
  Tile products(const Keys& keys) const;
  /// Which of those a query sees.
  Tile seen(const Keys& keys) const;

  List<Array> arrays;
  List<Tile> numbers;
  QueryTiling tiling;
  Tile key_head;
  Tile first_token;
  Tile end;  ///< Of the sequence's tokens.
  /// For each row.
  Tile tokens;
  Tile heads;
  Tile live;

 private:
  QueryBlock(List<Array> arrays, List<Tile> numbers, QueryTiling tiling)
      : arrays(arrays), numbers(numbers), tiling(tiling) {}

  std::pair<Tile, Tile> span(const Array& starts, const Tile& count) const;
  void find_queries(const Tile& block);
  void find_keys();
  Array selected() const;
  Tile selected_count() const;
  Keys keys_at(const Tile& first, const Tile& stop, int64_t count, bool checking) const;
  Tile load_rows(const Array& array, const Tile& starts, const Tile& wanted, int64_t depth) const;
  Tile load_queries(Input input, int64_t depth) const;

  Tiles queries_;
  Tile sequence_;
  Tile first_key_;
  Tile length_;
  Tile low_;  ///< The positions that some query here sees.
  Tile high_;
};

}  // namespace rushlight::serving
