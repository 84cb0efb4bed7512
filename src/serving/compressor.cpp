// Pools each `ratio` tokens of a sequence into one key, by a softmax over gates for each channel.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/serving/arguments.h"

namespace rushlight::serving {
namespace {

using ir::f32;

enum Part : uint8_t { kProjected, kBias, kState, kTable, kStarts, kUsed, kPositions };

struct Form {
  int32_t depth;  ///< A head, rounded up.
  int8_t spans;   ///< 2 if a key also pools the tokens of the key before it.
  bool ring;
  bool interleaved;
  bool padded;
};

constexpr int64_t kBlock = 64;
/// Sums of positions below this cannot overflow.
constexpr int64_t kFarPosition = int64_t{1} << 61;

/// out = x [values; gates]^T in float32, which the state keeps. `out` is [tokens, 2, width].
void project(const Array& x, const Array& values, const Array& gates, const Array& out) {
  const Tile row = ir::program_id(0).to(i64) * kBlock;
  const Tile column = ir::program_id(1).to(i64) * kBlock;
  const Shape block{kBlock, kBlock};
  Var first = ir::zeros(block, f32);
  Var second = ir::zeros(block, f32);
  for (const Tile k : ir::steps(x.size(1), kBlock)) {
    const Tile rows = x.load({row, k}, block);
    first = ir::dot(rows, values.load({column, k}, block).transposed(), first);
    second = ir::dot(rows, gates.load({column, k}, block).transposed(), second);
  }
  out.select(1, 0).store({row, column}, first);
  out.select(1, 1).store({row, column}, second);
}

/// The new tokens of one sequence. Those whose numbers are unsound count as none.
struct Sequence {
  Sequence(List<Array> parts, const Tile& number) : parts(parts), number(number) {
    first_token = index_at(parts[kStarts], number);
    const Tile position = index_at(parts[kPositions], number);
    const Tile stop = index_at(parts[kStarts], number + 1);
    const Tile room = stop - first_token;
    const Tile used = is_given(parts[kUsed]) ? index_at(parts[kUsed], number) : room;
    const Tile sound = (first_token >= 0) & (first_token <= stop) &
                       (stop <= parts[kProjected].size(0)) & (used >= 0) & (used <= room) &
                       (position >= 0) & (position < kFarPosition);
    ir::check(sound, IndexError,
              "compress_keys: a sequence has {} tokens from token {} and position {}",
              {used, first_token, position});
    start = ir::where(sound, position, 0);
    end = start + ir::where(sound, used, 0);
  }

  Tile ratio() const { return parts[kBias].size(0); }
  Tile key_count() const { return end / ratio() - start / ratio(); }

  /// The values and the gates of a new position.
  Array fresh(const Tile& position) const {
    return parts[kProjected][first_token + position - start];
  }

  /// Its row of the state, or -1 if it has none.
  Tile slot(const Tile& position, const Tile& wanted, bool writing, Form form) const {
    const Array& state = parts[kState];
    const Tile column =
        form.ring ? position - start + form.spans * ratio() : position / state.size(1);
    const Tile listed =
        wanted & checked_index(column, parts[kTable].size(1), wanted,
                               "compress_keys: the table has no column {}, but only {}");
    const Tile entry = ir::load(parts[kTable].pointers({number, column}), listed).to(i64);
    const Tile row = form.ring ? entry : entry * state.size(1) + position % state.size(1);
    const Tile exists =
        listed & checked_index(entry, form.ring ? state.size(0) * state.size(1) : state.size(0),
                               listed,
                               "compress_keys: the table lists {}, but the state has room for {}");
    return ir::where(writing && !form.ring ? exists & (entry != 0) : exists, row, -1);
  }

  Array saved(const Tile& slot) const {
    const Array& state = parts[kState];
    return state[slot / state.size(1)][slot % state.size(1)];
  }

