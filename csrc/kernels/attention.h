// softmax(scale * query key^T + mask) value, in memory that is linear in the lengths.
#pragma once

#include "kernels/gemm.h"

namespace penlight::kernels {

// A matrix for each head of each item in a batch.
template <class T>
struct Heads {
  Matrix<T> first;
  int64_t batch_stride = 0, head_stride = 0;

  Matrix<T> operator()(int64_t batch, int64_t head) const {
    return {first.data + batch * batch_stride + head * head_stride, first.row_stride, first.column_stride};
  }
};

// No size is zero. Each head of the key and the value serves `heads / key_heads` neighbouring query heads.
struct Attention {
  int64_t batch, heads, key_heads, queries, keys, key_width, value_width;
  Heads<const float> query, key, value;
  Heads<const float> bias;       // added to the scores; may be absent
  Heads<const uint8_t> allowed;  // zero where a score is dropped; may be absent, and is if there is a bias
  float scale;
  bool causal;  // query i sees keys 0 to i
  // Each float of the operands is two bfloat16 numbers: neighbours in a row of the query or the key, whose
  // `key_width` counts pairs, and in a column of the value. Only attend() takes this, for two queries or
  // more.
  bool is_paired;
};

// A query's weights are exp(score - peak) * factor. They are kept apart, not as one logarithm, because a
// large peak would swallow the other term. The factor of a query that sees no key is zero.
constexpr int64_t kStatisticsPerQuery = 2;

// Every matrix that is written has contiguous rows. `statistics` is laid out as (batch, heads, 2, queries):
// the peaks, then the factors. Returns whether all of `out` is finite.
bool attend(const Attention& attention, Heads<float> out, float* statistics);

// Writes the value's rows two by two, as `is_paired` needs them. `to` is dense.
void pair_values(const Attention& attention, Heads<const BFloat16> value, float* to);

// Whether all of the query and the key is finite. A score of -inf leaves no trace in the result, but the
// gradients multiply the operand that caused it by zero.
bool has_finite_query_and_key(const Attention& attention);

struct AttentionGradients {
  Heads<float> query, key, value;
};

void attend_backward(const Attention& attention, Heads<const float> out, const float* statistics,
                     Heads<const float> out_gradient, const AttentionGradients& gradients);

}  // namespace penlight::kernels
