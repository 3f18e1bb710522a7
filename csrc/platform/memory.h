// Pages of the process's own.
#pragma once

#include <cstddef>

namespace penlight::platform {

size_t page_bytes();

// Null if the system has no room.
void* map_pages(size_t bytes);
void unmap_pages(void* start, size_t bytes) noexcept;

// Gives the memory back and keeps the addresses. What they hold afterwards is not defined.
void discard_pages(void* start, size_t bytes) noexcept;

enum class Advice {
  HugePages,
  SmallPages,
  Populate,  // gets the pages with one call, instead of a fault for each
};

// Does nothing where the system has no such thing.
void advise(void* start, size_t bytes, Advice advice) noexcept;

// Has malloc give back the free pages in the midst of its heap, where it would not by itself.
void trim_heap() noexcept;

// Whether `more` bytes would pass a limit on the process's memory. A `quota` of zero stands for none.
bool would_run_out(size_t more, size_t quota);

}  // namespace penlight::platform
