// Padding. `pad` lists the amounts before and after each dimension, starting from the last, and a
// negative amount cuts elements off.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

struct Margins {
  int64_t dim;
  int64_t before;
  int64_t after;
};

SmallVector<Margins, 3> margins_of(const Tensor& self, IntList pad) {
  constexpr int64_t kLargest = int64_t{1} << 60;  // Keeps sums of sizes from overflowing.
  if (pad.size() % 2 != 0 || pad.size() > 2 * self.sizes().size()) {
    fail("pad: expected a pair of amounts for each of at most {} dimensions, but got {}",
         self.dim(), pad);
  }
  if (std::any_of(pad.begin(), pad.end(),
                  [](int64_t amount) { return amount > kLargest || amount < -kLargest; })) {
    fail("pad: the amounts {} are too large", pad);
  }
  SmallVector<Margins, 3> margins;
  for (size_t i = 0; i < pad.size(); i += 2) {
    margins.push_back({self.dim() - 1 - static_cast<int64_t>(i / 2), pad[i], pad[i + 1]});
  }
  return margins;
}

/// Applies the negative margins.
Tensor crop(const Tensor& self, const Margins& margins) {
  const int64_t start = std::max<int64_t>(-margins.before, 0);
  const int64_t cut = start + std::max<int64_t>(-margins.after, 0);
  if (cut > self.size(margins.dim)) {
    fail("pad: cannot cut {} elements off dimension {} of shape {}", cut, margins.dim,
         self.sizes());
  }
  return cut == 0 ? self : narrow(self, margins.dim, start, self.size(margins.dim) - cut);
}

Tensor padded_with_constant(const Tensor& self, IntList pad, Scalar value) {
  const auto all = margins_of(self, pad);
  Tensor kept = self;
  Shape sizes = self.sizes();
  for (const Margins& margins : all) {
    kept = crop(kept, margins);
    sizes[margins.dim] += margins.before + margins.after;
  }
  Tensor result = full(sizes, value, {self.dtype(), self.device(), suggested_format(self)});
  Tensor inside = result;
  for (const Margins& margins : all)
    inside = crop(inside, {margins.dim, -margins.before, -margins.after});
  copy.in_place(inside, kept);
  return result;
}

/// Puts the ends that `edge(start_side, length)` makes around `self`.
template <class Edge>
Tensor surround(const Tensor& self, const Margins& margins, Edge edge) {
  Tensors parts;
  if (margins.before > 0) parts.push_back(edge(true, margins.before));
  parts.push_back(self);
  if (margins.after > 0) parts.push_back(edge(false, margins.after));
  return cat(parts, margins.dim);
}

Tensor reflect(const Tensor& self, const Margins& margins) {
  const int64_t size = self.size(margins.dim);
  if (std::max(margins.before, margins.after) >= size) {
    fail("pad: reflecting needs amounts below the size {} of dimension {}, but got {} and {}", size,
         margins.dim, margins.before, margins.after);
  }
  return crop(surround(self, margins,
                       [&](bool start, int64_t length) {
                         return flip(
                             narrow(self, margins.dim, start ? 1 : size - 1 - length, length),
                             {margins.dim});
                       }),
              margins);
}

Tensor replicate(const Tensor& self, const Margins& margins) {
  return crop(surround(self, margins,
                       [&](bool start, int64_t length) {
                         Shape sizes = self.sizes();
                         sizes[margins.dim] = length;
                         return expand(narrow(self, margins.dim, start ? 0 : -1, 1), sizes);
                       }),
              margins);
}

Tensor wrap_around(const Tensor& whole, const Margins& margins) {
  const Tensor self = crop(whole, margins);
  const int64_t size = self.size(margins.dim);
  if (std::max(margins.before, margins.after) > size) {
    fail("pad: the amounts {} and {} would wrap more than once around dimension {} of size {}",
         margins.before, margins.after, margins.dim, size);
  }
  return surround(self, margins, [&](bool start, int64_t length) {
    return narrow(self, margins.dim, start ? size - length : 0, length);
  });
}

Tensor padded(const Tensor& self, IntList pad, std::string_view mode, std::optional<double> value) {
  const auto all = margins_of(self, pad);
  if (mode == "constant") return constant_pad_nd(self, pad, value.value_or(0));
  if (mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail<NotImplementedError>(
        "pad: the mode must be 'constant', 'reflect', 'replicate' or 'circular', but got '{}'",
        mode);
  }
  if (value.value_or(0) != 0) fail("pad: mode '{}' takes no value, but got {}", mode, *value);
  const auto spatial = static_cast<int64_t>(all.size());
  if (spatial < 1 || spatial > 3 || self.dim() <= spatial || self.dim() > spatial + 2) {
    fail<NotImplementedError>(
        "pad: mode '{}' pads 1 to 3 dimensions after one or two others, but got {} for shape {}",
        mode, pad, self.sizes());
  }
  if (mode != "circular" && product(self.sizes().last(spatial + 1)) == 0) {
    fail("pad: mode '{}' allows only the batch to be empty, but got shape {}", mode, self.sizes());
  }
  Tensor result = self;
  for (const Margins& margins : all) {
    if (mode == "circular") {
      result = wrap_around(result, margins);
    } else {
      result = mode == "reflect" ? reflect(result, margins) : replicate(result, margins);
    }
  }
  return contiguous(result, mode == "circular" ? MemoryFormat::Contiguous : suggested_format(self));
}

}  // namespace

const Op<Tensor(const Tensor&, IntList, Scalar)> constant_pad_nd{
    "constant_pad_nd(Tensor self, int[] pad, Scalar value=0) -> Tensor",
    {.kernel = padded_with_constant,
     .derivative =
         [](Recorder& r, const Tensor& self, IntList pad, Scalar) {
           Shape undo = pad;
           for (int64_t& amount : undo) amount = -amount;
           r.gradient(self, [undo](const Tensor& grad) { return constant_pad_nd(grad, undo); });
         },
     .forms = kFunction}};

const Op<Tensor(const Tensor&, IntList, std::string_view, std::optional<double>)> pad{
    "pad(Tensor self, int[] pad, str mode='constant', float? value=None) -> Tensor",
    {.composed = padded, .forms = kHidden}};

}  // namespace rushlight::ops
