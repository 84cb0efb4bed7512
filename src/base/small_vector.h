#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

namespace rushlight {

/// A read-only view of consecutive elements. Unlike std::span it binds to a braced list, so it
/// must not outlive the call that it is passed to.
template <class T>
class List {
 public:
  using value_type = T;

  constexpr List() = default;
  constexpr List(const T* data, size_t size) : data_(data), size_(size) {}
  constexpr List(const std::initializer_list<T>& items) : List(items.begin(), items.size()) {}
  template <class Container>
    requires std::is_same_v<typename Container::value_type, T>
  constexpr List(const Container& items) : data_(items.data()), size_(items.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T& operator[](size_t i) const { return data_[i]; }
  constexpr const T& front() const { return data_[0]; }
  constexpr const T& back() const { return data_[size_ - 1]; }
  constexpr List slice(size_t start, size_t count) const { return List(data_ + start, count); }
  constexpr List first(size_t count) const { return slice(0, count); }
  constexpr List last(size_t count) const { return slice(size_ - count, count); }
  constexpr List drop_front(size_t count = 1) const { return last(size_ - count); }
  constexpr List drop_back(size_t count = 1) const { return first(size_ - count); }

  friend constexpr bool operator==(List a, List b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

/// A vector that holds its first N elements in place, which keeps shapes off the heap.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;

  // Written out so that value-initialisation does not clear the buffer.
  SmallVector() {}  // NOLINT(modernize-use-equals-default)
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> items) { append(items); }
  SmallVector(List<T> items) { append(items); }
  SmallVector(const SmallVector& other) { append(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      take(other);
    }
    return *this;
  }

  T* data() { return data_; }
  const T* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& front() const { return data_[0]; }
  const T& back() const { return data_[size_ - 1]; }
  List<T> list() const { return {data_, size_}; }

  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(count);
    }
  }
  void push_back(T value) {
    reserve(size_t{size_} + 1);
    new (data_ + size_) T(std::move(value));
    ++size_;
  }
  void pop_back() { data_[--size_].~T(); }
  /// `items` must not point into this vector.
  void append(List<T> items) {
    reserve(size_ + items.size());
    T* to = end();
    for (const T& item : items) new (to++) T(item);
    size_ += items.size();
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    reserve(count);
    for (size_t i = size_; i < count; ++i) new (data_ + i) T(value);
    size_ = count;
  }
  void clear() {
    for (T& item : *this) item.~T();
    size_ = 0;
  }
  void insert_at(size_t index, T value) {
    push_back(std::move(value));
    for (size_t i = size_ - 1; i > index; --i) std::swap(data_[i], data_[i - 1]);
  }
  void erase_at(size_t index) {
    for (size_t i = index; i + 1 < size_; ++i) data_[i] = std::move(data_[i + 1]);
    pop_back();
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return a.list() == b.list();
  }

 private:
  T* buffer() { return reinterpret_cast<T*>(buffer_); }

  [[gnu::noinline]] void grow(size_t count) {
    const size_t capacity = count > 2 * size_t{capacity_} ? count : 2 * size_t{capacity_};
    T* larger = static_cast<T*>(::operator new(capacity * sizeof(T)));
    for (size_t i = 0; i < size_; ++i) new (larger + i) T(std::move(data_[i]));
    release();
    data_ = larger;
    capacity_ = capacity;
  }

  void release() {
    for (T& item : *this) item.~T();
    if (data_ != buffer()) ::operator delete(data_);
  }

  void take(SmallVector& other) {
    size_ = other.size_;
    capacity_ = other.capacity_;
    if (other.data_ == other.buffer()) {
      data_ = buffer();
      for (size_t i = 0; i < size_; ++i) new (data_ + i) T(std::move(other.data_[i]));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.buffer());
      other.size_ = 0;
      other.capacity_ = N;
    }
  }

  T* data_ = buffer();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte buffer_[N * sizeof(T)];
};

}  // namespace rushlight