  List<Array> parts;
  Tile number;
  Tile first_token;
  Tile start;
  Tile end;
};

/// The softmax-weighted mean of the tokens of key `key`.
Tile pool(const Sequence& sequence, const Tile& key, const Tile& depth, Form form) {
  Var peak = ir::lowest({form.depth}, f32);
  Var total = ir::zeros({form.depth}, f32);
  Var sums = ir::zeros({form.depth}, f32);
  const Tile first = (key + 1 - form.spans) * sequence.ratio();
  for (const Tile position : ir::steps(ir::maximum(first, 0), (key + 1) * sequence.ratio(), 1)) {
    const Tile column = (position - first) / sequence.ratio() * depth;
    const auto read = [&](const Array& row) {
      return row.limited(0, column + depth).load({column}, {form.depth}).to(f32);
    };
    Var value = ir::zeros({form.depth}, f32);
    Var gate = ir::zeros({form.depth}, f32);
    const Tile slot = sequence.slot(position, position < sequence.start, false, form);
    ir::when(position >= sequence.start, [&] {
      value = read(sequence.fresh(position)[0]);
      gate = read(sequence.fresh(position)[1]) +
             read(sequence.parts[kBias][position % sequence.ratio()]);
    });
    ir::when(slot >= 0, [&] {
      value = read(sequence.saved(slot)[0]);
      gate = read(sequence.saved(slot)[1]);
    });
    const Tile new_peak = ir::max_num(peak, gate);
    const Tile shift = ops::softmax_shift(new_peak);
    const Tile fade = ir::exp(peak - shift);
    const Tile weight = ir::exp(gate - shift);
    sums = sums * fade + weight * value;
    total = total * fade + weight;
    peak = new_peak;
  }
  return sums / total;
}

/// Program r makes the r-th key of the whole batch. `out` is [sequences or 1, keys, depth].
void pool_keys(List<Array> parts, const Array& gain, const Array& cos, const Array& sin,
               const Array& out, const Tile& epsilon, Form form) {
  const Tile row = ir::program_id(0).to(i64);
  Var before = ir::zeros({}, i64);
  Var number = ir::zeros({}, i64);
  Var within = ir::full({}, -1, i64);
  for (const Tile each : ir::steps(parts[kPositions].size(0))) {
    const Tile count = Sequence(parts, each).key_count();
    const Tile here = (row >= before) & (row < before + count);
    number = ir::where(here, each, number);
    within = ir::where(here, row - before, within);
    before += count;
  }
  const Tile place = form.padded ? Tile(within) : row;
  const Tile has_angles = checked_index(row, cos.size(0), within >= 0,
                                        "compress_keys: key {} is past the {} rows of cos and sin");
  const Tile has_room = checked_index(place, out.size(1), within >= 0,
                                      "compress_keys: key {} is past the {} of 'padded_length'");
  ir::when((within >= 0) & has_angles & has_room, [&] {
    const Sequence sequence(parts, number);
    const Tile depth = out.size(2);
    Tile x = pool(sequence, sequence.start / sequence.ratio() + within, depth, form);
    x = x * ir::rsqrt(ir::sum(x * x) / depth.to(f32) + epsilon) *
        gain.load({0}, {form.depth}).to(f32);

    // The last channels turn in pairs.
    const Tile plain = depth - cos.size(1);
    const Tile turning = ir::arange(form.depth) - plain.to(i32);
    const Tile half = (cos.size(1) / 2).to(i32);
    const Tile leads = form.interleaved ? (turning & 1) == 0 : turning < half;
    const Tile apart = form.interleaved ? ir::full({}, 1, i32) : half;
    const Tile partner = ir::gather(x, ir::arange(form.depth) + ir::where(leads, apart, -apart), 0);
    const auto angle = [&](const Array& table) {
      return table[row].load({-plain}, {form.depth}).to(f32);
    };
    const Tile turned = x * angle(cos) + ir::where(leads, -partner, partner) * angle(sin);
    out[form.padded ? Tile(number) : ir::zeros({}, i64)][place].store(
        {0}, ir::where(turning >= 0, turned, x));
  });
}

constexpr int64_t kSavedColumns = 512;

/// The programs along y share out the new tokens of a sequence.
void save_state(List<Array> parts, Form form) {
  const Sequence sequence(parts, ir::program_id(0));
  // A ring keeps only what a later key will pool.
  const Tile needed = (sequence.end / sequence.ratio() + 1 - form.spans) * sequence.ratio();
  const Tile first = form.ring ? ir::maximum(sequence.start, needed) : sequence.start;
  for (const Tile position :
       ir::steps(first + ir::program_id(1), sequence.end, ir::num_programs(1))) {
    const Tile slot = sequence.slot(position, ir::full({}, true, ir::i1), true, form);
    ir::when(slot >= 0, [&] {
      for (const Tile column : ir::steps(parts[kBias].size(1), kSavedColumns)) {
        const auto read = [&](const Array& row) {
          return row.load({column}, {kSavedColumns}).to(f32);
        };
        sequence.saved(slot)[0].store({column}, read(sequence.fresh(position)[0]));
        sequence.saved(slot)[1].store(
            {column},
            read(sequence.fresh(position)[1]) + read(parts[kBias][position % sequence.ratio()]));
      }
    });
  }
}

const Kernel kProject{"compress_project", project};
const Kernel kPool{"compress_pool", pool_keys};
const Kernel kSave{"compress_save", save_state};

Tensor run(const Tensor& x, const Tensor& value_weight, const Tensor& gate_weight,
           const Tensor& gate_bias, const Tensor& state, const Tensor& table, const Tensor& starts,
           const Tensor& positions, const Tensor& gain, const Tensor& cos, const Tensor& sin,
           const Tensor& used, double eps, bool interleaved, bool ring,
           ops::OptionalInt padded_length) {
  constexpr int64_t kDeepest = 4096;
  const Checks checks("compress_keys", {x, value_weight, gate_weight, gate_bias, state, table,
                                        starts, positions, gain, cos, sin, used});
  checks.floats("x", x, {kAnySize, kAnySize});
  checks.floats("gain", gain, {kAnySize});
  checks.shape("value_weight", value_weight, {kAnySize, x.size(1)});
  const int64_t depth = gain.size(0);
  const int64_t width = value_weight.size(0);
  checks.require(x.dtype() != ir::f64, "float64 is not supported");
  checks.require(depth > 0 && depth <= kDeepest && (width == depth || width == 2 * depth),
                 "the weights need 1 or 2 rows for each of up to {} channels, but have {} for {}",
                 kDeepest, width, depth);
  checks.shape("gate_weight", gate_weight, value_weight.sizes());
  checks.dtype("value_weight", value_weight, x.dtype());
  checks.dtype("gate_weight", gate_weight, x.dtype());
  checks.floats("gate_bias", gate_bias, {kAnySize, width});
  checks.floats("state", state, {kAnySize, kAnySize, 2 * width});
  checks.require(gate_bias.size(0) > 0 && state.size(1) > 0,
                 "neither the ratio nor a page of the state can be empty");
  checks.indices("positions", positions, {kAnySize});
  const int64_t batch = positions.size(0);
  checks.indices("table", table, {batch, kAnySize});
  checks.indices("starts", starts, {batch + 1});
  checks.indices("used", used, {batch});
  checks.floats("cos", cos, {kAnySize, kAnySize});
  checks.floats("sin", sin, cos.sizes());
  checks.require(cos.size(1) <= depth && cos.size(1) % 2 == 0, "cannot rotate {} of {} channels",
                 cos.size(1), depth);
  checks.require(padded_length.value_or(0) >= 0, "'padded_length' cannot be negative");
  state.begin_write("compress_keys");

  const int64_t tokens = x.size(0);
  const int64_t ratio = gate_bias.size(0);
  const int64_t most_keys = std::min(tokens, tokens / ratio + batch);
  const Shape sizes = padded_length ? Shape{batch, ceil_div(*padded_length, ratio), depth}
                                    : Shape{most_keys, depth};
  Tensor out = Tensor::empty(sizes, x.dtype(), x.device());
  ops::fill.in_place(out, 0);
  const Tensor projected = Tensor::empty({tokens, 2, width}, f32, x.device());
  kProject.launch({ceil_div(tokens, kBlock), ceil_div(width, kBlock)}, x, value_weight, gate_weight,
                  projected);

  const Strided halves(
      state, {state.size(0), state.size(1), 2, width},
      {state.stride(0), state.stride(1), width * state.stride(2), state.stride(2)});
  const std::vector<Strided> parts{projected,     gate_bias,   halves,          loose(table),
                                   loose(starts), loose(used), loose(positions)};
  const Form form{static_cast<int32_t>(next_power_of_2(depth)), static_cast<int8_t>(width / depth),
                  ring, interleaved, padded_length.has_value()};
  kPool.launch({most_keys}, parts, gain, cos, sin,
               padded_length ? Strided(out) : Strided(out, {1, most_keys, depth}, {0, depth, 1}),
               Argument(eps, f32), form);
  kSave.launch({batch, std::clamp<int64_t>(tokens / std::max<int64_t>(batch, 1) / 4, 1, 256)},
               parts, form);
  return out;
}

const Op<decltype(run)> kCompress{
    "serving_compress_keys(Tensor x, Tensor value_weight, Tensor gate_weight, Tensor gate_bias, "
    "Tensor state, "
    "Tensor table, Tensor starts, Tensor positions, Tensor gain, Tensor cos, Tensor sin, *, "
    "Tensor? used=None, "
    "float eps=1e-06, bool interleaved=False, bool ring=False, int? padded_length=None) -> Tensor",
    {.kernel = run, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
