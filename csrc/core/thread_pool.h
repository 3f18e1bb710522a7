// The one pool of threads. Callers cut work into chunks; the pool only decides who runs which.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

namespace penlight {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

int thread_count();
void set_thread_count(int count);

// A borrowed function of a chunk's number.
struct Chunks {
  void (*run)(const void* context, int64_t chunk);
  const void* context;

  void operator()(int64_t chunk) const { run(context, chunk); }
};

void run_chunks(int64_t chunks, const Chunks& body);

// Has a worker call `task(context)`, which must not throw, while this thread goes on. There is one such task
// at a time, and none if this returns false. Only one thread at a time may call this.
bool start_aside(void (*task)(void*), void* context);
// Helps with that task's chunks, or runs it if no worker has begun, until it has returned.
void finish_aside();

// Calls `body(chunk)` for every chunk in [0, chunks), and rethrows the first exception. Each thread starts on
// its own run of neighbouring chunks, the same run on every call, and then helps the others. A call from
// inside a chunk runs on the calling thread, and callers on several threads share the workers. A hand-off
// costs about a microsecond.
template <class Body>
void parallel_chunks(int64_t chunks, const Body& body) {
  if (chunks == 1) return body(int64_t{0});
  run_chunks(chunks, {[](const void* context, int64_t chunk) { (*static_cast<const Body*>(context))(chunk); },
                      &body});
}

// Calls `body(begin, end)` over [0, count) in ranges of `grain`, whatever the number of threads.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  grain = std::max<int64_t>(grain, 1);
  parallel_chunks(ceil_div(count, grain),
                  [&](int64_t chunk) { body(chunk * grain, std::min(count, (chunk + 1) * grain)); });
}

}  // namespace penlight
