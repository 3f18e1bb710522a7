#include "core/memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "core/ledger.h"
#include "core/pages.h"
#include "core/prepared.h"
#include "core/system.h"
#include "platform/memory.h"
#include "platform/memory_lock.h"
#include "platform/threads.h"

namespace penlight {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLargeBytes = SIZE_MAX;  // the sanitizer only watches blocks from malloc
#else
constexpr size_t kLargeBytes = 64 << 10;
#endif
constexpr size_t kLargestBlock = size_t{1} << 47;
constexpr size_t kMostKeptBytes = size_t{1} << 30;
constexpr size_t kMostKeptBlocks = 1024;
constexpr size_t kSpareBytes = 8 << 20;  // this much is kept with no sign of a loop
constexpr size_t kBytesBetweenChecks = 16 << 20;
constexpr size_t kBytesBetweenTrims = 16 << 20;
constexpr auto kSweepPeriod = std::chrono::seconds(1);
constexpr int64_t kMostIdleSweeps = 10;

// Similar requests share blocks, and at most an eighth is wasted.
constexpr int kSizesPerDoubling = 8;

[[noreturn]] void out_of_memory(size_t bytes) { fail("out of memory: could not allocate ", bytes, " bytes"); }

size_t size_class(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / kSizesPerDoubling;
  return (bytes + step - 1) / step * step;
}

// Keeps the blocks that a loop frees and asks for again. A request that follows a release of its size is the
// sign of a loop, and earns one block of that size a place here. So a loop takes no fresh pages from its
// third turn on, and what was allocated once goes straight back. The caller holds the memory lock.
class BlockCache {
 public:
  BlockCache() { kept_.reserve(kMostKeptBlocks + 1); }

  static BlockCache& instance() {
    static BlockCache* cache = new BlockCache;  // never destroyed: tensors may outlive static destructors
    return *cache;
  }

  void* take(size_t bytes) {
    void* block = reuse(bytes);
    if (!block) block = fresh(bytes);
    if (History& history = history_of(bytes); history.freed > 0) {
      --history.freed;
      ++history.recurring;
    }
    is_active_ = true;
    is_ending_ = false;
    unlooped_bytes_ = 0;
    live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    return block;
  }

  void give(void* block, size_t bytes) {
    live_bytes_ -= bytes;
    History& history = history_of(bytes);
    const bool recurs = history.recurring > 0;
    history.recurring -= recurs;
    ++history.freed;
    // When much goes at once that no loop took, such as a model, the loop that worked on it is over too.
    if (!recurs && (unlooped_bytes_ += bytes) > std::max(kSpareBytes, kept_bytes_ / 16)) {
      is_ending_ = true;
      trim(0);
    }
    const bool is_spare = kept_bytes_ + bytes <= kSpareBytes;
    if (is_ending_ || !(is_spare || (recurs && !is_short_ && has_sweeper())))
      return pages_.give(block, bytes);
    kept_bytes_ += bytes;
    kept_.push_back({block, bytes, sweeps_});
    trim(kMostKeptBytes);
  }

  void clear() {
    trim(0);
    peak_bytes_ = live_bytes_;
  }

 private:
  struct Block {
    void* data;
    size_t bytes;
    int64_t freed_at_sweep;
  };

  // Of the blocks of one size: how many were freed and not asked for again, and how many in use were.
  struct History {
    int64_t freed = 0, recurring = 0;
  };

  History& history_of(size_t bytes) {
    const size_t step = std::bit_floor(bytes) / kSizesPerDoubling;
    return histories_[std::bit_width(bytes)][bytes / step - kSizesPerDoubling];
  }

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

  void* fresh(size_t bytes) {
    // With the kept blocks, the total stays near the most that the program has used at once.
    const size_t peak = std::max(peak_bytes_, live_bytes_ + bytes);
    trim(peak + peak / 8 + 2 * kSpareBytes - live_bytes_ - bytes);
    if ((unchecked_bytes_ += bytes) >= kBytesBetweenChecks) {
      unchecked_bytes_ = 0;
      if ((is_short_ = memory_is_short(bytes))) give_way();
    }
    void* block = pages_.take(bytes);
    if (!block) {
      give_way();
      if (!(block = pages_.take(bytes))) out_of_memory(bytes);
    }
    return block;
  }

