#include "core/system.h"

#include <algorithm>
#include <cstdlib>

#include "platform/memory.h"
#include "platform/threads.h"

namespace penlight {
namespace {

constexpr size_t kHeadroomBytes = 64 << 20;

int64_t quota_cores = 0, quota_bytes = 0;

}  // namespace

void set_quotas(int64_t cores, int64_t bytes) {
  quota_cores = cores;
  quota_bytes = bytes;
}

int default_thread_count() {
  for (const char* name : {"MKL_NUM_THREADS", "OMP_NUM_THREADS"}) {  // in PyTorch's order
    if (const char* asked = std::getenv(name); asked && std::atoi(asked) > 0) return std::atoi(asked);
  }
  const int cores = platform::usable_cores();
  return quota_cores > 0 ? std::min<int64_t>(cores, quota_cores) : cores;
}

bool memory_is_short(size_t more) { return platform::would_run_out(more + kHeadroomBytes, quota_bytes); }

}  // namespace penlight
