// A short list of sizes or strides, held inline for the usual ranks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>

#include "core/errors.h"

namespace penlight {

constexpr int kMostDims = 64;

class Dims {
 public:
  Dims() = default;
  explicit Dims(int64_t count, int64_t value = 0) {
    reserve(count);
    for (int at = 0; at < count; ++at) data()[at] = value;
    size_ = count;
  }
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  Dims(const int64_t* first, const int64_t* last) {
    for (; first != last; ++first) push_back(*first);
  }
  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {
    if (this == &other) return *this;
    if (other.heap_ || heap_) {
      reserve(other.size_);
      std::copy(other.begin(), other.end(), data());
    } else {
      std::memcpy(inline_, other.inline_, sizeof inline_);
    }
    size_ = other.size_;
    return *this;
  }
  ~Dims() { delete[] heap_; }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return heap_ ? heap_ : inline_; }
  const int64_t* data() const { return heap_ ? heap_ : inline_; }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](int at) { return data()[at]; }
  int64_t operator[](int at) const { return data()[at]; }
  int64_t& back() { return data()[size_ - 1]; }
  int64_t back() const { return data()[size_ - 1]; }

  void push_back(int64_t value) {
    reserve(size_ + 1);
    data()[size_++] = value;
  }
  void insert(int at, int64_t value) {
    push_back(value);
    for (int place = size_ - 1; place > at; --place) std::swap(data()[place], data()[place - 1]);
  }
  void erase(int at) {
    for (--size_; at < size_; ++at) data()[at] = data()[at + 1];
  }

  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int at = 0; at < size_; ++at) {
      if ((*this)[at] != other[at]) return false;
    }
    return true;
  }

 private:
  static constexpr int kInline = 5;

  void reserve(int64_t count) {
    if (count > kInline) spill(count);
  }
  [[gnu::noinline]] void spill(int64_t count) {
    if (count > kMostDims) fail("a tensor can have at most ", kMostDims, " dimensions");
    if (heap_) return;
    heap_ = new int64_t[kMostDims];
    std::memcpy(heap_, inline_, sizeof inline_);
  }

  int64_t inline_[kInline] = {};
  int64_t* heap_ = nullptr;
  int size_ = 0;
};

std::string describe(const Dims& dims);

}  // namespace penlight