  void give_way() {
    drop_prepared_forms();
    trim(0);
  }

  // Drops the oldest blocks, down to `limit` bytes and to those freed since the given sweep.
  void trim(size_t limit, int64_t oldest_sweep = 0) {
    size_t dropped = 0;
    for (; dropped < kept_.size(); ++dropped) {
      const Block& block = kept_[dropped];
      const bool fits = kept_bytes_ <= limit && kept_.size() - dropped <= kMostKeptBlocks;
      if (fits && block.freed_at_sweep >= oldest_sweep) break;
      pages_.give(block.data, block.bytes);
      kept_bytes_ -= block.bytes;
    }
    kept_.erase(kept_.begin(), kept_.begin() + dropped);
  }

  // A loop's end brings no call to the allocator, so a thread watches for it while there is much to give
  // back.
  bool has_sweeper() {
    if (sweeper_home_ == forks_behind) return true;
    const auto watch = [](void*) -> void* {
      for (bool needed = true; needed;) {
        std::this_thread::sleep_for(kSweepPeriod);
        const auto lock = lock_memory();
        needed = instance().sweep();
      }
      return nullptr;
    };
    if (!platform::start_thread(watch, nullptr)) return false;
    sweeper_home_ = forks_behind;
    is_active_ = false;
    return true;
  }

  // Returns whether to sweep again.
  bool sweep() {
    const bool was_active = std::exchange(is_active_, false);
    if ((is_short_ = memory_is_short(0))) give_way();
    trim(was_active ? kMostKeptBytes : 0, ++sweeps_ - kMostIdleSweeps);
    if (kept_bytes_ <= kSpareBytes) sweeper_home_.reset();
    return sweeper_home_.has_value();
  }

  Pages pages_;
  std::vector<Block> kept_;  // oldest first
  History histories_[std::bit_width(kLargestBlock) + 1][kSizesPerDoubling];
  size_t kept_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
  size_t unlooped_bytes_ = 0;   // freed since the last request, with no place earned
  size_t unchecked_bytes_ = 0;  // of fresh pages, since the limits were last looked at
  bool is_active_ = false, is_ending_ = false, is_short_ = false;
  int64_t sweeps_ = 0;
  std::optional<uint32_t> sweeper_home_;  // its `forks_behind`: a forked child has no sweeper
};

// Bytes of small blocks freed since one was last asked for. Threads may lose each other's counts.
std::atomic<size_t> small_bytes_freed = 0;

// glibc gives back only the top of its heap unasked, so one live block would hold a model of small weights.
void count_small_release(size_t bytes) {
  const size_t freed = small_bytes_freed.load(std::memory_order_relaxed) + bytes;
  small_bytes_freed.store(freed < kBytesBetweenTrims ? freed : 0, std::memory_order_relaxed);
  if (freed >= kBytesBetweenTrims) platform::trim_heap();
}

}  // namespace

void* allocate(size_t bytes) {
  if (bytes > kLargestBlock) out_of_memory(bytes);
  if (ledger::counts()) ledger::net_bytes += bytes;
  if (bytes >= kLargeBytes) {
    const auto lock = lock_memory();
    return BlockCache::instance().take(size_class(bytes));
  }
  small_bytes_freed.store(0, std::memory_order_relaxed);
  // Aligning by hand is several times quicker than aligned_alloc(). The byte before the block holds the
  // shift.
  auto* start = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
  if (!start) {
    drop_prepared_forms();
    empty_cache();
    if (!(start = static_cast<unsigned char*>(std::malloc(bytes + kAlignment)))) out_of_memory(bytes);
  }
  const size_t shift = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  start[shift - 1] = shift;
  return start + shift;
}

void release(void* block, size_t bytes) noexcept {
  if (ledger::counts()) ledger::net_bytes -= bytes;
  if (bytes >= kLargeBytes) {
    const auto lock = lock_memory();
    return BlockCache::instance().give(block, size_class(bytes));
  }
  auto* aligned = static_cast<unsigned char*>(block);
  std::free(aligned - aligned[-1]);
  count_small_release(bytes);
}

void empty_cache() {
  const auto lock = lock_memory();
  BlockCache::instance().clear();
}

}  // namespace penlight
