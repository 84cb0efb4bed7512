#include "rushlight/tensor/tensor.h"

#include <algorithm>

#include "rushlight/runtime/watch.h"
#include "rushlight/tensor/conjugation.h"
#include "rushlight/tensor/running_op.h"
#include "rushlight/tensor/stride_order.h"
#include "rushlight/tensor/version.h"

namespace rushlight {
namespace {

/// Checks a geometry and stores it in `impl`, whose dtype must be set.
void set_geometry(TensorImpl& impl, IntList sizes, IntList strides, int64_t offset) {
  if (sizes.size() != strides.size()) {
    fail("shape {} and strides {} differ in length", sizes, strides);
  }
  if (offset < 0) fail("a storage offset cannot be negative, but got {}", offset);
  impl.numel = checked_product(sizes);
  impl.offset = offset;
  impl.contiguous = true;
  int64_t last = offset;
  int64_t dense_stride = 1;
  bool overflow = false;
  for (size_t i = sizes.size(); i-- > 0;) {
    if (strides[i] < 0) fail("strides cannot be negative, but got {}", strides);
    if (sizes[i] <= 1) continue;
    int64_t span = 0;
    overflow |= __builtin_mul_overflow(sizes[i] - 1, strides[i], &span);
    overflow |= __builtin_add_overflow(last, span, &last);
    impl.contiguous &= strides[i] == dense_stride;
    dense_stride *= sizes[i];
  }
  overflow |= __builtin_add_overflow(last, 1, &last);
  overflow |= __builtin_mul_overflow(last, size_of(impl.dtype), &impl.extent);
  if (impl.numel == 0) {
    impl.contiguous = true;
    impl.extent = 0;
  } else if (overflow) {
    fail("the storage size overflows for shape {} and strides {}", sizes, strides);
  }
  impl.sizes.append(sizes);
  impl.strides.append(strides);
}

void check_extent(const TensorImpl& impl) {
  if (impl.extent > impl.storage->bytes()) [[unlikely]] {
    fail(
        "shape {}, strides {} and offset {} of {} need {} bytes, out of bounds for a storage of {}",
        impl.sizes, impl.strides, impl.offset, impl.dtype, impl.extent, impl.storage->bytes());
  }
}

Ref<TensorImpl> new_impl(DType dtype, Device device, IntList sizes, IntList strides,
                         int64_t offset) {
  auto impl = Ref<TensorImpl>::adopt(new TensorImpl);
  impl->dtype = dtype;
  impl->device = device;
  set_geometry(*impl, sizes, strides, offset);
  return impl;
}

Shape strides_in_order(IntList sizes, IntList order) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(sizes[order[i]], 1);
  }
  return strides;
}

bool same_strides(IntList sizes, IntList a, IntList b) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != 1 && a[i] != b[i]) return false;
  }
  return true;
}

size_t rank_of(MemoryFormat format) { return format == MemoryFormat::ChannelsLast ? 4 : 5; }

}  // namespace

TensorImpl::WrapperHooks TensorImpl::wrapper_hooks;

void TensorImpl::retain() {
  if (references.fetch_add(1, std::memory_order_relaxed) == 1 && wrapper != nullptr) {
    wrapper_hooks.retain(wrapper);
  }
}

void TensorImpl::release() {
  void* const object = wrapper;
  const uint32_t before = references.load(std::memory_order_acquire) == 1
                              ? 1
                              : references.fetch_sub(1, std::memory_order_acq_rel);
  if (before == 1) {
    delete this;
  } else if (before == 2 && object != nullptr) {
    wrapper_hooks.release(object);
  }
}

Tensor Tensor::empty(IntList sizes, DType dtype, Device device) {
  checked_product(sizes);
  return empty(sizes, contiguous_strides(sizes), dtype, device);
}

Tensor Tensor::empty(IntList sizes, IntList strides, DType dtype, Device device) {
  Ref<TensorImpl> impl = new_impl(dtype, device, sizes, strides, 0);
  impl->storage = make_ref<Storage>(device, impl->extent);
  impl->inference = thread_state().inference_mode;
  return Tensor(std::move(impl));
}

Tensor Tensor::over(Ref<Storage> storage, DType dtype, IntList sizes, IntList strides,
                    int64_t offset) {
  Ref<TensorImpl> impl = new_impl(dtype, storage->device(), sizes, strides, offset);
  impl->storage = std::move(storage);
  check_extent(*impl);
  return Tensor(std::move(impl));
}

bool Tensor::is_sole_owner() const {
  return impl_->references == 1 && impl_->wrapper == nullptr && storage()->is_resizable() &&
         storage()->is_unique();
}

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve) {
    return is_contiguous();
  }
  return sizes().size() == rank_of(format) &&
         same_strides(sizes(), strides(), strides_for(sizes(), format));
}

bool Tensor::is_dense() const {
  return is_contiguous() ||
         same_strides(sizes(), strides(), dense_strides_like(sizes(), strides()));
}

std::byte* Tensor::data() const {
  if (is_marked_conjugate(*this)) [[unlikely]] {
    fail(
        "the memory of a lazy conjugate or negation does not hold its values; call resolve_{}() "
        "first",
        is_complex(dtype()) ? "conj" : "neg");
  }
  check_extent(*impl_);
  if (storage()->hollow != nullptr) [[unlikely]] {
    fail("{}", storage()->hollow);
  }
  std::byte* start = storage()->data();
  if (start == nullptr) return nullptr;
  const int64_t skipped = offset() * size_of(dtype());
  if (runtime::is_watching()) [[unlikely]] {
    runtime::note({device(), start + skipped, impl_->extent - skipped, version(), *storage()});
  }
  return start + skipped;
}

