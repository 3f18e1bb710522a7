// Moves sequences between any layout in memory and the lanes of vectors.
#pragma once

#include "kernels/simd.h"

namespace penlight::kernels {

// As many sequences as a vector has lanes, or fewer. In vectors, each real number of a sequence has its own.
template <class T>
struct Group {
  T* starts[kLanes<T>];
  int count;
  int64_t points, step;
  int width;  // 1 for real points and 2 for complex ones

  // With `swap`, each even vector changes places with the next. Idle lanes hold zeros or a copy.
  void read(Vec<T>* to, bool swap) const;
  // Overwrites `from`.
  void write(Vec<T>* from, bool swap, T scale) const;

 private:
  // How many sequences from `lane` on lie side by side.
  int run_from(int lane) const;
};

}  // namespace penlight::kernels
