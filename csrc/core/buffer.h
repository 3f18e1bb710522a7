// A block of memory that stays put for as long as anything holds it.
#pragma once

#include <atomic>
#include <memory>

#include "core/memory.h"
#include "platform/memory_lock.h"

namespace penlight {

struct PreparedForms;

class Buffer {
 public:
  explicit Buffer(int64_t bytes) : data_(static_cast<char*>(allocate(bytes))), bytes_(bytes) {}
  // Memory that `owner` keeps alive.
  Buffer(void* data, int64_t bytes, std::shared_ptr<void> owner, bool read_only)
      : data_(static_cast<char*>(data)),
        bytes_(bytes),
        owner_(std::move(owner)),
        read_only_(read_only),
        exposed_(true) {}
  // Memory on an accelerator, which is the library's own although `block` is what frees it.
  Buffer(void* address, int64_t bytes, std::shared_ptr<void> block)
      : data_(static_cast<char*>(address)), bytes_(bytes), owner_(std::move(block)), is_own_block_(true) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (!owner_) release(data_, bytes_);
  }

  char* data() const { return data_; }
  int64_t bytes() const { return bytes_; }
  bool is_borrowed() const { return owner_ && !is_own_block_; }
  bool is_read_only() const { return read_only_; }

  // Whether code outside the library has the address, and so can write unseen.
  bool is_exposed() const { return exposed_; }
  void expose() { exposed_ = true; }

  // Whether the memory came through a fork, and so may share its pages with another process.
  bool is_inherited() const { return forks_before_ != forks_behind; }

  uint64_t writes() const { return writes_; }
  void count_write() {
    writes_.store(writes_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  void continue_count(const Buffer& former) { writes_ = former.writes() + 1; }

  // These belong to python/deferral.cpp, and the GIL guards them.
  bool is_pending = false;  // its values are yet to be computed
  int pending_reads = 0, lent_for_writing = 0;

  std::shared_ptr<PreparedForms> prepared;  // belongs to core/prepared.cpp

 private:
  char* data_;
  int64_t bytes_;
  std::shared_ptr<void> owner_;
  uint32_t forks_before_ = forks_behind;
  bool read_only_ = false;
  bool is_own_block_ = false;
  std::atomic<bool> exposed_{false};
  std::atomic<uint64_t> writes_{0};
};

}  // namespace penlight
