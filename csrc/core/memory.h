// Aligned blocks of memory. Large ones are kept while a loop reuses them, because fresh pages cost a fault
// each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace penlight {

constexpr size_t kAlignment = 64;

// Both are safe on any thread. allocate() throws when the system has no room.
void* allocate(size_t bytes);
void release(void* block, size_t bytes) noexcept;

// Gives every kept block back to the system.
void empty_cache();

// Uninitialised working memory for the length of a scope.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : count_(count), data_(static_cast<T*>(allocate(count * sizeof(T)))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { release(data_, count_ * sizeof(T)); }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }
  std::span<T> span() const { return {data_, count_}; }

 private:
  size_t count_;
  T* data_;
};

}  // namespace penlight
