#include "rushlight/ops/scan/scan.h"

#include <deque>

#include "rushlight/ops/creation/copy.h"

// Kernels see arrays of shape [outer, length, inner], and scan along the middle.
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/own_steps.h"

namespace rushlight::ops {
namespace {

using ir::i64;

constexpr int64_t kLinesPerBlock = 128;
constexpr int64_t kLineBlock = 512;
constexpr int64_t kShortLine = 32;
/// A GPU cuts a line into chunks of this length, if there are too few lines to keep it busy.
constexpr int64_t kChunk = 4096;
/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 16384;

enum class Walk : uint8_t {
  Serial,  ///< One element at a time.
  Across,  ///< A block of lines, side by side.
  Along,   ///< One line, a block at a time.
  Totals,  ///< As Along, but it writes only the last state of each chunk.
};

struct Plan {
  Walk walk;
  DType element;
  DType compute;
};

/// The running state, and the formulas that advance it.
class State {
 public:
  State(const Scanner& scanner, Plan plan, List<Tile> initial) : scanner_(scanner), plan_(plan) {
    for (const Tile& value : initial) values_.emplace_back(value);
  }

  Tiles get() const {
    Tiles tiles;
    for (const Tile& value : values_) tiles.push_back(value);
    return tiles;
  }
  void set(List<Tile> next) {
    for (size_t i = 0; i < next.size(); ++i) values_[i] = next[i];
  }

  /// The state of the elements that `load` reads. Arrays that hold whole states need no index.
  Tiles start(List<Array> inputs, const Tile& index, FunctionRef<Tile(const Array&)> load) const {
    Tiles state;
    for (const Array& input : inputs) {
      const bool is_index = scanner_.indexed && state.size() + 1 == values_.size();
      state.push_back(is_index ? load(input) : load(input).to(plan_.element).to(plan_.compute));
    }
    if (state.size() < values_.size()) state.push_back(index.broadcast(state[0].shape()));
    return state;
  }

 private:
  const Scanner& scanner_;
  Plan plan_;
  std::deque<ir::Var> values_;
};

Array line_of(const Array& array, const Tile& line) {
  return array.select(2, line % array.size(2))[line / array.size(2)];
}

void scan_serially(List<Array> outputs, List<Array> inputs, const Tile& line,
                   const Scanner& scanner, Plan plan) {
  State state(scanner, plan, scanner.identity(plan.compute));
  std::vector<Array> from;
  std::vector<Array> to;
  for (const Array& input : inputs) from.push_back(line_of(input, line));
  for (const Array& output : outputs) to.push_back(line_of(output, line));
  for (const Tile at : ir::steps(inputs[0].size(1))) {
    state.set(scanner.combine(
        state.get(), state.start(from, at, [&](const Array& x) { return ir::load(x[at].base); })));
    for (size_t i = 0; i < to.size(); ++i) ir::store(to[i][at].base, state.get()[i]);
  }
}

void scan_across(List<Array> outputs, List<Array> inputs, const Tile& block, const Scanner& scanner,
                 Plan plan) {
  const Tile width = inputs[0].size(2);
  const Tile outer = block / ir::ceil_div(width, kLinesPerBlock);
  const Tile column = block % ir::ceil_div(width, kLinesPerBlock) * kLinesPerBlock;
  Tiles identity = scanner.identity(plan.compute);
  for (Tile& value : identity) value = value.broadcast({kLinesPerBlock});
  State state(scanner, plan, identity);
  for (const Tile at : ir::steps(inputs[0].size(1))) {
    const auto load = [&](const Array& x) { return x[outer][at].load({column}, {kLinesPerBlock}); };
    state.set(scanner.combine(state.get(), state.start(inputs, at, load)));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i][outer][at].store({column}, state.get()[i]);
  }
}

/// `carries` holds the state at the end of each chunk, or nothing if a line is one chunk.
void scan_along(List<Array> outputs, List<Array> inputs, List<Array> carries,
                const Tile& chunk_length, const Scanner& scanner, Plan plan) {
  const Tile length = inputs[0].size(1);
  const Tile line = ir::program_id(0) / ir::ceil_div(length, chunk_length);
  const Tile chunk = ir::program_id(0) % ir::ceil_div(length, chunk_length);
  Tiles before = scanner.identity(plan.compute);
  for (size_t i = 0; i < before.size(); ++i) {
    if (!carries.empty())
      before[i] = ir::load(line_of(carries[i], line)[chunk - 1].base, chunk > 0, before[i]);
    before[i] = before[i].broadcast({1});
  }
  State state(scanner, plan, before);
  const Tile begin = chunk * chunk_length;
  for (const Tile at : ir::steps(begin, ir::minimum(begin + chunk_length, length), kLineBlock)) {
    const auto load = [&](const Array& x) { return line_of(x, line).load({at}, {kLineBlock}); };
    Tiles scanned = scanner.combine(
        state.get(),
        ir::scan(state.start(inputs, at + ir::arange(kLineBlock), load), 0, scanner.combine));
    for (size_t i = 0; i < outputs.size() && plan.walk == Walk::Along; ++i)
      line_of(outputs[i], line).store({at}, scanned[i]);
    for (Tile& value : scanned)
      value = ir::gather(value, ir::full({1}, kLineBlock - 1, ir::i32), 0);
    state.set(scanned);
  }
  for (size_t i = 0; i < outputs.size() && plan.walk == Walk::Totals; ++i)
    line_of(outputs[i], line).store({chunk}, state.get()[i]);
}

/// A program takes `share` of `count` lines or blocks, or else a chunk of `share` elements.
void scan_lines(List<Array> outputs, List<Array> inputs, List<Array> carries, Tile count,
                Tile share, const Scanner* scanner, Plan plan) {
  name_kernel(scanner->name);
  if (plan.walk == Walk::Along || plan.walk == Walk::Totals) {
    scan_along(outputs, inputs, carries, share, *scanner, plan);
    return;
  }
  for (const Tile at : own_steps(share, count)) {
    (plan.walk == Walk::Serial ? scan_serially : scan_across)(outputs, inputs, at, *scanner, plan);
  }
}

const Kernel kScan{"scan", scan_lines};

using Arrays = SmallVector<Strided, 2>;

Arrays arrays_of(TensorList tensors, IntList sizes, IntList strides, bool specialised = false) {
  Arrays arrays;
  for (const Tensor& tensor : tensors) {
    arrays.push_back({tensor, sizes, strides});
    arrays.back().specialised = specialised;
  }
  return arrays;
}

/// Scans contiguous tensors as if they had the shape `sizes`.
class Scan {
 public:
  Scan(const Scanner& scanner, DType element, DType compute, Device device)
      : scanner_(scanner), element_(element), compute_(compute), device_(device) {}

