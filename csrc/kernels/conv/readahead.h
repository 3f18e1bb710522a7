// Copying and transforming wait on memory, and multiplying leaves it idle. A Readahead lets the
// multiplications fetch, a few cache lines after each tile, what the other steps will touch next.
#pragma once

#include <algorithm>
#include <utility>

#include "kernels/conv/band.h"

namespace penlight::kernels::conv {

// Equal stretches of memory, in floats.
struct Stretches {
  const float* first = nullptr;
  int64_t length = 0, stride = 0, count = 0;
};

class Readahead {
 public:
  // Spreads the two sets of stretches over `steps` calls of advance().
  Readahead(Stretches sooner, Stretches later, int64_t steps)
      : current_(sooner),
        later_(later),
        pace_(std::min((lines(sooner) + lines(later)) / steps + 2, kMostLines)) {}

  void advance() {
    for (int64_t left = pace_; left > 0;) {
      if (current_.count == 0 && (current_ = std::exchange(later_, {})).count == 0) return;
      for (; left > 0 && offset_ < current_.length; --left, offset_ += kLineFloats)
        __builtin_prefetch(current_.first + offset_, 0, 2);
      if (offset_ < current_.length) return;
      offset_ = 0;
      if (--current_.count > 0) current_.first += current_.stride;
    }
  }

 private:
  // A core tracks about this many misses at once, and stalls on more. Zero turns reading ahead off.
  static constexpr int64_t kMostLines = 32;

  static int64_t lines(const Stretches& stretches) {
    return stretches.count * ceil_div(stretches.length, kLineFloats);
  }

  Stretches current_, later_;
  int64_t pace_, offset_ = 0;
};

}  // namespace penlight::kernels::conv
