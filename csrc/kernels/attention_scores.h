// The tile of scores that attention works on, forward and backward. It has a row for each key and a column
// for each query: the softmax then never mixes lanes, and keys and values are read in place as left operands.
#pragma once

#include <limits>

#include "kernels/attention.h"
#include "kernels/gemm_block.h"

namespace penlight::kernels {

constexpr int64_t kBlockQueries = 64;
constexpr int64_t kBlockKeys = 128;
constexpr int64_t kDiagonalKeys = 32;  // the step in which causal attention leaves out masked scores
constexpr float kMasked = -std::numeric_limits<float>::infinity();

struct QueryBlock {
  int64_t batch, head, key_head, first, count;

  int64_t padded_count() const { return round_up(count, kLanes<float>); }
};

// Keys from `first` on, against the queries of a block from `column` on, which is a multiple of kLanes.
struct KeySpan {
  int64_t first, count, column;
};

inline int64_t query_blocks_per_head(const Attention& attention) {
  return ceil_div(attention.queries, kBlockQueries);
}

// Blocks are numbered by batch, then head, then position.
QueryBlock query_block(const Attention& attention, int64_t index);

// The span that starts at key `first`. Its count is zero once the block has seen all that it may.
KeySpan key_span(const Attention& attention, const QueryBlock& block, int64_t first);

// Where the peak of the block's first query is. Its factor is `attention.queries` further on.
inline int64_t statistics_offset(const Attention& attention, const QueryBlock& block) {
  return (block.batch * attention.heads + block.head) * kStatisticsPerQuery * attention.queries + block.first;
}

// Zero where `allowed` is set, and kMasked elsewhere.
void bias_from_allowed(int64_t count, const uint8_t* allowed, int64_t stride, float* bias);

// A tile has kBlockQueries floats in each row. These move a block's rows of `heads` to and from its columns.
void load_columns(const QueryBlock& block, Heads<const float> heads, int64_t width, float* tile);
void store_columns(const QueryBlock& block, const float* tile, int64_t width, Heads<float> heads);

// Rows of the key or the value that the next product will read.
struct NextRows {
  Matrix<const float> rows;
  int64_t count = 0, width = 0;
};

// result = alpha * left * tile, plus `result` if `accumulate`, on the span's columns of both tiles.
void multiply_span(bool is_paired, const QueryBlock& block, const KeySpan& span, int64_t rows, int64_t depth,
                   Matrix<const float> left, const float* tile, float* result, float alpha, bool accumulate,
                   const NextRows& next = {});

// Fills `scores` from a tile of queries, scaled and masked. `spare` is a tile of kBlockKeys rows to work in.
void compute_scores(const Attention& attention, const QueryBlock& block, const KeySpan& span,
                    const float* queries, float* scores, float* spare);

}  // namespace penlight::kernels
