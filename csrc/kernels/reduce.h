// Sums and extremes over any set of dimensions. T is float or double, and except in sum_columns() also
// int64_t.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// Some of a tensor's dimensions, walked in logical order.
class Walk {
 public:
  // Adds a dimension outside the others.
  void prepend(int64_t size, int64_t stride) {
    if (rank_ > 0 && stride == sizes_[rank_ - 1] * strides_[rank_ - 1]) {
      sizes_[rank_ - 1] *= size;
    } else {
      sizes_[rank_] = size;
      strides_[rank_++] = stride;
    }
    count_ *= size;
  }

  int64_t count() const { return count_; }

  int64_t offset(int64_t index) const {
    int64_t offset = 0;
    for (int dim = 0; dim + 1 < rank_; ++dim) {
      offset += index % sizes_[dim] * strides_[dim];
      index /= sizes_[dim];
    }
    return rank_ == 0 ? 0 : offset + index * strides_[rank_ - 1];
  }

 private:
  static constexpr int kMostDims = 64;  // sizes of at least two, whose product fits in 63 bits
  int rank_ = 0;
  int64_t count_ = 1;
  int64_t sizes_[kMostDims], strides_[kMostDims];  // innermost first
};

// A reduction's dimensions as an innermost run of neighbouring elements, and the kept and reduced ones around
// it.
struct ReductionPlan {
  // Bit `dim` of `reduced_dims` says that `dim` is reduced. No size may be zero. Null strides mean
  // contiguous.
  ReductionPlan(int rank, const int64_t* sizes, const int64_t* strides, uint64_t reduced_dims);

  int64_t outputs() const { return kept.count() * (run_is_reduced ? 1 : run); }
  int64_t terms() const { return reduced.count() * (run_is_reduced ? run : 1); }

  // False if these strides do not allow the order of accumulation that the shape calls for. The operand must
  // then be made contiguous.
  bool readable = true;
  bool run_is_reduced = true;
  int64_t run = 1;
  Walk kept, reduced;
};

enum class Reduction { Sum, Mean, SumWithoutNaN, SumOfSquares, Largest, Smallest };

// Results are contiguous. Largest and Smallest give NaN if any term is NaN. With `centres`, one for each
// output, Sum and SumOfSquares are of the distances from them.
template <class T>
void reduce(Reduction reduction, const ReductionPlan& plan, const T* input, T* result,
            const T* centres = nullptr);

template <class T>
void divide(T* values, int64_t count, T divisor);

// Sums the rows of a contiguous matrix.
template <class T>
void sum_columns(const T* matrix, int64_t rows, int64_t columns, T* result);

// Images whose channels are neighbours, with strides in elements.
struct PixelWalk {
  int64_t images, pixels, channels, image_stride, pixel_stride;
};

// Sums each channel of each image, with the bits that reduce() gives for planes. It declines large images.
bool sum_pixels(const PixelWalk& walk, const float* input, float* result);

// A contiguous tensor seen from one dimension, of `length` elements that lie `inner` apart.
struct Axis {
  int64_t outer, length, inner;
};

// Where along the axis each of `values` (outer by inner) first stands. NaN matches NaN.
template <class T>
void find_first(const Axis& axis, const T* input, const T* values, int64_t* indices);

}  // namespace penlight::kernels
