#include "core/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/errors.h"
#include "core/ledger.h"

namespace penlight {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLargeBytes = SIZE_MAX;  // the sanitizer only watches blocks from malloc
#else
constexpr size_t kLargeBytes = 64 << 10;
#endif
constexpr size_t kHugePageBytes = 2 << 20;
constexpr size_t kLargestBlock = size_t{1} << 47;
constexpr size_t kMostKeptBytes = size_t{1} << 30;
constexpr size_t kMostKeptBlocks = 1024;
constexpr size_t kSpareBytes = 16 << 20;

[[noreturn]] void out_of_memory(size_t bytes) { fail("out of memory: could not allocate ", bytes, " bytes"); }

// Eight sizes per doubling: similar requests share blocks, and at most an eighth is wasted.
size_t size_class(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

// Keeps freed blocks while the total stays near the most that the program has used at once.
class BlockCache {
 public:
  BlockCache() {
    kept_.reserve(kMostKeptBlocks + 1);
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().mutex_.unlock(); });
  }

  static BlockCache& instance() {
    static BlockCache* cache = new BlockCache;  // never destroyed: tensors may outlive static destructors
    return *cache;
  }

  void* take(size_t bytes) {
    std::lock_guard lock(mutex_);
    void* block = reuse(bytes);
    if (!block) {
      const size_t peak = std::max(peak_bytes_, live_bytes_ + bytes);
      trim(peak + peak / 8 + kSpareBytes - live_bytes_ - bytes);
      block = map(bytes);
    }
    live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    return block;
  }

  void give(void* block, size_t bytes) {
    std::lock_guard lock(mutex_);
    live_bytes_ -= bytes;
    kept_bytes_ += bytes;
    kept_.push_back({block, bytes});
    trim(kMostKeptBytes);
  }

  void clear() {
    std::lock_guard lock(mutex_);
    trim(0);
    peak_bytes_ = live_bytes_;
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
  };

  // The newest match is the likeliest to be in the processor's cache.
  void* reuse(size_t bytes) {
    for (size_t at = kept_.size(); at-- > 0;) {
      if (kept_[at].bytes != bytes) continue;
      void* block = kept_[at].data;
      kept_.erase(kept_.begin() + at);
      kept_bytes_ -= bytes;
      return block;
    }
    return nullptr;
  }

  void* map(size_t bytes) {
    auto attempt = [&] {
      return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    };
    void* block = attempt();
    if (block == MAP_FAILED) {
      trim(0);
      if ((block = attempt()) == MAP_FAILED) out_of_memory(bytes);
    }
#ifdef MADV_HUGEPAGE
    if (bytes >= kHugePageBytes) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
  }

  void trim(size_t limit) {
    size_t dropped = 0;
    for (; kept_bytes_ > limit || kept_.size() - dropped > kMostKeptBlocks; ++dropped) {
      munmap(kept_[dropped].data, kept_[dropped].bytes);
      kept_bytes_ -= kept_[dropped].bytes;
    }
    kept_.erase(kept_.begin(), kept_.begin() + dropped);
  }

  std::mutex mutex_;
  std::vector<Block> kept_;  // oldest first
  size_t kept_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace

void* allocate(size_t bytes) {
  if (bytes > kLargestBlock) out_of_memory(bytes);
  if (ledger::counts()) ledger::net_bytes += bytes;
  if (bytes >= kLargeBytes) return BlockCache::instance().take(size_class(bytes));
  // Aligning by hand is several times quicker than aligned_alloc(). The byte before the block holds the
  // shift.
  auto* start = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
  if (!start) out_of_memory(bytes);
  const size_t shift = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  start[shift - 1] = shift;
  return start + shift;
}

void release(void* block, size_t bytes) noexcept {
  if (ledger::counts()) ledger::net_bytes -= bytes;
  if (bytes >= kLargeBytes) return BlockCache::instance().give(block, size_class(bytes));
  auto* aligned = static_cast<unsigned char*>(block);
  std::free(aligned - aligned[-1]);
}

void empty_cache() { BlockCache::instance().clear(); }

}  // namespace penlight