Scalar Tensor::item() const {
  if (numel() != 1) fail("a Tensor with {} elements cannot be converted to Scalar", numel());
  if (device().is_meta()) fail("Tensor.item() cannot be called on meta tensors");
  if (is_marked_conjugate(*this)) {
    const Scalar stored = unmarked(*this).item();
    return stored.is_complex() ? Scalar::complex(stored.real(), -stored.imag()) : -stored.real();
  }
  uint64_t element[2] = {};
  copy_bytes(kCPU, element, device(), data(), size_of(dtype()));
  return Scalar::read(element, dtype());
}

void Tensor::begin_write(std::string_view op) const {
  if (impl_->inference && !thread_state().inference_mode) {
    fail(
        "{}: Inplace update to inference tensor outside InferenceMode is not allowed; clone it "
        "first",
        op);
  }
  if (storage()->is_read_only()) fail("{}: the tensor's memory is read-only; clone it first", op);
  for (int64_t i = 0; !is_contiguous() && i < dim(); ++i) {
    // Writing one value everywhere has the same result in any order.
    if (strides()[i] == 0 && sizes()[i] > 1 && op != "fill" && op != "zero") {
      fail(
          "{}: several elements of the tensor to write (shape {}, strides {}) share one memory "
          "location; clone it first",
          op, sizes(), strides());
    }
  }
  version_counter().fetch_add(1, std::memory_order_relaxed);
}

Tensor Tensor::view_as_strided(IntList sizes, IntList strides, int64_t offset) const {
  Tensor view = over(storage(), dtype(), sizes, strides, offset);
  view.impl_->version = impl_->version;
  view.impl_->inference = impl_->inference;
  view.impl_->layers = impl_->layers & bit(Layer::Conjugate);
  // A view made with grad mode off must not pick up its base's history later.
  view.impl_->severed = impl_->severed || (requires_grad() && !is_grad_enabled());
  if (!view.impl_->severed) view.impl_->base = impl_->base ? impl_->base : impl_;
  return view;
}

Tensor Tensor::detached() const {
  Ref<TensorImpl> impl = new_impl(dtype(), device(), sizes(), strides(), offset());
  impl->storage = storage();
  impl->version = impl_->version;
  impl->inference = impl_->inference;
  impl->layers = impl_->layers & bit(Layer::Conjugate);
  return Tensor(std::move(impl));
}

Tensor Tensor::untracked() const {
  Tensor alias = detached();
  alias.impl_->version = make_ref<TensorImpl::Version>();
  return alias;
}

void Tensor::rebind(Ref<Storage> storage, DType dtype, IntList sizes, IntList strides,
                    int64_t offset) const {
  // Built aside, so that a refused geometry changes nothing. What it takes over is released last,
  // since that may run Python code.
  const Tensor fresh = over(std::move(storage), dtype, sizes, strides, offset);
  RunningOp::check_rebinding(*this, fresh);
  TensorImpl& from = *fresh.impl_;
  TensorImpl& to = *impl_;
  if (to.storage != from.storage) {
    if (!to.version) {
      auto counter = make_ref<TensorImpl::Version>();
      counter->count = version();
      to.version = std::move(counter);
    }
    std::swap(to.base, from.base);
  }
  to.dtype = from.dtype;
  to.device = from.device;
  to.contiguous = from.contiguous;
  to.offset = from.offset;
  to.numel = from.numel;
  to.extent = from.extent;
  to.sizes = from.sizes;
  to.strides = from.strides;
  std::swap(to.storage, from.storage);
}

void Tensor::resize(IntList sizes) const {
  if (sizes == this->sizes()) return;
  checked_product(sizes);
  const Shape strides = contiguous_strides(sizes);
  const int64_t extent = new_impl(dtype(), device(), sizes, strides, offset())->extent;
  if (extent > storage()->bytes()) storage()->resize(extent);
  rebind(storage(), dtype(), sizes, strides, offset());
  count_change(*this);
}

Shape strides_for(IntList sizes, MemoryFormat format) {
  checked_product(sizes);
  if (format == MemoryFormat::Contiguous) return contiguous_strides(sizes);
  if (format == MemoryFormat::Preserve) fail("preserve_format needs a tensor to take after");
  if (sizes.size() != rank_of(format)) {
    fail("this channels-last format needs {} dimensions, but got shape {}", rank_of(format), sizes);
  }
  return strides_in_order(sizes, sizes.size() == 4 ? Shape{0, 2, 3, 1} : Shape{0, 2, 3, 4, 1});
}

Shape dense_strides_like(IntList sizes, IntList strides) {
  return dense_strides_like_all(sizes, {strides});
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device() || a.device().is_meta() || a.numel() == 0 || b.numel() == 0) {
    return false;
  }
  if (is_marked_conjugate(a) || is_marked_conjugate(b))
    return may_overlap(unmarked(a), unmarked(b));
  // Addresses are compared, since two storages may wrap the same foreign memory.
  return a.data() < b.storage()->data() + b.impl()->extent &&
         b.data() < a.storage()->data() + a.impl()->extent;
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (is_marked_conjugate(a) || is_marked_conjugate(b)) {
    return is_marked_conjugate(a) == is_marked_conjugate(b) &&
           same_elements(unmarked(a), unmarked(b));
  }
  return a.device() == b.device() && a.dtype() == b.dtype() && a.sizes() == b.sizes() &&
         a.data() == b.data() && same_strides(a.sizes(), a.strides(), b.strides());
}

}  // namespace rushlight
