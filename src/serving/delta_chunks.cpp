#include "rushlight/serving/delta_chunks.h"

#include <algorithm>

namespace rushlight::serving {
namespace {

/// The sizes of tiles. A program has one head, and the keys whole.
struct Blocks {
  int16_t tokens;
  int16_t keys;
  int16_t values;
  int16_t base2;
};

Blocks choose_blocks(int64_t chunk, const Tensor& key, int64_t values, int64_t most_on_gpu,
                     bool base2) {
  const int64_t most = ops::chip(key.device()).simt ? most_on_gpu : 128;
  return {static_cast<int16_t>(chunk),
          static_cast<int16_t>(std::max<int64_t>(next_power_of_2(key.size(-1)), 16)),
          static_cast<int16_t>(std::clamp<int64_t>(next_power_of_2(values), 16, most)),
          static_cast<int16_t>(base2)};
}

/// For a tensor of which a program reads a column, unless it has numbers for each channel.
Strided gates(const Sequences& batch, const Tensor& tensor) {
  Strided array = batch.rows(tensor);
  array.specialised = array.sizes.size() > 3;
  return array;
}

/// One head of some tokens, as the kernels below read it.
struct HeadChunk {
  TokenRange tokens;
  Tile heads;
  Blocks blocks;
  DType real;

  Array of(const Array& rows) const { return tokens.of(rows, ir::program_id(1), heads); }
  Tile keys(const Array& rows) const { return of(rows).load({0, 0}, {blocks.tokens, blocks.keys}); }
  Tile values(const Array& rows, const ir::Operand& first) const {
    return of(rows).load({0, first}, {blocks.tokens, blocks.values});
  }
  Tile square(const Array& rows) const {
    return of(rows).load({0, 0}, {blocks.tokens, blocks.tokens});
  }
  Tile numbers(const Array& rows) const { return of(rows).load({0}, {blocks.tokens}).to(real); }
  Tile zeros(int64_t columns) const { return ir::zeros({blocks.tokens, columns}, real); }
  /// How many tokens each row is past each column.
  Tile distances() const {
    return ir::arange(blocks.tokens).unsqueeze(1) - ir::arange(blocks.tokens).unsqueeze(0);
  }

