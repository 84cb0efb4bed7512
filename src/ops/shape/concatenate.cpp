#include "rushlight/ops/shape/concatenate.h"

#include <algorithm>

#include "rushlight/ops/iteration.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/tensor/handles.h"

// A part is copied as rows of words, so that one kernel serves every shape and most dtypes.

namespace rushlight::ops {
namespace {

using ir::i64;

constexpr int64_t kRank = 4;
constexpr int64_t kWordBytes = 4;
/// A launch takes this many parts, or just two.
constexpr size_t kMostParts = 4;
constexpr int64_t kBlockRows = 16;
constexpr int64_t kBlockColumns = 1024;
constexpr int64_t kVectorsPerProgram = 256;
/// How many words make it worth waking another CPU thread.
constexpr int64_t kGrain = 16384;
/// A part with more elements than this, and no contiguous rows, is left to `copy`.
constexpr int64_t kLargestScatteredPart = 1024;

/// Each program takes an equal share of the blocks.
void copy_blocks(Array to, Array from) {
  to.strides.back() = from.strides.back() = ir::full({}, 1, i64);
  from.sizes = to.sizes;
  const Tile across = ir::ceil_div(to.size(3), kBlockColumns);
  const Tile down = ir::ceil_div(to.size(2), kBlockRows);
  const Tile count = to.size(0) * to.size(1) * down * across;
  const Tile share = ir::ceil_div(count, ir::num_programs(0));
  for (const Tile block : own_steps(share, count)) {
    const Tile band = block / across;
    const Tile matrix = band / down;
    const Tile outer = matrix / to.size(1);
    const Tile inner = matrix % to.size(1);
    const Tile row = band % down * kBlockRows;
    const Tile column = block % across * kBlockColumns;
    to[outer][inner].store({row, column},
                           from[outer][inner].load({row, column}, {kBlockRows, kBlockColumns}));
  }
}

/// Each thread moves `width` words at once. Every row starts and ends on a multiple of that.
void copy_vectors(const Array& to, const Array& from, int64_t width) {
  const Tile first = ir::program_id(0).to(i64) * kVectorsPerProgram;
  const Tile per_row = to.size(3) / width;
  const Tile count = to.size(0) * to.size(1) * to.size(2) * per_row;
  ir::when(first < count, [&] {
    const Tile place = first + ir::arange(kVectorsPerProgram);
    const Tile row = place / per_row;
    const Tile matrix = row / to.size(2);
    const Tile outer = matrix / to.size(1);
    const Tile at[] = {outer, matrix - outer * to.size(1), row - matrix * to.size(2)};
    const auto pointers = [&](const Array& array) {
      Tile offset = (place - row * per_row) * width;
      for (int64_t dim = 0; dim < kRank - 1; ++dim) {
        offset = offset + at[dim] * ir::multiple_of(array.stride(dim), width);
      }
      return ir::multiple_of(array.base, width * size_of(array.dtype())) + offset.unsqueeze(1) +
             ir::arange(width);
    };
    const Tile live = (place < count).unsqueeze(1);
    ir::store(pointers(to), ir::load(pointers(from), live), live);
  });
}

/// `arrays` holds a destination and a source for each part. `width` is 0 on a CPU.
void copy_parts(List<Array> arrays, int64_t width) {
  for (size_t i = 0; i < arrays.size(); i += 2) {
    if (width == 0) {
      copy_blocks(arrays[i], arrays[i + 1]);
    } else {
      copy_vectors(arrays[i], arrays[i + 1], width);
    }
  }
}

const Kernel kCopyParts{"cat", copy_parts};

/// Collects parts, and copies a few of them in each launch.
class Batch {
 public:
  explicit Batch(const Tensor& out)
      : out_(out), word_bytes_(std::min(size_of(out.dtype()), kWordBytes)) {}

  /// Refuses a part that the kernel cannot copy, or not quickly.
  bool add(const Tensor& part, int64_t offset) {
    if (part.dtype() != out_.dtype()) return false;
    Iteration space(part.sizes());
    space.strides.push_back(out_.strides());
    space.strides.push_back(part.strides());
    if (!out_.is_contiguous()) space.sort_by(0);
    space.collapse();
    if (space.rank() == 0 || space.strides[0].back() != 1 || space.strides[1].back() != 1) {
      if (part.numel() > kLargestScatteredPart) return false;
      space.sizes.push_back(1);
      for (Shape& strides : space.strides) strides.push_back(1);
    }
    if (space.rank() > kRank) return false;
    space.pad_to(kRank);
    add_words({out_, space.sizes, space.strides[0], offset});
    add_words({part, space.sizes, space.strides[1]});
    if (arrays_.size() == 2 * kMostParts) flush();
    return true;
  }

  void flush() {
    if (arrays_.empty()) return;
    int64_t total = 0;
    int64_t largest = 0;
    for (size_t i = 0; i < arrays_.size(); i += 2) {
      total += product(arrays_[i].sizes);
      largest = std::max(largest, product(arrays_[i].sizes));
    }
    while (arrays_.size() != 4 && arrays_.size() != 2 * kMostParts) {
      arrays_.push_back(arrays_[0]);
      arrays_.back().sizes[0] = 0;
    }
    if (!out_.device().is_cpu() && chip(out_.device()).simt) {
      const int64_t width = holds_whole_vectors() ? kVectorBytes / word_bytes_ : 1;
      kCopyParts.launch({ceil_div(largest / width, kVectorsPerProgram)}, arrays_, width);
    } else {
      const int64_t worth = total / kGrain;
      kCopyParts.launch({worth < 2 ? 1 : std::min(worth, parallelism(out_.device()))}, arrays_, 0);
    }
    arrays_.clear();
  }

 private:
  void add_words(Strided array) {
    const int64_t words = size_of(array.dtype) / word_bytes_;
    array.dtype = unsigned_type(word_bytes_);
    array.sizes.back() *= words;
    for (int64_t& stride : array.strides) stride *= words;
    arrays_.push_back(std::move(array).unspecialised());
  }

  bool holds_whole_vectors() const {
    int64_t bits = 0;
    for (const Strided& array : arrays_) {
      bits |= reinterpret_cast<intptr_t>(array.data) | array.sizes.back() * word_bytes_;
      for (const int64_t stride : array.strides.list().drop_back()) bits |= stride * word_bytes_;
    }
    return bits % kVectorBytes == 0;
  }

  const Tensor& out_;
  int64_t word_bytes_;
  SmallVector<Strided, 2 * kMostParts> arrays_;
};

}  // namespace

void concatenate_into(const Tensor& out, TensorList parts, int64_t dim) {
  if (out.numel() == 0 || out.device().is_meta()) return;
  Batch batch(out);
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    if (!batch.add(part, offset)) {
      handles::copy_(out.view_as_strided(part.sizes(), out.strides(), offset), part);
    }
    offset += part.sizes()[dim] * out.strides()[dim];
  }
  batch.flush();
}

}  // namespace rushlight::ops
