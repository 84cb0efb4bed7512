#include "rushlight/ops/fft/dft.h"

#include "rushlight/base/device_types.h"
#include "rushlight/ops/complex/complex.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/fft/butterfly.h"
#include "rushlight/ops/fft/roots.h"
#include "rushlight/ops/fft/stockham.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

using fft::Transform;

/// The square of an index must fit 64 bits.
constexpr int64_t kLongestChirp = int64_t{1} << 31;

/// The shortest length from `least` on that is a power of two, or 3 or 5 times one.
int64_t quick_length(int64_t least) {
  const int64_t power = next_power_of_2(least);
  if (power / 8 * 5 >= least) return power / 8 * 5;
  return power / 4 * 3 >= least ? power / 4 * 3 : power;
}

/// The transform of the conjugate of `turns`, continued to negative places, over `padded`.
Tensor chirp_spectrum(const Tensor& turns, int64_t padded) {
  const int64_t length = turns.size(0);
  return fft::remembered({&kLongestChirp, length, padded, turns.dtype()}, turns.device(), [&] {
    const Tensor ahead = conj_physical(turns);
    const Tensor filter = constant_pad_nd(ahead, {0, padded - length});
    copy.in_place(narrow(filter, 0, padded - length + 1, length - 1),
                  flip(narrow(ahead, 0, 1, length - 1), {0}));
    return dft(filter, 0, padded, padded, false, 1 / static_cast<double>(padded), false);
  });
}

/// Bluestein: j k = (j^2 + k^2 - (k - j)^2) / 2 turns any length into a convolution with a chirp.
void by_convolution(const Transform& transform) {
  if (transform.length > kLongestChirp) {
    fail<NotImplementedError>("fft: a length of {} must have no prime factor above 7",
                              transform.length);
  }
  const int64_t padded = quick_length(2 * transform.length - 1);
  const Tensor forward = fft::chirp(transform.length, transform.dtype(), transform.device());
  // The filter is even, so conjugating it conjugates its transform.
  const auto directed = [&](const Tensor& table) {
    return unsqueeze(transform.inverse ? conj_physical(table) : table, 1);
  };
  const Tensor turns = directed(forward);
  const int64_t kept = transform.out.size(1);
  const Tensor spectrum = dft(transform.in * narrow(turns, 0, 0, transform.in.size(1)), 1, padded,
                              padded, false, 1, false);
  mul.in_place(spectrum, directed(chirp_spectrum(forward, padded)));
  const Tensor terms = dft(spectrum, 1, padded, kept, true, transform.scale, false);
  mul.in_place(terms, narrow(turns, 0, 0, kept));
  copy.in_place(transform.out, is_complex(transform.out.dtype()) ? terms : real(terms));
}

Tensor compute(const Tensor& self, int64_t dim, int64_t length, int64_t kept, bool inverse,
               double scale, bool real) {
  const int64_t given = self.size(dim);
  dim = wrap_dim(dim, self.dim());
  if (!is_inexact(self.dtype()) || length < 1 || given > length || kept > length) {
    fail("_dft: cannot take {} of {} terms along dimension {} of shape {} and {}", kept, length,
         dim, self.sizes(), self.dtype());
  }
  const auto result_for = [&](DType dtype) {
    return real ? real_type(dtype) : complex_type(dtype);
  };
  if (const DType wide = compute_type(self.dtype()); wide != self.dtype()) {
    return to_dtype(compute(to_dtype(self, wide), dim, length, kept, inverse, scale, real),
                    result_for(self.dtype()));
  }
  Shape sizes = self.sizes();
  sizes[dim] = kept;
  Tensor result = Tensor::empty(sizes, result_for(self.dtype()), self.device());
  if (result.numel() == 0 || result.device().is_meta()) return result;
  if (given == 0) {
    fill.in_place(result, 0);
    return result;
  }
  const int64_t outer = product(self.sizes().first(dim));
  const int64_t inner = product(self.sizes().drop_front(dim + 1));
  const Transform transform{view(contiguous(self), {outer, given, inner}),
                            view(result, {outer, kept, inner}), length, inverse, scale};
  if (fft::radices_of(length, 2).empty()) {
    by_convolution(transform);
  } else if (is_accelerator(self.device().type)) {
    // Its kernels are also far smaller, which spares a plug-in's compiler.
    fft::simt_stockham(transform);
  } else {
    fft::cpu_stockham(transform);
  }
  return result;
}

void derive(Recorder& r, const Tensor& self, int64_t dim, int64_t length, int64_t, bool inverse,
            double scale, bool) {
  r.gradient(self,
             [=, given = self.size(dim), real = !is_complex(self.dtype())](const Tensor& grad) {
               return dft(grad, dim, length, given, !inverse, scale, real);
             });
}

}  // namespace

const Op<decltype(compute)> dft{
    "_dft(Tensor self, int dim, int length, int kept, bool inverse, float scale, bool real) -> "
    "Tensor",
    {.kernel = compute, .derivative = derive, .forms = kHidden}};

}  // namespace rushlight::ops
