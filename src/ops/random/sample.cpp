#include "rushlight/ops/random/sample.h"

#include <algorithm>

#include "rushlight/base/interrupt.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/random/captured.h"
#include "rushlight/ops/random/philox.h"

namespace rushlight::ops {
namespace {

using ir::i64;
using ir::u32;
using ir::u64;

/// The twister runs this many draws ahead of the kernel, so that they are still in the cache.
constexpr int64_t kBatch = 1 << 16;
/// How many draws one CPU program transforms.
constexpr int64_t kGrain = 1 << 14;
constexpr int64_t kBlock = 1024;
/// How many Philox counters one GPU program takes. Each gives four words.
constexpr int64_t kCounters = 512;

Tile joined(const Tile& high, const Tile& low) { return (high.to(u64) << 32) | low.to(u64); }

Tile tempered(Tile word) {
  // Of two words in memory, the first becomes the high half.
  if (word.dtype() == u64) return joined(tempered(word.to(u32)), tempered((word >> 32).to(u32)));
  word = word ^ (word >> 11);
  word = word ^ ((word << 7) & 0x9d2c5680U);
  word = word ^ ((word << 15) & 0xefc60000U);
  return word ^ (word >> 18);
}

/// Both arrays are flat. Groups are read as rows of `group * spacing` elements.
void transform_words(Array words, Array out, List<Tile> numbers, const Distribution* distribution,
                     int32_t spacing) {
  name_kernel(distribution->name);
  const int64_t width = int64_t{distribution->group} * spacing;
  const Tile rows = out.size(0) / width;
  const auto member = [&](const Array& flat, int64_t which) {
    const auto constant = [](int64_t value) { return ir::full({}, value, i64); };
    const Tile base = flat.base + which * spacing;
    return spacing == 1 ? Array{base, {rows}, {constant(width)}}
                        : Array{base, {rows, constant(spacing)}, {constant(width), constant(1)}};
  };
  const int64_t step = kBlock / width;
  const Tile first = ir::program_id(0).to(i64) * (kGrain / width);
  for (const Tile row : ir::steps(first, ir::minimum(first + kGrain / width, rows), step)) {
    SmallVector<ir::Operand, 2> offsets{row};
    Shape shape{step};
    if (spacing > 1) {
      offsets.push_back(0);
      shape.push_back(spacing);
    }
    Tiles draws;
    for (int64_t i = 0; i < distribution->group; ++i) {
      draws.push_back(tempered(member(words, i).load(offsets, shape)));
    }
    const Tiles samples = distribution->transform(draws, numbers, out.dtype());
    for (int64_t i = 0; i < distribution->group; ++i) member(out, i).store(offsets, samples[i]);
  }
}

const Kernel kTransformWords{"random", transform_words};

void sample_from_twister(const Tensor& out, const Sampling& sampling, Generator& generator) {
  const Tensor words =
      Tensor::empty({std::min(out.numel(), kBatch)}, sampling.wide ? u64 : u32, kCPU);
  InterruptWatch watch;
  for (int64_t done = 0; done < out.numel(); done += kBatch) {
    watch.check();
    const int64_t count = std::min(out.numel() - done, kBatch);
    generator.draw(reinterpret_cast<uint32_t*>(words.data()), sampling.wide ? 2 * count : count);
    kTransformWords.launch({ceil_div(count, kGrain)}, words, Strided(out, {count}, {1}, done),
                           sampling.numbers, &sampling.distribution, sampling.spacing);
  }
}

/// The draws of one counter go kCounters elements apart, so that no thread needs another's.
void sample_philox(Array out, Tile seed, Tile offset, Array base, List<Tile> numbers,
                   const Distribution* distribution, bool wide) {
  name_kernel(distribution->name);
  const Tile first = ir::program_id(0).to(i64) * kCounters;
  if (base.base.defined()) {
    seed = seed + ir::load(base.base);
    offset = offset + ir::load(base.base + 1);
  }
  const Tile place = (first + ir::arange(kCounters)).to(u64);
  Tiles draws = philox(
      {offset.to(u32), (offset >> 32).to(u32), place.to(u32), (place >> 32).to(u32)}, seed, 10);
  if (wide) draws = {joined(draws[0], draws[1]), joined(draws[2], draws[3])};
  for (size_t i = 0; i < draws.size(); i += distribution->group) {
    const Tiles samples =
        distribution->transform(draws.list().slice(i, distribution->group), numbers, out.dtype());
    for (size_t j = 0; j < samples.size(); ++j) {
      out.store({first * draws.size() + (i + j) * kCounters}, samples[j]);
    }
  }
}

const Kernel kSamplePhilox{"random", sample_philox};

}  // namespace

void sample_into(const Tensor& out, const Sampling& sampling, Generator* generator) {
  if (is_complex(out.dtype())) check_float_samples(sampling.distribution.name, out.dtype());
  if (out.device().is_meta()) return;
  Generator& source = generator_for(out.device(), generator);
  if (out.numel() == 0) return;
  if (!out.is_dense()) {
    const Tensor dense = empty_like(out);
    sample_into(dense, sampling, &source);
    copy.in_place(out, dense);
  } else if (out.device().is_cpu()) {
    sample_from_twister(out, sampling, source);
  } else {
    const auto [ticket, base] = next_key(source, out.device());
    kSamplePhilox.launch({ceil_div(out.numel(), kCounters * (sampling.wide ? 2 : 4))},
                         Strided(out, {out.numel()}, {1}), Argument(ticket.seed, u64),
                         Argument(ticket.offset, u64), base, sampling.numbers,
                         &sampling.distribution, sampling.wide);
  }
}

Tensor in_memory_order(const Tensor& dense) {
  return dense.view_as_strided({dense.numel()}, {1}, dense.offset());
}

Tile unit_interval(const Tile& draw) {
  // Signed integers convert faster.
  if (draw.dtype() == u32) return (draw & 0xffffff).to(ir::i32).to(ir::f32) * 0x1p-24;
  return (draw & ((int64_t{1} << 53) - 1)).to(i64).to(ir::f64) * 0x1p-53;
}

void check_float_samples(std::string_view op, DType dtype) {
  if (!is_float(dtype)) fail<NotImplementedError>("{} is not implemented for {}", op, dtype);
}

}  // namespace rushlight::ops
