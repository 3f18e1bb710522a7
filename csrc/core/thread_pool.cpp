#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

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

// Reads up to two integers from the start of a file, and returns how many there were.
int read_integers(const char* path, long& first, long& second) {
  FILE* file = std::fopen(path, "r");
  if (!file) return 0;
  const int count = std::fscanf(file, "%ld %ld", &first, &second);
  std::fclose(file);
  return count;
}

int cgroup_cores() {
  long quota = 0, period = 0, unused;
  if (read_integers("/sys/fs/cgroup/cpu.max", quota, period) != 2) {
    read_integers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, unused);
    read_integers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, unused);
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kMostThreads;
}

int default_thread_count() {
  if (const char* asked = std::getenv("OMP_NUM_THREADS"); asked && std::atoi(asked) > 0)
    return std::atoi(asked);
  int cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
#endif
  return std::min(cores, cgroup_cores());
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

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void hire(int count) {
    if (workers_ >= count) return;
    sigset_t all, before;  // workers inherit a full mask, so signals reach Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; workers_ < count; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::system_error&) {
      wanted_threads = workers_ + 1;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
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

  uint64_t await_job(uint64_t last, bool spin) {
    uint64_t epoch;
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

  void serve(int seat) {
    for (uint64_t epoch = 0;;) {
      epoch = await_job(epoch, seat < wanted_threads);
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
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Share shares_[kMostThreads];
};

// A forked child has none of the workers, so it abandons the parent's pool for a new one.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

}  // namespace

int thread_count() {
  if (wanted_threads.load(std::memory_order_relaxed) == 0) set_thread_count(default_thread_count());
  return wanted_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) { wanted_threads = std::clamp(count, 1, kMostThreads); }

void run_chunks(int64_t chunks, void (*run)(const void*, int64_t), const void* context) {
  const int threads = std::min<int64_t>(thread_count(), chunks);
  if (threads > 1 && pool().try_run(threads, chunks, run, context)) return;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) run(context, chunk);
}

}  // namespace penlight
