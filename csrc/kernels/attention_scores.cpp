#include "kernels/attention_scores.h"

#include "kernels/amx/product.h"
#include "kernels/extensions.h"

namespace penlight::kernels {
namespace {

// Writes the mask's part of the scores, and returns whether there is one.
bool load_mask(const Attention& attention, const QueryBlock& block, const KeySpan& span, float* scores,
               float* spare) {
  const int64_t query = block.first + span.column, queries = block.count - span.column;
  Matrix<const float> bias;
  if (attention.bias.first.data) {
    bias = attention.bias(block.batch, block.head).from(query, span.first);
  } else if (attention.allowed.first.data) {
    const auto allowed = attention.allowed(block.batch, block.head).from(query, span.first);
    for (int64_t row = 0; row < (allowed.row_stride ? queries : 1); ++row) {
      bias_from_allowed(span.count, &allowed(row, 0), allowed.column_stride, spare + row * kBlockKeys);
    }
    bias = {spare, allowed.row_stride ? kBlockKeys : 0};
  } else {
    return false;
  }
  pack_rows(span.count, queries, bias.transposed(), scores + span.column, kBlockQueries);
  return true;
}

void mask_later_keys(const QueryBlock& block, const KeySpan& span, float* scores) {
  for (int64_t row = 0; row < span.count; ++row) {
    const int hidden = span.first + row - block.first;
    for (int column = span.column; column < hidden; column += kLanes<float>) {
      float* at = scores + row * kBlockQueries + column;
      store(at, lane_indices<float>() < hidden - column ? splat(kMasked) : load(at));
    }
  }
}

}  // namespace

QueryBlock query_block(const Attention& attention, int64_t index) {
  const int64_t blocks = query_blocks_per_head(attention);
  const int64_t head = index / blocks % attention.heads, first = index % blocks * kBlockQueries;
  return {index / blocks / attention.heads, head, head / (attention.heads / attention.key_heads), first,
          std::min(kBlockQueries, attention.queries - first)};
}

KeySpan key_span(const Attention& attention, const QueryBlock& block, int64_t first) {
  if (!attention.causal) return {first, std::min(kBlockKeys, attention.keys - first), 0};
  const int64_t end = std::min(attention.keys, block.first + block.count);
  if (first < block.first) return {first, std::min(kBlockKeys, std::min(end, block.first) - first), 0};
  return {first, std::min(kDiagonalKeys, end - first), first - block.first};
}

void bias_from_allowed(int64_t count, const uint8_t* allowed, int64_t stride, float* bias) {
  int64_t index = 0;
  for (; stride == 1 && index + kLanes<float> <= count; index += kLanes<float>) {
    Vec<uint8_t, kLanes<float>> flags;
    std::memcpy(&flags, allowed + index, sizeof flags);
    const auto dropped = __builtin_convertvector(flags == 0, Vec<int16_t, kLanes<float>>);
    store(bias + index, (Floats)(__builtin_convertvector(dropped, Ints) & (Ints)splat(kMasked)));
  }
  for (; index < count; ++index) bias[index] = allowed[index * stride] ? 0 : kMasked;
}

void load_columns(const QueryBlock& block, Heads<const float> heads, int64_t width, float* tile) {
  const Matrix<const float> rows = heads(block.batch, block.head).from(block.first, 0);
  pack_rows(width, block.count, rows.transposed(), tile, kBlockQueries);
}

void store_columns(const QueryBlock& block, const float* tile, int64_t width, Heads<float> heads) {
  const Matrix<float> rows = heads(block.batch, block.head).from(block.first, 0);
  const Matrix<const float> columns{tile, 1, kBlockQueries};
  const int64_t whole = width - width % kLanes<float>;
  pack_rows(block.count, whole, columns, rows.data, rows.row_stride);
  if (whole == width) return;
  float rest[kBlockQueries][kLanes<float>];
  pack_rows(block.count, width - whole, columns.from(0, whole), rest[0], kLanes<float>);
  for (int64_t row = 0; row < block.count; ++row)
    store_first(&rows(row, whole), load(rest[row]), width - whole);
}

void multiply_span(bool is_paired, const QueryBlock& block, const KeySpan& span, int64_t rows, int64_t depth,
                   Matrix<const float> left, const float* tile, float* result, float alpha, bool accumulate,
                   const NextRows& next) {
  const ProductShape shape{rows, block.padded_count() - span.column, depth, is_paired};
  Output<float> out{.data = result + span.column, .stride = kBlockQueries, .alpha = alpha};
  if (accumulate) out = out.accumulating();
  if constexpr (amx::kIsBuilt) {
    if (is_paired && has_matrix_tiles())
      return amx::multiply_pairs(shape, left, {tile + span.column, kBlockQueries}, out);
  }
  Upcoming upcoming;
  if (next.count) upcoming.left = {next.count, next.width, next.rows, turns_of_block<float>(shape)};
  multiply_block(shape, left, Panels<float>::in_place(tile + span.column, kBlockQueries), out,
                 next.count ? &upcoming : nullptr);
}

void compute_scores(const Attention& attention, const QueryBlock& block, const KeySpan& span,
                    const float* queries, float* scores, float* spare) {
  const bool masked = load_mask(attention, block, span, scores, spare);
  const auto keys = attention.key(block.batch, block.key_head).from(span.first, 0);
  const int64_t share = attention.is_paired ? 2 : 1;
  const auto values = attention.value(block.batch, block.key_head).from(span.first / share, 0);
  multiply_span(attention.is_paired, block, span, span.count, attention.key_width, keys, queries, scores,
                attention.scale, masked, {values, span.count / share, attention.value_width});
  if (attention.causal && span.first >= block.first) mask_later_keys(block, span, scores);
}

}  // namespace penlight::kernels
