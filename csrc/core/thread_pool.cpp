#include "core/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "core/foresight.h"
#include "core/simulation.h"
#include "core/system.h"
#include "platform/threads.h"

namespace penlight {
namespace {

constexpr int kMostThreads = 256, kMostCallers = 64;
constexpr auto kNapTime = std::chrono::microseconds(200);
constexpr auto kSpinTime = std::chrono::microseconds(500);  // outlasts the Python between two kernels
constexpr int kSpinsPerYield = 256, kSpinsForWorker = 64;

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
thread_local constinit bool is_in_chunk = false;
thread_local constinit int own_seat = 0;

// One caller's chunks, and the workers that have come in to help.
class Job {
 public:
  bool try_claim() { return !busy_.exchange(true, std::memory_order_acquire); }
  bool is_claimed() const { return busy_.load(std::memory_order_relaxed); }

  void open(int threads, int64_t chunks, const Chunks& body) {
    threads_ = threads;
    body_ = body;
    for (int seat = 0; seat < threads; ++seat) {
      shares_[seat].next.store(chunks * seat / threads, std::memory_order_relaxed);
      shares_[seat].end = chunks * (seat + 1) / threads;
    }
    is_open_ = true;
  }

  void help(int seat) {
    if (!is_open_) return;
    ++inside_;
    if (is_open_ && seat < threads_) work(seat);
    --inside_;
  }

  // The caller waits only for workers that came in, so one that gets no core delays nobody.
  void work_and_close() {
    is_in_chunk = true;
    work(own_seat);
    is_in_chunk = false;
    is_open_ = false;
    for (int spins = 0; inside_ > 0;) relax(spins);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    has_failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void work(int seat) {
    try {
      for (int turn = 0; turn < threads_; ++turn) {
        Share& share = shares_[(seat + turn) % threads_];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t chunk = share.next.fetch_add(1, std::memory_order_relaxed);
          if (chunk < share.end) body_(chunk);
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  alignas(64) std::atomic<bool> is_open_{false};
  Chunks body_{};
  int threads_ = 1;
  alignas(64) std::atomic<int> inside_{0};
  alignas(64) std::atomic<bool> busy_{false};
  std::atomic<bool> has_failed_{false};
  std::exception_ptr error_;
  Share shares_[kMostThreads];
};

// Each thread that calls has a job of its own, and the workers go round them.
class Pool {
 public:
  // Returns false, with nothing run, if there are too many callers.
  bool try_run(int threads, int64_t chunks, const Chunks& body) {
    if (workers_ < threads - 1) hire(threads - 1);
    Job* job = claim();
    if (!job) return false;
    job->open(std::min(threads, workers_ + 1), chunks, body);
    post();
    job->work_and_close();
    return true;
  }

  bool start_aside(void (*task)(void*), void* context) {
    if (workers_ == 0 || aside_ != kNone) return false;
    task_ = task;
    context_ = context;
    aside_ = kOffered;
    post();
    return true;
  }

  void finish_aside() {
    // The worker that runs the task keeps its seat, so each core keeps its part of the data.
    for (int spins = 0; aside_ != kNone; relax(spins)) {
      if (spins >= kSpinsForWorker) try_aside();
      is_in_chunk = true;
      for (int at = 0; at < job_count_; ++at) jobs_[at]->help(0);
      is_in_chunk = false;
    }
  }

  void recall_workers() {
    std::lock_guard lock(mutex_);
    recall_.notify_all();
  }

 private:
  enum Aside { kNone, kOffered, kTaken };

  void post() {
    ++posts_;
    if (sleepers_ == 0) return;
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void try_aside() {
    if (Aside offered = kOffered; aside_ != kOffered || !aside_.compare_exchange_strong(offered, kTaken))
      return;
    const bool was_in_chunk = std::exchange(is_in_chunk, false);
    task_(context_);
    is_in_chunk = was_in_chunk;
    aside_ = kNone;
  }

  Job* claim() {
    for (int at = 0; at < kMostCallers; ++at) {
      if (at == job_count_) {
        std::lock_guard lock(mutex_);
        if (at == job_count_) {
          jobs_[at] = new Job;
          ++job_count_;
        }
      }
      if (jobs_[at]->try_claim()) return jobs_[at];
    }
    return nullptr;
  }

  void hire(int count) {
    const auto enter = [](void* pool) -> void* {
      static_cast<Pool*>(pool)->serve(++static_cast<Pool*>(pool)->seated_);
      return nullptr;
    };
    std::lock_guard lock(mutex_);
    while (workers_ < count && platform::start_thread(enter, this)) ++workers_;
    if (workers_ < count) wanted_threads = workers_ + 1;
  }

  void await_post(uint64_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 0; posts_ == seen;) {
      if (!relax(spins) || std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return posts_ != seen; });
      --sleepers_;
    }
  }

  // A worker that the number of threads leaves out sleeps apart, where no job wakes it.
  void await_recall(int seat) {
    std::unique_lock lock(mutex_);
    recall_.wait(lock, [&] { return seat < wanted_threads; });
  }

  // Callers work too, so each one after the first takes a worker's core.
  bool has_core(int seat, int jobs) const {
    return jobs == 1 ||
           seat + std::count_if(jobs_, jobs_ + jobs, std::mem_fn(&Job::is_claimed)) <= wanted_threads;
  }

  void serve(int seat) {
    is_in_chunk = true;
    own_seat = seat;
    while (true) {
      if (seat >= wanted_threads) await_recall(seat);
      const uint64_t seen = posts_;
      if (seat == 1) try_aside();
      const int jobs = job_count_;
      if (!has_core(seat, jobs)) {
        std::this_thread::sleep_for(kNapTime);
        continue;
      }
      for (int turn = 0; turn < jobs; ++turn) jobs_[(seat + turn) % jobs]->help(seat);
      foresight::fetch_ahead(seat, wanted_threads, posts_, seen);
      await_post(seen);
    }
  }

  alignas(64) std::atomic<uint64_t> posts_{0};
  std::atomic<Aside> aside_{kNone};
  void (*task_)(void*) = nullptr;
  void* context_ = nullptr;
  alignas(64) std::atomic<int> job_count_{0};
  std::atomic<int> sleepers_{0}, seated_{0}, workers_{0};
  Job* jobs_[kMostCallers] = {};
  alignas(64) std::mutex mutex_;
  std::condition_variable wake_, recall_;
};

// A forked child has none of the workers, so it abandons the parent's pool for a new one.
Pool* pool = new Pool;
[[maybe_unused]] const bool fork_handler = platform::on_fork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

int thread_count() {
  if (wanted_threads.load(std::memory_order_relaxed) == 0) set_thread_count(default_thread_count());
  return wanted_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  wanted_threads = std::clamp(count, 1, kMostThreads);
  pool->recall_workers();
}

bool start_aside(void (*task)(void*), void* context) {
  return thread_count() > 1 && !simulation::is_on && pool->start_aside(task, context);
}

void finish_aside() { pool->finish_aside(); }

void run_chunks(int64_t chunks, const Chunks& body) {
  const int threads = is_in_chunk ? 1 : std::min<int64_t>(thread_count(), chunks);
  if (threads > 1 && simulation::is_on) {
    struct Inside {
      Inside() { is_in_chunk = true; }
      ~Inside() { is_in_chunk = false; }
    } inside;
    return simulation::run(threads, chunks, body);
  }
  if (threads > 1 && pool->try_run(threads, chunks, body)) return;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) body(chunk);
}

}  // namespace penlight
