// Prints the GFLOP/s that the given number of threads reach with nothing but float32 multiply-adds.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes)));
constexpr long kRounds = 20'000'000;
volatile float unknown = 0.5f;

void multiply_and_add() {
  const Vector factor = Vector{} + unknown;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) unknown = sum[0] / 2;
}

// The system can leave short-lived threads on one core.
void move_to_core(int index) {
  cpu_set_t allowed, own;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&own);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && index-- == 0) CPU_SET(core, &own);
  }
  sched_setaffinity(0, sizeof own, &own);
}

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int at = 0; at < threads; ++at) {
      workers.emplace_back([at] {
        move_to_core(at);
        multiply_and_add();
      });
    }
    for (std::thread& worker : workers) worker.join();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kLanes * kChains * kRounds * threads / time.count());
  }
  std::printf("%.1f\n", best);
}