  Tile channel_power(const Tile& x) const { return blocks.base2 != 0 ? ir::exp2(x) : ir::exp(x); }
  Tile last_channel_sums(const Array& sums) const {
    return of(sums)[tokens.length - 1].load({0}, {blocks.keys}).to(real);
  }
  /// How much of the chunk's first state is left at each token, to multiply keys by.
  Tile since_start(const Array& sums) const {
    return sums.rank() == 3 ? ir::exp(numbers(sums)).unsqueeze(1)
                            : channel_power(keys(sums).to(real));
  }
  /// Products of two tokens, faded by the decay between them.
  Tile faded(const Tile& products, const Array& sums) const {
    if (!is_given(sums)) return products;
    const Tile g = numbers(sums);
    return products * ir::exp(g.unsqueeze(1) - g.unsqueeze(0));
  }
};

TokenChunk own_chunk(const Array& starts, const Array& rows, int64_t size) {
  return chunk_at(starts, rows, ir::program_id(0), size);
}

constexpr int64_t kSummedColumns = 16;

void sum_chunk(const Array& x, const Array& out, const Array& starts, const Tile& floor,
               int64_t chunk, bool reverse) {
  const TokenRange tokens = own_chunk(starts, x, chunk).tokens;
  const Tile first = ir::program_id(1) * kSummedColumns;
  const Tile terms = tokens.of(x).load({0, first}, {chunk, kSummedColumns}).to(floor.dtype());
  tokens.of(out).store({0, first}, ir::cumsum(ir::maximum(terms, floor), 0, reverse));
}

void gram_chunk(const Array& key, const Array& beta, const Array& sums, const Array& out,
                const Array& starts, Blocks blocks) {
  const HeadChunk chunk{own_chunk(starts, key, blocks.tokens).tokens, beta.size(2), blocks,
                        out.dtype()};
  ir::when(chunk.tokens.length > 0, [&] {
    const Tile k = chunk.keys(key);
    const Tile products = chunk.faded(ir::dot(k, k.transposed(), chunk.zeros(blocks.tokens)), sums);
    chunk.of(out).store(
        {0, 0}, ir::where(chunk.distances() > 0, products * chunk.numbers(beta).unsqueeze(1), 0));
  });
}

void factor_chunk(const Array& key, const Array& value, const Array& beta, const Array& sums,
                  const Array& inverse, const Array& w, const Array& u, const Array& faded_key,
                  const Array& starts, Blocks blocks) {
  const DType work = key.dtype();
  const HeadChunk chunk{own_chunk(starts, key, blocks.tokens).tokens, value.size(2), blocks,
                        compute_type(work)};
  ir::when(chunk.tokens.length > 0, [&] {
    // Scaling the columns of A lets the keys and values go to the products as they are.
    const Tile a = chunk.square(inverse).to(chunk.real) * chunk.numbers(beta).unsqueeze(0);
    const Tile narrow = a.to(work);
    for (const Tile first : ir::steps(value.size(3), blocks.values)) {
      chunk.of(u).store({0, first},
                        ir::dot(narrow, chunk.values(value, first), chunk.zeros(blocks.values)));
    }
    Tile left = narrow;
    Tile right = chunk.keys(key);
    if (is_given(faded_key)) {
      const Tile k = right.to(chunk.real);
      const Tile rest = chunk.last_channel_sums(sums) - chunk.keys(sums).to(chunk.real);
      chunk.of(faded_key).store({0, 0}, k * chunk.channel_power(rest));
      right = (k * chunk.since_start(sums)).to(work);
    } else if (is_given(sums)) {
      left = (a * ir::exp(chunk.numbers(sums)).unsqueeze(0)).to(work);
    }
    chunk.of(w).store({0, 0}, ir::dot(left, right, chunk.zeros(blocks.keys)));
  });
}

/// The state of one head at the start of a chunk. Unsound starts may number a chunk past the end.
Array chunk_state(const Array& states, const Tile& number) {
  const Tile within = checked_index(number, states.size(0), true,
                                    "chunk {} is not one of the {} that have a state");
  return slot_if(states, number, within)[ir::program_id(1)];
}

void carry_states(const Array& key, const Array& w, const Array& u, const Array& sums,
                  const Array& channel_sums, const Array& pool, const Array& slots,
                  const Array& states, const Array& changes, const Array& starts, Blocks blocks) {
  kernel_options().streaming = false;
  const DType work = key.dtype();
  const DType real = compute_type(work);
  const Tile sequence = ir::program_id(0);
  const Tile first = ir::program_id(2) * blocks.values;
  const TokenRange whole = sequence_at(starts, key, sequence);
  const Tile before = chunks_before(starts, key, sequence, blocks.tokens);
  const Array home =
      is_given(pool) ? state_of(pool, slots, sequence)[ir::program_id(1)].transposed() : Array{};
  const Shape shape{blocks.keys, blocks.values};
  Var state = is_given(pool) ? home.load({0, first}, shape).to(real) : ir::zeros(shape, real);
  for (const Tile index : ir::steps(ir::ceil_div(whole.length, blocks.tokens))) {
    const HeadChunk chunk{whole.part(index * blocks.tokens, blocks.tokens), u.size(2), blocks,
                          real};
    // The loads come first, so that a GPU waits for them together.
    const Tile weights = chunk.keys(w);
    const Tile k = chunk.keys(key);
    const Tile target = chunk.values(u, first).to(real);
    const Tile g = is_given(sums) ? chunk.numbers(sums) : Tile();
    const Tile last = is_given(sums)
                          ? ir::load(chunk.of(sums).pointers({chunk.tokens.length - 1})).to(real)
                          : Tile();

    const Tile narrow = state.to(work);
    chunk_state(states, before + index).store({0, first}, narrow);
    Tile change = target - ir::dot(weights, narrow, chunk.zeros(blocks.values));
    chunk.of(changes).store({0, first}, change);
    Tile kept = state;
    if (is_given(sums)) {
      const Tile live = ir::arange(blocks.tokens) < chunk.tokens.length;
      change = change * ir::where(live, ir::exp(last - g), 0).unsqueeze(1);
      kept = kept * ir::exp(last);
    }
    if (is_given(channel_sums)) {
      kept = kept * chunk.channel_power(chunk.last_channel_sums(channel_sums)).unsqueeze(1);
    }
    state = ir::dot(k.transposed(), change.to(work), kept);
  }
  if (is_given(pool)) ir::when(whole.length > 0, [&] { home.store({0, first}, state); });
}

void output_chunk(const Array& query, const Array& key, const Array& scores, const Array& changes,
                  const Array& states, const Array& sums, const Array& out, const Array& starts,
                  const Tile& scale, Blocks blocks) {
  const DType work = query.dtype();
  const TokenChunk own = own_chunk(starts, query, blocks.tokens);
  const HeadChunk chunk{own.tokens, out.size(2), blocks, scale.dtype()};
  ir::when(chunk.tokens.length > 0, [&] {
    const Array state =
        chunk_state(states, chunks_before(starts, query, own.sequence, blocks.tokens) + own.index);
    Tile q = chunk.keys(query);
    const Tile all = is_given(scores) ? chunk.square(scores).to(chunk.real)
                                      : scale * chunk.faded(ir::dot(q, chunk.keys(key).transposed(),
                                                                    chunk.zeros(blocks.tokens)),
                                                            sums);
    const Tile weights = ir::where(chunk.distances() >= 0, all, 0).to(work);
    Tile factor = scale;
    if (is_given(sums) && sums.rank() == 3) {
      factor = scale * chunk.since_start(sums);
    } else if (is_given(sums)) {
      q = (q.to(chunk.real) * chunk.since_start(sums)).to(work);
    }
    for (const Tile first : ir::steps(out.size(3), blocks.values)) {
      const Tile earlier = state.load({0, first}, {blocks.keys, blocks.values}).to(work);
      const Tile carried = ir::dot(q, earlier, chunk.zeros(blocks.values)) * factor;
      chunk.of(out).store({0, first}, ir::dot(weights, chunk.values(changes, first), carried));
    }
  });
}

const Kernel kSum{"chunk_sums", sum_chunk};
const Kernel kGram{"chunk_gram", gram_chunk};
const Kernel kFactor{"chunk_factors", factor_chunk};
const Kernel kCarry{"chunk_states", carry_states};
const Kernel kOutput{"chunk_outputs", output_chunk};

Tensor empty_like(const Tensor& model) {
  return Tensor::empty(model.sizes(), model.dtype(), model.device());
}

}  // namespace

Tensor chunk_sums(const Sequences& batch, const Tensor& x, int64_t chunk, bool reverse,
                  double floor, DType dtype) {
  const Tensor out = Tensor::empty(x.sizes(), dtype, x.device());
  const DType real = x.dtype() == ir::f64 ? ir::f64 : compute_type(dtype);
  kSum.launch({batch.chunks(chunk), ceil_div(x.size(-1), kSummedColumns)}, batch.rows(x),
              batch.rows(out), batch.starts(), Argument(floor, real), chunk, reverse);
  return out;
}

Tensor chunk_gram(const Sequences& batch, const Tensor& key, const Tensor& beta, const Tensor& sums,
                  int64_t chunk) {
  const int64_t heads = beta.size(-1);
  const Tensor out =
      Tensor::empty(batch.shape({heads, chunk}), compute_type(key.dtype()), key.device());
  kGram.launch({batch.chunks(chunk), heads}, batch.rows(key), gates(batch, beta),
               gates(batch, sums), batch.rows(out), batch.starts(),
               choose_blocks(chunk, key, 16, 16, false));
  return out;
}

Tensors chunk_factors(const Sequences& batch, const Tensor& key, const Tensor& value,
                      const Tensor& beta, const Tensor& sums, const Tensor& inverse, bool base2) {
  const int64_t heads = value.size(-2);
  const int64_t chunk = inverse.size(-1);
  const Tensor w = Tensor::empty(batch.shape({heads, key.size(-1)}), key.dtype(), key.device());
  const Tensor u = empty_like(value);
  const Tensor faded = sums.defined() && sums.dim() == key.dim() ? empty_like(w) : Tensor();
  kFactor.launch({batch.chunks(chunk), heads}, batch.rows(key), batch.rows(value),
                 gates(batch, beta), gates(batch, sums), batch.rows(inverse), batch.rows(w),
                 batch.rows(u), batch.rows(faded), batch.starts(),
                 choose_blocks(chunk, key, value.size(-1), 64, base2));
  return faded.defined() ? Tensors{w, u, faded} : Tensors{w, u};
}

Tensors chunk_states(const Sequences& batch, const Tensor& key, const Tensor& w, const Tensor& u,
                     const Tensor& sums, const Tensor& channel_sums, const Tensor& state,
                     const Tensor& slots, int64_t chunk, bool base2) {
  const int64_t heads = u.size(-2);
  const Tensor states = Tensor::empty({batch.chunks(chunk), heads, key.size(-1), u.size(-1)},
                                      key.dtype(), key.device());
  const Tensor changes = empty_like(u);
  // Only heads and columns can be shared out, so a GPU takes few columns at a time.
  const Blocks blocks = choose_blocks(chunk, key, u.size(-1), 32, base2);
  kCarry.launch({batch.count(), heads, ceil_div(u.size(-1), blocks.values)}, batch.rows(key),
                batch.rows(w), batch.rows(u), gates(batch, sums), batch.rows(channel_sums), state,
                loose(slots), states, batch.rows(changes), batch.starts(), blocks);
  return {states, changes};
}

Tensor chunk_outputs(const Sequences& batch, const Tensor& query, const Tensor& key,
                     const Tensor& scores, const Tensor& changes, const Tensor& states,
                     const Tensor& sums, double scale, int64_t chunk, bool base2) {
  const Tensor out = empty_like(changes);
  kOutput.launch({batch.chunks(chunk), out.size(-2)}, batch.rows(query), batch.rows(key),
                 batch.rows(scores), batch.rows(changes), states, gates(batch, sums),
                 batch.rows(out), batch.starts(), Argument(scale, compute_type(query.dtype())),
                 choose_blocks(chunk, query, out.size(-1), 64, base2));
  return out;
}

}  // namespace rushlight::serving
