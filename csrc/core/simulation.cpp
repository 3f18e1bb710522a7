#include "core/simulation.h"

#include <chrono>
#include <span>
#include <vector>

namespace penlight::simulation {
namespace {

constexpr double kHandOffSeconds = 1e-6;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Each core starts on its own run of chunks, and then takes from the runs after it.
double makespan(int threads, std::span<const double> times) {
  const int64_t chunks = times.size();
  std::vector<int64_t> next(threads);
  for (int seat = 0; seat < threads; ++seat) next[seat] = chunks * seat / threads;
  std::vector<double> clocks(threads);
  for (int64_t done = 0; done < chunks; ++done) {
    const int core = std::ranges::min_element(clocks) - clocks.begin();
    int run = core;
    while (next[run] == chunks * (run + 1) / threads) run = (run + 1) % threads;
    clocks[core] += times[next[run]++];
  }
  return std::ranges::max(clocks);
}

}  // namespace

void run(int threads, int64_t chunks, const Chunks& body) {
  const auto start = Clock::now();
  std::vector<double> times(chunks);
  double elapsed = seconds_since(start);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    body(chunk);
    times[chunk] = seconds_since(start) - elapsed;
    elapsed += times[chunk];
  }
  const double ideal = makespan(threads, times) + kHandOffSeconds;
  saved_seconds += seconds_since(start) - ideal;
}

}  // namespace penlight::simulation
