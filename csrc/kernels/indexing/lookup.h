// Moves elements between an array and the places in a table that a second array, of positions, names. Every
// op that takes indices comes down to this.
#pragma once

#include "core/dtype.h"
#include "core/geometry.h"

namespace penlight::kernels {

struct Strided {
  char* start;
  Dims strides;  // in elements
};

// For each index i of `sizes`, values[i] is paired with the element `positions[i] * stride` past table[i].
struct Lookup {
  Dims sizes;
  DType dtype;
  Strided table, positions, values;  // positions are int64
  int64_t size, stride;              // of the dimension that positions address
  bool wraps;                        // whether a negative position counts from the end
};

// Reads from the table. False if a position is out of range.
bool take(const Lookup& lookup);

enum class Update { Put, Add, Multiply, Largest, Smallest };

// Writes to the table, in the logical order of the positions, and skips any that is out of range. No two of
// the table's elements may share memory. Add is for integers, float and double, and those after it for
// int64_t, float and double.
void update(Update how, const Lookup& lookup);

bool all_in_range(const int64_t* positions, int64_t count, int64_t size, bool wraps);

// offsets[i] += stride * positions[i], which may count from the end. False if one is out of range.
bool add_offsets(int64_t* offsets, const int64_t* positions, int64_t count, int64_t size, int64_t stride);

}  // namespace penlight::kernels
