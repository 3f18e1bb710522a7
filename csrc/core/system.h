// What the operating system allows this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace penlight {

// The limits of the process's control groups. Zero stands for none.
void set_quotas(int64_t cores, int64_t bytes);

// How many cores the processors are on, by the topology under `folder`. Two threads of one core gain nothing
// in a kernel, since they share its multipliers.
int physical_cores(std::string_view folder, const std::vector<int64_t>& processors);

// What the environment asks for, or else the physical cores that the process may use.
int default_thread_count();

// Whether `more` bytes would bring the process near a limit on its memory. This takes some microseconds.
bool memory_is_short(size_t more);

// Runs `body(argument)` on a detached thread that takes no signals, and says whether one was to be had.
bool start_thread(void* (*body)(void*), void* argument);

}  // namespace penlight