  void run(TensorList outputs, TensorList inputs, Shape sizes) const {
    if (!chip(device_).simt) {
      run_on_cpu(outputs, inputs, sizes);
      return;
    }
    Shape strides = contiguous_strides(sizes);
    const int64_t lines = sizes[0] * sizes[2];
    const bool few_lines = lines < 8 * sizes[1] || lines < kLinesPerBlock;
    if (is_ordered() ? sizes[1] > kShortLine
                     : few_lines || (sizes[2] == 1 && sizes[1] > kShortLine)) {
      run_along(outputs, inputs, sizes);
      return;
    }
    if (sizes[2] < 32 && sizes[2] < sizes[0]) {
      std::swap(sizes[0], sizes[2]);
      std::swap(strides[0], strides[2]);
    }
    const int64_t blocks = sizes[0] * ceil_div(sizes[2], kLinesPerBlock);
    kScan.launch({blocks}, arrays_of(outputs, sizes, strides), arrays_of(inputs, sizes, strides),
                 {}, blocks, 1, &scanner_, plan(Walk::Across));
  }

 private:
  Plan plan(Walk walk) const { return {walk, element_, compute_}; }
  /// Whether a GPU must choose its walk by the length alone. A CPU always goes in order.
  bool is_ordered() const { return must_be_deterministic && is_inexact(compute_); }

  void run_on_cpu(TensorList outputs, TensorList inputs, IntList sizes) const {
    const Shape strides = contiguous_strides(sizes);
    const bool across = sizes[2] >= 8;
    const int64_t count = sizes[0] * (across ? ceil_div(sizes[2], kLinesPerBlock) : sizes[2]);
    const int64_t share = ceil_div(count, std::max<int64_t>(product(sizes) / kGrain, 1));
    kScan.launch({ceil_div(count, share)}, arrays_of(outputs, sizes, strides, across),
                 arrays_of(inputs, sizes, strides, across), {}, count, share, &scanner_,
                 plan(across ? Walk::Across : Walk::Serial));
  }

  void run_along(TensorList outputs, TensorList inputs, IntList sizes) const {
    const Shape strides = contiguous_strides(sizes);
    const Arrays from = arrays_of(inputs, sizes, strides);
    const Arrays to = arrays_of(outputs, sizes, strides);
    const int64_t lines = sizes[0] * sizes[2];
    if (sizes[1] <= 2 * kChunk || (lines >= 2 * parallelism(device_) && !is_ordered())) {
      kScan.launch({lines}, to, from, {}, lines, sizes[1], &scanner_, plan(Walk::Along));
      return;
    }
    const Shape chunks{sizes[0], ceil_div(sizes[1], kChunk), sizes[2]};
    const Tensors totals = states(chunks, inputs, outputs);
    const Tensors carries = states(chunks, inputs, outputs);
    const Grid grid{product(chunks)};
    kScan.launch(grid, arrays_of(totals, chunks, totals[0].strides()), from, {}, lines, kChunk,
                 &scanner_, plan(Walk::Totals));
    Scan(scanner_, compute_, compute_, device_).run_along(carries, totals, chunks);
    kScan.launch(grid, to, from, arrays_of(carries, chunks, carries[0].strides()), lines, kChunk,
                 &scanner_, plan(Walk::Along));
  }

  Tensors states(IntList sizes, TensorList inputs, TensorList outputs) const {
    Tensors tensors;
    const size_t count = std::max(inputs.size(), outputs.size());
    while (tensors.size() < count) {
      const bool is_index = scanner_.indexed && tensors.size() + 1 == count;
      tensors.push_back(Tensor::empty(sizes, is_index ? i64 : compute_, device_));
    }
    return tensors;
  }

  const Scanner& scanner_;
  DType element_;
  DType compute_;
  Device device_;
};

}  // namespace

Tensors scan(const Scanner& scanner, TensorList inputs, int64_t dim, DType result, DType compute) {
  const IntList sizes = inputs[0].sizes();
  const Device device = inputs[0].device();
  dim = wrap_dim(dim, inputs[0].dim());
  Tensors outputs{Tensor::empty(sizes, result, device)};
  if (scanner.indexed) outputs.push_back(Tensor::empty(sizes, i64, device));
  if (inputs[0].numel() == 0 || device.is_meta()) return outputs;
  Tensors sources;
  for (const Tensor& input : inputs) sources.push_back(contiguous(input));
  const Shape folded = sizes.empty() ? Shape{1, 1, 1}
                                     : Shape{product(sizes.first(dim)), sizes[dim],
                                             product(sizes.drop_front(dim + 1))};
  Scan(scanner, result, compute, device).run(outputs, sources, folded);
  return outputs;
}

}  // namespace rushlight::ops
