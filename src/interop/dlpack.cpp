#include "rushlight/interop/dlpack.h"

#include "rushlight/backends/plugin/library.h"
#include "rushlight/base/device_types.h"
#include "rushlight/interop/exposure.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/tensor/conjugation.h"

namespace rushlight::dlpack {
namespace {

constexpr uint8_t code_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case BFloat16: return 4;
    case Float8E3M4: return 7;
    case Float8E4M3: return 8;
    case Float8E4M3B11FNUZ: return 9;
    case Float8E4M3FN: return 10;
    case Float8E4M3FNUZ: return 11;
    case Float8E5M2: return 12;
    case Float8E5M2FNUZ: return 13;
    case Float8E8M0FNU: return 14;
    case Float6E2M3FNPacked: return 15;
    case Float6E3M2FNPacked: return 16;
    case Float4E2M1FNX2: return 17;
    default: break;
  }
  if (is_integer(dtype)) return is_signed(dtype) ? 0 : 1;
  if (is_float(dtype)) return 2;
  return is_complex(dtype) ? 5 : 6;
}

/// The bits of one number.
constexpr uint8_t bits_of(DType dtype) {
  return is_packed(dtype) ? 1 + info(dtype).exponent_bits + info(dtype).mantissa_bits
                          : 8 * size_of(dtype);
}

/// Counts a row-packed geometry in units of `to` bits instead of `from` bits.
void change_unit(Shape& shape, Shape& strides, int64_t from, int64_t to) {
  const bool empty = checked_product(shape) == 0;
  const auto convert = [&](int64_t& count) {
    if (__builtin_mul_overflow(count, from, &count) || count % to != 0) {
      fail<BufferError>("the rows of packed numbers must start and end on whole bytes and numbers");
    }
    count /= to;
  };
  if (shape.empty() || (!empty && shape.back() > 1 && strides.back() != 1)) {
    fail<BufferError>(
        "packed numbers need a contiguous last dimension, but have shape {} and strides {}", shape,
        strides);
  }
  convert(shape.back());
  strides.back() = 1;
  for (size_t i = 0; i + 1 < shape.size(); ++i) {
    if (!empty && shape[i] > 1) convert(strides[i]);
  }
}

template <class Managed>
struct Export {
  explicit Export(const Tensor& tensor) : exposure(tensor.storage()) {
    managed.view = view_of(tensor, shape, strides);
    managed.context = this;
    managed.deleter = [](Managed* self) {
      around_deleters([&] { delete static_cast<Export*>(self->context); });
    };
  }

  Managed managed{};
  Exposure exposure;
  Shape shape;
  Shape strides;
};

template <class Managed>
class Import final : public Shared {
 public:
  explicit Import(Managed* managed) : managed_(managed) {}
  ~Import() override {
    if (managed_->deleter != nullptr) around_deleters([&] { managed_->deleter(managed_); });
  }

 private:
  Managed* managed_;
};

Shape checked_shape(const View& view) {
  if (view.rank < 0 || view.rank > kMaxRank) {
    fail<BufferError>("the tensor's rank is {}, but must be from 0 to {}", view.rank, kMaxRank);
  }
  if (view.rank > 0 && view.shape == nullptr) fail<BufferError>("the tensor's shape is null");
  Shape shape = IntList(view.shape, view.rank);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) {
      fail<BufferError>("the shape {} has a negative size, or too many elements", shape);
    }
  }
  return shape;
}

Shape checked_strides(const View& view, IntList shape) {
  if (view.strides == nullptr || product(shape) == 0) return contiguous_strides(shape);
  Shape strides = IntList(view.strides, view.rank);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (strides[i] < 0 && shape[i] > 1) {
      fail<BufferError>("tensors cannot have the negative strides {}; pass a copy",
                        IntList(view.strides, view.rank));
    }
    strides[i] = std::max<int64_t>(strides[i], 0);
  }
  return strides;
}

/// How many bytes lie from the first element to the end of the last.
int64_t checked_extent(IntList shape, IntList strides, DType dtype) {
  if (product(shape) == 0) return 0;
  int64_t extent = 1;
  bool overflow = false;
  for (size_t i = 0; i < shape.size(); ++i) {
    int64_t span = 0;
    overflow |= __builtin_mul_overflow(shape[i] - 1, strides[i], &span);
    overflow |= __builtin_add_overflow(extent, span, &extent);
  }
  if (overflow || __builtin_mul_overflow(extent, size_of(dtype), &extent)) {
    fail<BufferError>("the size overflows for shape {} and strides {}", shape, strides);
  }
  return extent;
}

void* checked_address(const View& view, int64_t extent, DType dtype) {
  if (extent == 0) return nullptr;
  if (view.data == nullptr) fail<BufferError>("the tensor has elements, but its data is null");
  uintptr_t first = 0;
  intptr_t end = 0;
  if (__builtin_add_overflow(reinterpret_cast<uintptr_t>(view.data), view.byte_offset, &first) ||
      __builtin_add_overflow(first, extent, &end)) {
    fail<BufferError>("the byte offset {} overflows the address", view.byte_offset);
  }
  if (first % size_of(view.device.kind == DeviceKind::Cpu ? real_type(dtype) : dtype) != 0) {
    fail<BufferError>("the address {:#x} is misaligned for {}; pass a copy", first, dtype);
  }
  return static_cast<std::byte*>(view.data) + view.byte_offset;
}

