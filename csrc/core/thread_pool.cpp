#include "core/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "core/system.h"

namespace penlight {
namespace {

constexpr int kMostThreads = 256;
constexpr auto kSpinTime = std::chrono::microseconds(500);  // outlasts the Python between two kernels
constexpr int kSpinsPerYield = 256;

// Pauses, and now and then lets another thread have the core, in case there are more threads than cores.
// Returns whether it yielded.
bool relax(int& spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (++spins % kSpinsPerYield) return false;
  std::this_thread::yield();
  return true;
}

std::atomic<int> wanted_threads{0};

class Pool {
 public:
  // Returns false, with nothing run, if another job has the pool.
  bool try_run(int threads, int64_t chunks, void (*run)(const void*, int64_t), const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    hire(threads - 1);
    threads_ = std::min(threads, workers_ + 1);
    run_ = run;
    context_ = context;
    for (int seat = 0; seat < threads_; ++seat) {
      shares_[seat].next.store(chunks * seat / threads_, std::memory_order_relaxed);
      shares_[seat].end = chunks * (seat + 1) / threads_;
    }
    ++epoch_;
    if (sleepers_ > 0) {
      std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work(0);
    // The caller waits only for workers that came in, so one that gets no core delays nobody.
    ++epoch_;
    for (int spins = 0; inside_ > 0;) relax(spins);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

  void recall_workers() {
    std::lock_guard lock(mutex_);
    recall_.notify_all();
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void hire(int count) {
    const auto enter = [](void* pool) -> void* {
      static_cast<Pool*>(pool)->serve(++static_cast<Pool*>(pool)->seated_);
      return nullptr;
    };
    while (workers_ < count && start_thread(enter, this)) ++workers_;
    if (workers_ < count) wanted_threads = workers_ + 1;
  }

  void work(int seat) {
    try {
      for (int turn = 0; turn < threads_; ++turn) {
        Share& share = shares_[(seat + turn) % threads_];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t chunk = share.next.fetch_add(1, std::memory_order_relaxed);
          if (chunk < share.end) run_(context_, chunk);
        }
      }
    } catch (...) {
      std::lock_guard lock(mutex_);
      if (!error_) error_ = std::current_exception();
    }
  }

  uint64_t await_job(uint64_t last) {
    uint64_t epoch;
    bool spin = true;
    auto fresh = [&] { return (epoch = epoch_) % 2 == 1 && epoch != last; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; spin;) {
      if (fresh()) return epoch;
      if (relax(spins)) spin = std::chrono::steady_clock::now() < deadline;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    // Any change ends the sleep: a worker that wakes after a short job has closed then spins for the next.
    const uint64_t asleep_at = epoch_;
    wake_.wait(lock, [&] { return fresh() || epoch != asleep_at; });
    --sleepers_;
    return epoch;
  }

  // A worker that the number of threads leaves out sleeps apart, where no job wakes it.
  void await_recall(int seat) {
    std::unique_lock lock(mutex_);
    recall_.wait(lock, [&] { return seat < wanted_threads; });
  }

  void serve(int seat) {
    for (uint64_t epoch = 0;;) {
      if (seat >= wanted_threads) await_recall(seat);
      epoch = await_job(epoch);
      ++inside_;
      if (epoch % 2 == 1 && epoch_ == epoch && seat < threads_) work(seat);
      --inside_;
    }
  }

  alignas(64) std::atomic<uint64_t> epoch_{0};  // odd while a job is open
  void (*run_)(const void*, int64_t) = nullptr;
  const void* context_ = nullptr;
  int threads_ = 1;
  alignas(64) std::atomic<int> inside_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0}, seated_{0};
  int workers_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_, recall_;
  Share shares_[kMostThreads];
};

// A forked child has none of the workers, so it abandons the parent's pool for a new one.
Pool* pool = new Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

int thread_count() {
  if (wanted_threads.load(std::memory_order_relaxed) == 0) set_thread_count(default_thread_count());
  return wanted_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  wanted_threads = std::clamp(count, 1, kMostThreads);
  pool->recall_workers();
}

void run_chunks(int64_t chunks, void (*run)(const void*, int64_t), const void* context) {
  const int threads = std::min<int64_t>(thread_count(), chunks);
  if (threads > 1 && pool->try_run(threads, chunks, run, context)) return;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) run(context, chunk);
}

}  // namespace penlight
