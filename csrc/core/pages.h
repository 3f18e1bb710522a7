// Runs of pages from the system, in few mappings. A process may have only some 65,000, and unmapping a run in
// the midst of others makes one more.
#pragma once

#include <cstddef>
#include <map>
#include <set>

namespace penlight {

// Short runs are cut from regions that they share. A run that comes back gives up its pages at once, and a
// region is unmapped with its last run. The caller holds the memory lock.
class Pages {
 public:
  // Null if the system has no room.
  void* take(size_t bytes);
  void give(void* run, size_t bytes) noexcept;

 private:
  using Runs = std::map<char*, size_t>;

  char* map_region(size_t bytes, bool has_huge_pages);
  void add_gap(char* start, size_t bytes);
  void remove_gap(Runs::iterator gap);

  Runs regions_, gaps_;
  std::set<std::pair<size_t, char*>> gaps_by_size_;
  size_t mapped_bytes_ = 0;
};

}  // namespace penlight
