#include "core/pages.h"

#include <algorithm>

#include "core/thread_pool.h"
#include "platform/memory.h"

namespace penlight {
namespace {

constexpr size_t kHugePageBytes = 2 << 20, kLeastSharedBytes = 8 << 20;
// A new region is at least this fraction of all the others, so a terabyte takes fewer than 8,000 of them.
constexpr size_t kRegionFraction = 1024;

size_t whole_pages(size_t bytes) { return round_up(bytes, platform::page_bytes()); }

}  // namespace

void* Pages::take(size_t bytes) {
  bytes = whole_pages(bytes);
  const size_t least_region = whole_pages(mapped_bytes_ / kRegionFraction);
  const bool is_huge = bytes >= kHugePageBytes;
  if (is_huge && bytes >= least_region) return map_region(bytes, true);

  char* start;
  size_t room;
  if (const auto fit = gaps_by_size_.lower_bound({bytes, nullptr}); fit != gaps_by_size_.end()) {
    std::tie(room, start) = *fit;
    remove_gap(gaps_.find(start));
  } else {
    room = std::max(kLeastSharedBytes, least_region);
    if (!(start = map_region(room, is_huge))) return map_region(bytes, is_huge);
  }
  if (room > bytes) add_gap(start + bytes, room - bytes);
  return start;
}

void Pages::give(void* run, size_t bytes) noexcept {
  bytes = whole_pages(bytes);
  char *start = static_cast<char*>(run), *end = start + bytes;
  const auto region = std::prev(regions_.upper_bound(start));
  const auto [region_start, region_bytes] = *region;
  if (const auto after = gaps_.find(end); after != gaps_.end() && end != region_start + region_bytes) {
    end += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(start); before != gaps_.begin() && start != region_start) {
    if (--before; before->first + before->second == start) {
      start = before->first;
      remove_gap(before);
    }
  }
  if (start == region_start && end == region_start + region_bytes) {
    platform::unmap_pages(region_start, region_bytes);
    mapped_bytes_ -= region_bytes;
    regions_.erase(region);
  } else {
    platform::discard_pages(run, bytes);
    add_gap(start, end - start);
  }
}

char* Pages::map_region(size_t bytes, bool has_huge_pages) {
  void* start = platform::map_pages(bytes);
  if (!start) return nullptr;
  try {
    regions_.emplace(static_cast<char*>(start), bytes);
  } catch (const std::bad_alloc&) {
    platform::unmap_pages(start, bytes);
    return nullptr;
  }
  if (has_huge_pages) platform::advise(start, bytes, platform::Advice::HugePages);
  mapped_bytes_ += bytes;
  return static_cast<char*>(start);
}

// With no memory to note it in, a gap goes unused. That loses addresses, but no pages.
void Pages::add_gap(char* start, size_t bytes) {
  try {
    gaps_.emplace(start, bytes);
    gaps_by_size_.emplace(bytes, start);
  } catch (const std::bad_alloc&) {
  }
}

void Pages::remove_gap(Runs::iterator gap) {
  gaps_by_size_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace penlight