DeviceType plugin_with(DeviceKind kind) {
  const auto number = static_cast<int32_t>(kind);
  std::optional<DeviceType> found;
  for (int i = kBuiltInDeviceTypes; i < device_type_count() && number != 0; ++i) {
    const auto type = static_cast<DeviceType>(i);
    if (plugin::Library::of(type)->dlpack_type() != number) continue;
    if (found) fail<BufferError>("DLPack's device type {} could be {} or {}", number, *found, type);
    found = type;
  }
  if (!found) fail<BufferError>("DLPack's device type {} is not supported", number);
  return *found;
}

}  // namespace

void (*around_deleters)(FunctionRef<void()>) = [](FunctionRef<void()> release) { release(); };

Place place_of(Device device) {
  if (device.is_cpu()) return {DeviceKind::Cpu, 0};
  if (device.is_cuda()) return {DeviceKind::Cuda, device.index};
  if (const auto* library = plugin::Library::of(device.type);
      library != nullptr && library->dlpack_type() != 0) {
    return {static_cast<DeviceKind>(library->dlpack_type()), device.index};
  }
  fail<BufferError>("DLPack cannot hold a tensor that is on {}", device);
}

Device device_at(Place place) {
  using enum DeviceKind;
  if (place.id < 0) fail<BufferError>("the device id {} is negative", place.id);
  if (place.kind == Cpu || place.kind == CudaHost) return kCPU;
  const DeviceType type =
      place.kind == Cuda || place.kind == CudaManaged ? DeviceType::CUDA : plugin_with(place.kind);
  if (place.id >= kMaxDevicesOfAType) fail<BufferError>("there is no device {}:{}", type, place.id);
  const Device device = make_device(type, place.id);
  runtime::backend(device);
  return device;
}

ElementType element_type(DType dtype) {
  return {code_of(dtype), bits_of(dtype), static_cast<uint16_t>(bits_of(dtype) == 4 ? 2 : 1)};
}

DType dtype_of(ElementType type) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (code_of(dtype) != type.code || bits_of(dtype) != type.bits) continue;
    if (type.lanes == 1 || (is_packed(dtype) && type.lanes > 0)) return dtype;
  }
  fail<BufferError>("there is no dtype for DLPack's code {} with {} bits and {} lanes",
                    int{type.code}, int{type.bits}, int{type.lanes});
}

View view_of(const Tensor& tensor, Shape& shape, Shape& strides) {
  if (is_marked_conjugate(tensor)) {
    fail<BufferError>(
        "a lazily conjugated or negated tensor cannot be exported; call "
        "resolve_conj() or resolve_neg() first");
  }
  // DLPack has no way to name a plug-in's streams, so the consumer gets finished values.
  if (is_plugin(tensor.device().type)) runtime::accelerator(tensor.device()).wait_for_all_streams();
  const ElementType type = element_type(tensor.dtype());
  shape = tensor.sizes();
  strides = tensor.strides();
  if (type.bits * type.lanes % 8 != 0) change_unit(shape, strides, 8, type.bits);
  return {.data = tensor.data(),
          .device = place_of(tensor.device()),
          .rank = static_cast<int32_t>(shape.size()),
          .type = type,
          .shape = shape.data(),
          .strides = strides.data()};
}

Versioned* export_versioned(const Tensor& tensor, uint64_t flags) {
  Versioned& managed = (new Export<Versioned>(tensor))->managed;
  managed.version = kVersion;
  managed.flags = flags | (tensor.storage()->is_read_only() ? kReadOnly : 0);
  return &managed;
}

Legacy* export_legacy(const Tensor& tensor) {
  if (tensor.storage()->is_read_only()) {
    fail<BufferError>("a read-only tensor needs DLPack 1.0 or later, which can say so");
  }
  return &(new Export<Legacy>(tensor))->managed;
}

Tensor import_tensor(Versioned* managed) {
  Ref<Shared> owner = make_ref<Import<Versioned>>(managed);
  const auto [major, minor] = managed->version;
  if (major != kVersion.major) fail<BufferError>("DLPack {}.{} is not supported", major, minor);
  if (minor >= 2 && managed->view.rank > 0 && managed->view.strides == nullptr) {
    fail<BufferError>("the strides are null, which DLPack {}.{} forbids", major, minor);
  }
  return import_view(managed->view, std::move(owner), managed->flags);
}

Tensor import_tensor(Legacy* managed) {
  return import_view(managed->view, make_ref<Import<Legacy>>(managed), 0);
}

Tensor import_view(const View& view, Ref<Shared> owner, uint64_t flags) {
  const Device device = device_at(view.device);
  DType dtype = dtype_of(view.type);
  Shape shape = checked_shape(view);
  Shape strides = checked_strides(view, shape);
  if (is_packed(dtype) && (flags & kPadded) != 0) {
    if (view.type.lanes != 1) fail<BufferError>("padded numbers must have one lane");
    if (shape.empty() || shape.back() % 8 * view.type.bits % 8 != 0) {
      fail<BufferError>("the rows of shape {} do not pack into whole bytes of {}", shape, dtype);
    }
    dtype = DType::UInt8;
  } else if (const int bits = view.type.bits * view.type.lanes; is_packed(dtype) && bits != 8) {
    change_unit(shape, strides, bits, 8);
  }
  const int64_t extent = checked_extent(shape, strides, dtype);
  void* data = checked_address(view, extent, dtype);
  return Tensor::over(
      make_ref<Storage>(device, data, extent, std::move(owner), (flags & kReadOnly) != 0), dtype,
      shape, strides, 0);
}

}  // namespace rushlight::dlpack
