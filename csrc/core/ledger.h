// What the profiler asks the core to count. Nothing is counted while the ledger is closed.
#pragma once

#include <atomic>
#include <vector>

#include "core/geometry.h"

namespace penlight::ledger {

// Values that were moved to memory of their own in another order.
struct LayoutCopy {
  Geometry source;
  int64_t bytes;
};

inline std::atomic<bool> is_open{false};
inline thread_local constinit int64_t net_bytes = 0;  // allocated less released

// In a function, since MinGW cannot link an inline thread_local that has a destructor.
inline std::vector<LayoutCopy>& copies() {
  thread_local std::vector<LayoutCopy> made;
  return made;
}

inline bool counts() { return is_open.load(std::memory_order_relaxed); }

}  // namespace penlight::ledger
