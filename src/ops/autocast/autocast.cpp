#include "rushlight/ops/autocast/autocast.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "rushlight/autograd/history.h"
#include "rushlight/base/device_types.h"
#include "rushlight/ops/creation/copy.h"

namespace rushlight::ops {
namespace {

enum class Policy : uint8_t {
  Unchanged,
  Lower,    ///< Products, which are quicker in the narrow type and accumulate in float32 anyway.
  Float32,  ///< Ops that need the range or the precision.
  Widest,   ///< Ops whose arguments must agree.
  Refused,
};

struct Group {
  Policy on_cpu;
  Policy on_cuda;
  std::string_view ops;  ///< Each between spaces.
};

using enum Policy;

/// Functions that are written in Python get their policy from `nn/functional/_autocast.py`.
constexpr Group kGroups[] = {
    {Lower, Lower,
     " addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
     "conv_transpose3d convolution einsum inner linalg_vecdot linear matmul mm prelu "
     "scaled_dot_product_attention "},
    {Unchanged, Lower, " addmv addr chain_matmul linalg_multi_dot mv "},
    {Lower, Widest, " tensordot "},
    {Float32, Float32,
     " binary_cross_entropy_with_logits cdist cross_entropy_loss ctc_loss huber_loss kl_div "
     "l1_loss mse_loss nll_loss nll_loss_nd prod smooth_l1_loss "},
    {Float32, Unchanged,
     " adaptive_avg_pool3d avg_pool3d fake_quantize_per_tensor_affine max_pool3d nanquantile "
     "quantile trace "
     // Linear algebra.
     "cholesky cholesky_inverse cholesky_solve geqrf inverse linalg_cholesky linalg_cholesky_ex "
     "linalg_cond linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh "
     "linalg_householder_product linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank "
     "linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv linalg_tensorsolve "
     "lu_solve orgqr ormqr pinverse qr svd triangular_solve "
     // Complex numbers, which bfloat16 cannot make.
     "fft_fft fft_fft2 fft_fftn fft_hfft fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft "
     "fft_irfft2 fft_irfftn fft_rfft fft_rfft2 fft_rfftn polar view_as_complex "},
    {Unchanged, Float32,
     " acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm layer_norm "
     "linalg_matrix_norm linalg_norm linalg_vector_norm log log10 log1p log2 log_softmax "
     "logsumexp native_layer_norm pow reciprocal renorm rms_norm rsqrt sinh softmax softplus "
     "square sum tan "},
    {Float32, Refused, " binary_cross_entropy "},
    {Widest, Unchanged, " index_copy "},
    {Unchanged, Widest, " addcdiv addcmul atan2 bilinear cross dot index_put scatter_add "},
};

/// A converted leaf, and what must not have changed for it to be still right.
struct Converted {
  Tensor source;
  Ref<Storage> storage;
  uint32_t version;
  Tensor copy;
};

using Cache = std::unordered_map<const TensorImpl*, Converted>;

constinit thread_local std::array settings = [] {
  std::array<Autocast, kMostDeviceTypes> first{};
  first.fill({false, DType::Float16});
  first[static_cast<int>(DeviceType::CPU)].dtype = DType::BFloat16;
  return first;
}();
/// Null while caching is off. A plain pointer, so that no tensor is freed as the thread exits.
thread_local Cache* cache = nullptr;

Autocast& setting_of(DeviceType type) {
  if (type != DeviceType::CPU && !is_accelerator(type))
    fail("autocast does not support the device type '{}'", type);
  return settings[static_cast<int>(type)];
}

const Group* group_of(const Operator& op) {
  static const auto groups = [] {
    std::unordered_map<const Operator*, const Group*> found;
    for (const Operator* each : all_operators()) {
      const std::string word = format(" {} ", each->name());
      for (const Group& group : kGroups) {
        if (group.ops.find(word) != std::string_view::npos) found[each] = &group;
      }
    }
    return found;
  }();
  const auto entry = groups.find(&op);
  return entry != groups.end() ? entry->second : nullptr;
}

bool is_eligible(const Tensor& tensor) {
  const Device device = tensor.device();
  return is_float(tensor.dtype()) && tensor.dtype() != DType::Float64 &&
         settings[static_cast<int>(device.type)].enabled;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (cache == nullptr || tensor.dtype() != DType::Float32 || dtype == DType::Float32 ||
      tensor.layers() != bit(Layer::Autograd) || !autograd::is_leaf(tensor)) {
    return to_dtype(tensor, dtype);
  }
  if (const auto known = cache->find(tensor.impl()); known != cache->end()) {
    const Converted& entry = known->second;
    if (entry.storage == tensor.storage() && entry.version == tensor.version() &&
        entry.copy.dtype() == dtype && entry.copy.sizes() == tensor.sizes() &&
        entry.copy.requires_grad() == is_grad_enabled()) {
      return entry.copy;
    }
  }
  Tensor copy = to_dtype(tensor, dtype);
  (*cache)[tensor.impl()] = {tensor, tensor.storage(), tensor.version(), copy};
  return copy;
}

Results autocast_layer(const Call& call) {
  // An op's policy covers the ops that it is made of.
  const Suppressing inside(bit(Layer::Autocast));
  const Group* group = call.in_place ? nullptr : group_of(call.op);
  std::optional<DeviceType> type;
  bool any_float32 = false;
  for (const Box& argument : group != nullptr ? call.arguments : List<Box>()) {
    for (const Tensor& tensor : argument.tensors()) {
      if (!tensor.defined() || !is_eligible(tensor)) continue;
      if (!type || type == DeviceType::CPU) type = tensor.device().type;
      any_float32 |= tensor.dtype() == DType::Float32;
    }
  }
  const Policy policy =
      !type ? Unchanged : (*type == DeviceType::CPU ? group->on_cpu : group->on_cuda);
  if (policy == Unchanged || (policy == Widest && !any_float32)) return call.proceed();
  if (policy == Refused) {
    fail("{} is unsafe to autocast; use binary_cross_entropy_with_logits on the logits",
         call.op.name());
  }
  const DType dtype = policy == Lower ? setting_of(*type).dtype : DType::Float32;
  const MappedArguments arguments(call.arguments, [&](const Tensor& tensor, size_t) {
    return is_eligible(tensor) && tensor.device().type == *type ? converted(tensor, dtype) : tensor;
  });
  return call.op.call(arguments.boxes);
}

const LayerHandler kAutocastLayer{Layer::Autocast, autocast_layer};

}  // namespace

Autocast autocast(DeviceType type) { return setting_of(type); }

void set_autocast(DeviceType type, Autocast setting) {
  if (!is_float(setting.dtype))
    fail("autocast needs a floating point dtype, but got {}", setting.dtype);
  setting_of(type) = setting;
  thread_state().forced &= ~bit(Layer::Autocast);
  if (std::any_of(settings.begin(), settings.end(), [](Autocast each) { return each.enabled; }))
    thread_state().forced |= bit(Layer::Autocast);
}

bool set_autocast_caching(bool enabled) {
  const bool before = cache != nullptr;
  if (enabled != before) delete std::exchange(cache, enabled ? new Cache : nullptr);
  return before;
}

}  // namespace rushlight::ops
