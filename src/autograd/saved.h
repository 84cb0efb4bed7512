#pragma once

#include "rushlight/autograd/node.h"

namespace rushlight::autograd {

/// Keeps saved tensors in some other form, to offload or recompute them.
class SavedHooks : public Shared {
 public:
  struct Packed : Shared {
    virtual Tensor unpack() const = 0;
    Edge history;  ///< Where the gradient of a saved input goes.
  };

  virtual Ref<Packed> pack(const Tensor& tensor) = 0;
};

/// The innermost hooks get what this thread saves.
void push_saved_hooks(Ref<SavedHooks> hooks);
void pop_saved_hooks();

/// A tensor kept for the backward pass.
class Saved {
 public:
  Saved() = default;
  explicit Saved(Tensor input);
  /// For result `index` of `node`, which will own this and so must not be kept alive by it.
  Saved(const Tensor& result, Node& node, uint32_t index);

  /// Undefined if that is what was saved. Raises if the tensor was changed in place since.
  Tensor operator*() const;

  /// How many tensors this thread has saved, which tells whether a derivative saved any.
  static uint64_t count();
  /// The storage that this thread's in-place op is about to overwrite. Its views are saved as
  /// copies.
  static const Storage*& doomed_storage();

 private:
  void keep(Tensor tensor);

  Tensor tensor_;
  Ref<SavedHooks::Packed> packed_;
  Node* producer_ = nullptr;
  uint32_t index_ = 0;
  uint32_t version_ = 0;
};

}  // namespace rushlight::autograd
