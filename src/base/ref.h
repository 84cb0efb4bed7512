#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace rushlight {

/// The base of objects that Ref shares. A new object has one reference.
class Shared {
 public:
  Shared() = default;
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;

  void retain() const { references_.fetch_add(1, std::memory_order_relaxed); }
  void release() const {
    // A sole owner cannot race with anyone, so it skips the locked instruction.
    if (is_unique() || references_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }
  bool is_unique() const { return references_.load(std::memory_order_acquire) == 1; }

 protected:
  virtual ~Shared() = default;
  virtual void destroy() const { delete this; }

 private:
  mutable std::atomic<uint32_t> references_ = 1;
};

/// A counted reference, one pointer wide. T needs `retain` and `release`.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : Ref(share(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <class Derived>
  Ref(Ref<Derived> other) : object_(other.leak()) {}
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }

  /// Takes over a reference that the caller owns.
  static Ref adopt(T* object) {
    Ref result;
    result.object_ = object;
    return result;
  }
  static Ref share(T* object) {
    if (object != nullptr) object->retain();
    return adopt(object);
  }
  T* leak() { return std::exchange(object_, nullptr); }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  friend bool operator==(const Ref& a, const Ref& b) { return a.object_ == b.object_; }

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace rushlight
