// The weights' gradient sums over the batch. That sum is cut into chunks by shape alone, each with its own
// totals.
#pragma once

#include "core/memory.h"
#include "kernels/conv/correlation.h"

namespace penlight::kernels::conv {

// These take a forward correlation.
void direct_weight_gradient(const Correlation& correlation, const float* input, const float* gradient,
                            float* result);
// An estimate for one group, in the time of one vector multiply-add.
double direct_weight_gradient_cost(const Correlation& correlation);

// The number of chunks that suits a shape, if its work can be cut as finely.
int64_t wanted_chunks(const Correlation& correlation);

// Each chunk's totals, as [chunk][group][input channel][tap][output channel].
class ChunkTotals {
 public:
  ChunkTotals(const Correlation& correlation, int64_t chunks, int64_t row_stride);

  float* rows(int64_t chunk, int64_t group) const {
    return totals_.data() + (chunk * correlation_.groups + group) * correlation_.depth() * row_stride_;
  }
  int64_t row_stride() const { return row_stride_; }

  // Adds the chunks up in order, and writes them as weights. Returns whether every sum is finite.
  bool finish(float* result) const;

 private:
  const Correlation& correlation_;
  int64_t chunks_, row_stride_;
  Scratch<float> totals_;
};

}  // namespace penlight::kernels::conv
