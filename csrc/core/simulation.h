// Estimates what more cores than the machine has would give. Chunks run one after another on the caller, and
// their times are dealt to ideal cores as the pool would deal the chunks.
#pragma once

#include "core/thread_pool.h"

namespace penlight::simulation {

inline thread_local constinit bool is_on = false;
inline thread_local constinit double saved_seconds = 0;  // the time that the cores would have taken off

void run(int threads, int64_t chunks, const Chunks& body);

}  // namespace penlight::simulation
