// Gives borrowed memory back without deep recursion. An owner can hold a tensor that borrows in its turn, so
// a loop of exports and imports builds a chain of any length.
#pragma once

#include <functional>
#include <vector>

namespace penlight {

inline void release_in_turn(std::function<void()> release) {
  constexpr int kMostNested = 32;
  thread_local int depth = 0;
  thread_local std::vector<std::function<void()>>* waiting = nullptr;  // on the outermost call's stack
  if (depth == kMostNested) return waiting->push_back(std::move(release));
  std::vector<std::function<void()>> put_off;
  if (depth++ == 0) waiting = &put_off;
  release();
  while (!put_off.empty()) {
    release = std::move(put_off.back());
    put_off.pop_back();
    release();
  }
  --depth;
}

}  // namespace penlight
