#pragma once

// How an op declares and launches a tile kernel:
//
//   void scale_rows(Array in, Array out, Tile factor, int64_t block) { ... }
//   const Kernel kScaleRows{"scale_rows", scale_rows};
//
//   kScaleRows.launch({rows}, input, output, Argument(factor, DType::Float32), 256);
//
// | The kernel takes       | The launch gives | Specialised on                         |
// |------------------------|------------------|----------------------------------------|
// | Array                  | Tensor, Strided  | dtype, rank, stride class, GPU alignment |
// | Tile                   | Argument         | dtype                                  |
// | List<Array>, List<Tile> | lists of those  | the same, and the length               |
// | anything else          | the same type    | its value: never pass an exact size    |

#include <cstring>
#include <tuple>
#include <vector>

#include "rushlight/ir/array.h"
#include "rushlight/ir/control.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/tensor/tensor.h"

namespace rushlight::ops {

using ir::Array;
using ir::Grid;
using ir::Tile;
using ir::Tiles;

/// A tensor's memory under some geometry, without the cost of making a view. For an undefined
/// tensor the kernel gets an Array whose `base` is not `defined()`.
///
/// The kernel sees a constant 1 or 0 for the last stride if it is that (a last size of 1 counts as
/// stride 1), and failing that a constant 1 for the stride before it.
struct Strided {
  Strided(const Tensor& tensor);
  /// `offset` counts elements from the tensor's first.
  Strided(const Tensor& tensor, IntList sizes, IntList strides, int64_t offset = 0);

  /// The same array, with no kernel specialised on its strides or its alignment.
  Strided unspecialised() && {
    specialised = false;
    return std::move(*this);
  }

  Storage* storage = nullptr;
  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  bool specialised = true;
  Shape sizes;
  Shape strides;
};

/// A scalar that a kernel receives at run time.
struct Argument {
  Argument() = default;
  /// An i64.
  Argument(int64_t value) : bits(value) {}
  Argument(const Scalar& value, DType dtype)
      : bits((is_complex(dtype) ? Scalar(value.real()) : value).bits(real_type(dtype))),
        imaginary_bits(is_complex(dtype) ? Scalar(value.imag()).bits(real_type(dtype)) : 0),
        dtype(dtype) {}

  uint64_t bits = 0;
  uint64_t imaginary_bits = 0;
  DType dtype = DType::Int64;
};

/// The chip behind `device`, for choosing block sizes. The meta device gets the CPU's.
const runtime::Chip& chip(Device device);
/// How many programs `device` can run at once.
int64_t parallelism(Device device);

/// What a GPU's thread moves at once. Kernels are specialised on this alignment.
inline constexpr int64_t kVectorBytes = 16;

/// The options of the kernel being built. They start with `streaming` set.
ir::Options& kernel_options();
/// Renames the kernel being built, for a skeleton that serves many ops.
void name_kernel(std::string_view name);

namespace detail {

/// Collects the key and the arguments of one launch.
class Launch {
 public:
  Launch(const void* kernel, std::string_view name);

  void add(const Strided& array);
  void add(const Argument& argument);
  void add_word(uint64_t word) { key_.push_back(word); }
  /// `build` runs only if no such kernel has been loaded.
  void run(const Grid& grid, FunctionRef<void()> build);

  static Array declare(const Strided& array);
  static Tile declare(const Argument& argument);

 private:
  const runtime::Executable* load(FunctionRef<void()> build);

  std::string_view name_;
  SmallVector<uint64_t, 24> key_;
  SmallVector<ir::Slot, 48> slots_;
  SmallVector<Storage*, 8> storages_;
};

/// A compile-time constant.
template <class T>
struct Passing {
  static_assert(std::has_unique_object_representations_v<T>,
                "a kernel's constants are compared by their bytes: no floats, no padding");
  using Host = T;

  static void add(Launch& launch, const T& value) {
    uint64_t words[(sizeof(T) + 7) / 8] = {};  // NOLINT(bugprone-sizeof-expression)
    std::memcpy(words, static_cast<const void*>(&value),
                sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    for (const uint64_t word : words) launch.add_word(word);
  }
  static T declare(const T& value) { return value; }
};

template <class Given>
struct PassingAtRunTime {
  using Host = const Given&;

  static void add(Launch& launch, const Given& value) { launch.add(value); }
  static auto declare(const Given& value) { return Launch::declare(value); }
};

template <>
struct Passing<Array> : PassingAtRunTime<Strided> {};
template <>
struct Passing<Tile> : PassingAtRunTime<Argument> {};

template <class T>
struct Passing<List<T>> {
  using Host = List<std::remove_cvref_t<typename Passing<T>::Host>>;

  static void add(Launch& launch, Host items) {
    launch.add_word(items.size());
    for (const auto& item : items) Passing<T>::add(launch, item);
  }
  static std::vector<T> declare(Host items) {
    std::vector<T> declared;
    for (const auto& item : items) declared.push_back(Passing<T>::declare(item));
    return declared;
  }
};

template <class Parameter>
using PassingOf = Passing<std::remove_cvref_t<Parameter>>;

}  // namespace detail

template <class... Parameters>
class Kernel {
 public:
  constexpr Kernel(std::string_view name, void (*body)(Parameters...)) : name_(name), body_(body) {}

  /// Runs on the device of the arrays, and raises if they are on several. An empty grid or the meta
  /// device runs nothing. On a CPU a grid of one stays on this thread, so give small work one
  /// program. On a GPU, a `grid.y` or `grid.z` past 65535 takes several launches.
  void launch(const Grid& grid, typename detail::PassingOf<Parameters>::Host... arguments) const {
    detail::Launch launch(this, name_);
    (detail::PassingOf<Parameters>::add(launch, arguments), ...);
    launch.run(grid, [&] {
      // Braces, because parameters must be declared in order.
      std::apply(body_, std::tuple<decltype(detail::PassingOf<Parameters>::declare(arguments))...>{
                            detail::PassingOf<Parameters>::declare(arguments)...});
    });
  }

 private:
  std::string_view name_;
  void (*body_)(Parameters...);
};

}  // namespace rushlight::ops
