// Arithmetic on sizes and strides. Strides count elements and are never negative.
#pragma once

#include <optional>
#include <span>

#include "core/dims.h"

namespace penlight {

inline int64_t product(const Dims& sizes) {
  int64_t count = 1;
  for (int64_t size : sizes) count *= size;
  return count;
}

// `dim` counted from the front. A 0-d tensor takes 0 and -1.
inline int wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail<ErrorKind::Index>("dimension ", dim, " is out of range; it must be from ", -count, " to ",
                           count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

Dims contiguous_strides(const Dims& sizes);
// Dense, with the second dimension innermost.
Dims channels_last_strides(const Dims& sizes);

// Throws unless the sizes are ones that a tensor can have.
void check_sizes(const Dims& sizes);

// The shape that both broadcast to, if there is one.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);

struct Geometry {
  Dims sizes, strides;

  int dim() const { return sizes.size(); }
  int64_t numel() const { return product(sizes); }
  // Negative dimensions count from the back.
  int64_t size(int dim) const { return sizes[dim < 0 ? dim + sizes.size() : dim]; }
  int64_t stride(int dim) const { return strides[dim < 0 ? dim + sizes.size() : dim]; }

  bool is_contiguous() const;
  bool is_channels_last() const;
  // Whether each dimension of (C, W, H, [D,] N) steps over all that comes before it, even one of size 1. An
  // image that was permuted and then unsqueezed does not pass, and programs rely on contiguous results from
  // it.
  bool is_in_channels_last_order() const;
  // Whether the elements fill a stretch of memory exactly once, in some order of dimensions.
  bool is_dense() const;
  // Whether two indices lead to one element.
  bool overlaps_itself() const;
  // Whether both visit the same places in the same order; strides of size-1 dimensions do not count.
  bool same_layout(const Geometry& other) const;
  // The elements from the first to the last, or 0 if there are none. Throws if the count overflows.
  int64_t extent() const;

  // Strides that repeat the elements to fill `shape`, to which the sizes must broadcast.
  Dims strides_over(const Dims& shape) const;
  // Strides that show the same elements, in row-major order, in `shape`, if no copy is needed.
  std::optional<Dims> strides_for_view(const Dims& shape) const;
};

// Dense strides for `shape` that order its dimensions as the operands do, the earliest having the say.
Dims strides_like(const Dims& shape, std::span<const Geometry* const> operands);

}  // namespace penlight
