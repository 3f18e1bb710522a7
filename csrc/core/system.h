// What this process may use of the machine.
#pragma once

#include <cstddef>
#include <cstdint>

namespace penlight {

// The limits of the process's control groups. Zero stands for none.
void set_quotas(int64_t cores, int64_t bytes);

// What the environment asks for, or else the physical cores that the process may use.
int default_thread_count();

// Whether `more` bytes would bring the process near a limit on its memory. This takes some microseconds.
bool memory_is_short(size_t more);

}  // namespace penlight
