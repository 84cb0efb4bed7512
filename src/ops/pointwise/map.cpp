#include "rushlight/ops/pointwise/map.h"

#include <algorithm>

#include "rushlight/ir/builder.h"
#include "rushlight/ops/iteration.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/tensor/handles.h"

namespace rushlight::ops {
namespace {

using namespace ir;

/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 16384;
/// Everything that is not flat shares one rank, unless it needs more.
constexpr int64_t kUsualRank = 4;

/// The block over the last two dimensions; `rows` is 0 for flat arrays.
struct Block {
  int32_t rows;
  int32_t columns;
};

constexpr Block kFlatBlock{0, 1024};

/// Works on one block. `arrays` starts with the output.
void map_block(std::vector<Array> arrays, List<Tile> numbers, const Mapping& mapping,
               uint64_t kinds, DType common, Block block, Tile index) {
  const Tiles sizes = arrays[0].sizes;
  SmallVector<Operand, 2> offsets;
  Shape shape{block.columns};
  if (block.rows == 0) {
    offsets.push_back(index.to(i64) * block.columns);
  } else {
    // Peels one coordinate off `index`, innermost first.
    const auto take = [&](const Tile& count) {
      const Tile divisor = count.to(index.dtype());
      const Tile rest = index / divisor;
      return (std::exchange(index, rest) - rest * divisor).to(i64);
    };
    const Tile column = take(ceil_div(sizes.back(), block.columns)) * block.columns;
    offsets.push_back(take(ceil_div(arrays[0].size(-2), block.rows)) * block.rows);
    offsets.push_back(column);
    shape.insert_at(0, block.rows);
    for (int64_t dim = arrays[0].rank() - 3; dim >= 0; --dim) {
      const Tile at = dim == 0 ? index.to(i64) : take(sizes[dim]);
      for (Array& array : arrays) array = array.select(dim, at);
    }
  }

  Tiles inputs;
  size_t next_array = 1;
  size_t next_number = 0;
  for (; kinds != 0; kinds >>= 2) {
    if ((kinds & 3) == MapOperands::kTensor) {
      Array& array = arrays[next_array++];
      array.sizes = arrays[0].sizes;  // One set of bounds lets loads and the store share a loop.
      inputs.push_back(array.load(offsets, shape, 1));
    } else {
      inputs.push_back((kinds & 3) == MapOperands::kNumber ? numbers[next_number++] : Tile());
    }
  }
  arrays[0].store(offsets, mapping.map(inputs, common, arrays[0].dtype()).broadcast(shape));
}

/// Roughly how many machine instructions `code` takes for each element.
int64_t length_of(const Region& code) {
  int64_t length = 0;
  for (const Instruction& instruction : code.body) {
    length += instruction.opcode == Opcode::Math ? 30 : instruction.opcode == Opcode::Div ? 8 : 1;
  }
  return length;
}

/// A GPU's code repeats the formula for each element of a thread, which makes a long one very slow
/// to compile. Its program loops over pieces that give each thread one element instead.
void map_on_gpu(const Array& out, Block block, FunctionRef<void(Block, const Tile&)> map_one) {
  constexpr int64_t kLongestRepeated = 600;
  constexpr int32_t kThreads = 128;
  Builder& builder = Builder::current();
  builder.open_region({});
  map_one(block, program_id(0).to(u32));
  const Region whole = builder.close_region({});
  if (length_of(whole) <= kLongestRepeated) {
    for (const Instruction& instruction : whole.body) builder.append(instruction, {});
    return;
  }
  const int32_t columns = std::min(block.columns, kThreads);
  const Block piece{block.rows == 0 ? 0 : kThreads / columns, columns};
  Tile pieces = ceil_div(out.size(-1), piece.columns).to(i64);
  if (piece.rows > 0) {
    pieces = pieces * ceil_div(out.size(-2), piece.rows);
    for (int64_t dim = 0; dim < out.rank() - 2; ++dim) pieces = pieces * out.size(dim);
  }
  const int32_t share = std::max(block.rows, 1) * block.columns / kThreads;
  const Tile first = program_id(0).to(i64) * share;
  for (const Tile index : steps(first, minimum(first + share, pieces), 1)) map_one(piece, index);
}

void map_blocks(List<Array> arrays, List<Tile> numbers, Tile blocks, Tile per_program,
                const Mapping* mapping, uint64_t kinds, DType common, Block block, bool simt) {
  const std::vector<Array> own(arrays.begin(), arrays.end());
  if (simt) {
    map_on_gpu(own[0], block, [&](Block part, const Tile& index) {
      map_block(own, numbers, *mapping, kinds, common, part, index);
    });
    return;
  }
  for (const Tile index : own_steps(per_program, blocks)) {
    map_block(own, numbers, *mapping, kinds, common, block, index);
  }
}

const Kernel kMap{"map", map_blocks};

/// Moves the dimension along which some input is contiguous next to the output's, if they differ.
bool prepare_transpose(Iteration& space) {
  const int64_t last = space.rank() - 1;
  for (const Shape& strides : space.strides) {
    if (strides[last] <= 1) continue;
    for (int64_t dim = 0; dim < last; ++dim) {
      if (strides[dim] != 1) continue;
      space.swap_dims(dim, last - 1);
      return true;
    }
  }
  return false;
}

Block choose_block(Iteration& space, bool simt) {
  if (space.rank() <= 1) {
    space.pad_to(1);
    return kFlatBlock;
  }
  const bool transposing = prepare_transpose(space);
  space.pad_to(kUsualRank);
  if (transposing) return simt ? Block{64, 32} : Block{64, 64};
  const int64_t columns = space.sizes.back();
  // Cutting rows into short pieces would defeat a CPU's prefetcher.
  if (!simt && columns <= 16 && space.sizes[space.rank() - 2] >= 256) return {256, 16};
  if (!simt) return columns <= 1024 ? Block{16, 1024} : Block{2, 8192};
  if (columns <= 8) return {64, 8};
  return columns < 512 ? Block{16, 64} : Block{2, 512};
}

/// A GPU fills its memory bus only if a program moves some kilobytes.
Block enlarged_for_gpu(Block block, List<Strided> arrays) {
  constexpr int64_t kEnoughToFillTheChip = 1 << 22;
  constexpr int64_t kProgramBytes = 4096;
  const Shape& sizes = arrays[0].sizes;
  if (product(sizes) < kEnoughToFillTheChip) return block;
  int64_t widest = 1;
  for (const Strided& array : arrays) widest = std::max(widest, size_of(array.dtype));
  const auto may_double = [](int64_t size, int64_t side) {
    return size >= 8 * side || size % (2 * side) == 0;
  };
  while (widest * std::max(block.rows, 1) * block.columns < kProgramBytes) {
    if (block.rows > 0 && may_double(sizes[sizes.size() - 2], block.rows)) {
      block.rows *= 2;
    } else if (may_double(sizes.back(), block.columns)) {
      block.columns *= 2;
    } else {
      break;
    }
  }
  return block;
}

void launch(SmallVector<Strided, 4>& arrays, const Mapping& mapping, DType common,
            const MapOperands& operands, Block block, bool simt) {
  const Shape& sizes = arrays[0].sizes;
  if (simt) block = enlarged_for_gpu(block, arrays);
  int64_t blocks = ceil_div(sizes.back(), block.columns);
  if (block.rows > 0) {
    blocks *= ceil_div(sizes[sizes.size() - 2], block.rows) * product(sizes.list().drop_back(2));
  }
  const int64_t count = product(sizes);
  if (!arrays[0].storage->device().is_cpu()) generalise_if_small(arrays, count);
  int64_t per_program = 1;
  if (!simt) per_program = count < 2 * kGrain ? blocks : ceil_div(blocks, count / kGrain);
  kMap.launch({blocks == per_program ? 1 : ceil_div(blocks, per_program)}, arrays, operands.numbers,
              blocks, per_program, &mapping, operands.kinds, common, block, simt);
}

}  // namespace

void map_into(const Tensor& out, const Mapping& mapping, DType common,
              const MapOperands& operands) {
  if (out.numel() == 0 || out.device().is_meta()) return;
  const bool simt = !out.device().is_cpu() && chip(out.device()).simt;
  const bool is_fresh = out.storage()->is_unique() && out.storage()->is_resizable();
  bool flat = out.is_contiguous();
  for (size_t i = 0; i < operands.tensors.size(); ++i) {
    const Tensor& input = *operands.tensors[i];
    flat = flat && input.is_contiguous() && input.numel() == out.numel();
    if (!is_fresh && may_overlap(input, out) && !same_elements(input, out)) [[unlikely]] {
      const Tensor copy = handles::clone(input);
      MapOperands separate = operands;
      separate.tensors[i] = &copy;
      map_into(out, mapping, common, separate);
      return;
    }
  }

  SmallVector<Strided, 4> arrays;
  if (flat) {
    arrays.push_back({out, {out.numel()}, {1}});
    for (const Tensor* input : operands.tensors) arrays.push_back({*input, {out.numel()}, {1}});
    launch(arrays, mapping, common, operands, kFlatBlock, simt);
    return;
  }
  Iteration space(out.sizes());
  space.add(out);
  for (const Tensor* input : operands.tensors) space.add(*input);
  space.sort_by(0);
  space.collapse();
  const Block block = choose_block(space, simt);
  arrays.push_back({out, space.sizes, space.strides[0]});
  for (const Tensor* input : operands.tensors) {
    arrays.push_back({*input, space.sizes, space.strides[arrays.size()]});
  }
  launch(arrays, mapping, common, operands, block, simt);
}

}  // namespace rushlight::ops
