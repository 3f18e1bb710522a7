// Attention with a running softmax: each span of keys rescales what the earlier ones have summed.
#include <atomic>

#include "kernels/attention_scores.h"
#include "kernels/gemm_methods.h"
#include "kernels/gemm_tile.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kElementsPerChunk = 1 << 14;

// A NaN is passed over here, and reaches the result through its own exponential.
PENLIGHT_INLINE auto larger(auto peak, auto score) { return score > peak ? score : peak; }

// What to subtract from scores: while all are masked, their peak would turn them into NaN.
PENLIGHT_INLINE Floats finite_peak(Floats peak) { return peak == kMasked ? Floats{} : peak; }

PENLIGHT_INLINE Floats factor_of(Floats total) { return total == 0 ? Floats{} : 1 / total; }

Floats column_peak(const float* column, int64_t rows, Floats peak) {
  constexpr int kChains = 4;
  Floats peaks[kChains] = {peak, peak, peak, peak};
  int64_t row = 0;
  for (; row + kChains <= rows; row += kChains) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain) {
      peaks[chain] = larger(peaks[chain], load(column + (row + chain) * kBlockQueries));
    }
  }
  for (; row < rows; ++row) peaks[0] = larger(peaks[0], load(column + row * kBlockQueries));
  return larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
}

void scale_column(float* column, int64_t rows, Floats factor) {
  for (int64_t row = 0; row < rows; ++row, column += kBlockQueries) store(column, load(column) * factor);
}

// Zero in the lanes where the whole column is finite, and NaN in the others.
Floats column_flaws(const float* column, int64_t rows) {
  Ints bits{};
  for (int64_t row = 0; row < rows; ++row, column += kBlockQueries) bits |= (Ints)(load(column) * 0);
  return (Floats)bits;
}

class BlockForward {
 public:
  explicit BlockForward(const Attention& attention)
      : attention_(attention),
        memory_((attention.key_width + attention.value_width + 2 * kBlockKeys) * kBlockQueries),
        queries_(memory_.data()),
        mixed_(queries_ + attention.key_width * kBlockQueries),
        scores_(mixed_ + attention.value_width * kBlockQueries),
        spare_(scores_ + kBlockKeys * kBlockQueries) {}

  // Returns whether the results are finite.
  bool run(const QueryBlock& block, Heads<float> out, float* statistics) {
    load_columns(block, attention_.query, attention_.key_width, queries_);
    std::ranges::fill(peaks_, splat(kMasked));
    std::ranges::fill(totals_, Floats{});
    const auto keys = attention_.key(block.batch, block.key_head);
    const auto values = attention_.value(block.batch, block.key_head);
    for (KeySpan span = key_span(attention_, block, 0), next; span.count > 0; span = next) {
      next = key_span(attention_, block, span.first + span.count);
      compute_scores(attention_, block, span, queries_, scores_, spare_);
      for (int64_t column = span.column; column < block.count; column += kLanes<float>) weigh(span, column);
      const int64_t share = attention_.is_paired ? 2 : 1;
      multiply_span(attention_.is_paired, block, span, attention_.value_width, ceil_div(span.count, share),
                    values.from(span.first / share, 0).transposed(), scores_, mixed_, 1, span.first > 0,
                    {keys.from(next.first, 0), next.count, attention_.key_width});
    }
    float* peaks = statistics + statistics_offset(attention_, block);
    Floats flaws{};
    for_each_vector<float>(block.count, [&](auto at) {
      const Floats factor = factor_of(totals_[at.index / kLanes<float>]);
      scale_column(mixed_ + at.index, attention_.value_width, factor);
      flaws += at.padded(column_flaws(mixed_ + at.index, attention_.value_width), 0);
      at.store(peaks, finite_peak(peaks_[at.index / kLanes<float>]));
      at.store(peaks + attention_.queries, factor);
    });
    store_columns(block, mixed_, attention_.value_width, out);
    return sum_lanes(flaws) == 0;
  }

 private:
  // Turns one vector's worth of queries from scores into weights that are not yet normalised.
  [[gnu::flatten]] void weigh(const KeySpan& span, int64_t column) {
    Floats &peak = peaks_[column / kLanes<float>], &total = totals_[column / kLanes<float>];
    const Floats old_peak = peak;
    float* scores = scores_ + column;
    peak = column_peak(scores, span.count, peak);
    const Floats shift = finite_peak(peak), decay = exp_nonpositive(old_peak - shift);
    Floats sum{};
    const auto weight_at = [&](int64_t row) {
      const Floats weight = exp_nonpositive(load(scores + row * kBlockQueries) - shift);
      sum += weight;
      return weight;
    };
    if (attention_.is_paired) {
      const auto rounded = [](Floats weight) { return (Floats)(((Ints)weight + 0x8000) & ~0xFFFF); };
      for (int64_t row = 0; row < span.count; row += 2) {
        const Floats even = weight_at(row), odd = row + 1 < span.count ? weight_at(row + 1) : Floats{};
        store(scores + row / 2 * kBlockQueries, as_pairs(rounded(even), rounded(odd)));
      }
    } else {
      for (int64_t row = 0; row < span.count; ++row) store(scores + row * kBlockQueries, weight_at(row));
    }
    total = fma(total, decay, sum);
    if (span.first > 0) scale_column(mixed_ + column, attention_.value_width, decay);
  }

  const Attention& attention_;
  const Scratch<float> memory_;
  float *const queries_, *const mixed_, *const scores_, *const spare_;
  Floats peaks_[kBlockQueries / kLanes<float>], totals_[kBlockQueries / kLanes<float>];
};

// The softmax of one row, in place.
void normalise_row(int64_t count, float* scores, float* statistics) {
  Floats peaks = splat(kMasked), sums{};
  for_each_vector<float>(count, [&](auto at) { peaks = larger(peaks, at.padded(at.load(scores), kMasked)); });
  const Floats peak = finite_peak(splat(fold_lanes(peaks, [](auto a, auto b) { return larger(a, b); })));
  for_each_vector<float>(count, [&](auto at) {
    const Floats weights = at.padded(exp_nonpositive(at.load(scores) - peak), 0);
    at.store(scores, weights);
    sums += weights;
  });
  const Floats factor = factor_of(splat(sum_lanes(sums)));
  for_each_vector<float>(count, [&](auto at) { at.store(scores, at.load(scores) * factor); });
  statistics[0] = peak[0];
  statistics[1] = factor[0];
}

// A single query would leave all lanes of a tile but one idle. Here the lanes run along the widths, and the
// heads that share a key are the rows of one product.
bool attend_one_query(const Attention& attention, int64_t batch, int64_t key_head, float* scores,
                      Heads<float> out, float* statistics) {
  const int64_t group = attention.heads / attention.key_heads, head = key_head * group;
  const int64_t keys = attention.causal ? 1 : attention.keys;
  Epilogue<float> epilogue{.alpha = attention.scale};
  const auto across_heads = [&]<class T>(const Heads<T>& heads) {
    return Matrix<T>{heads(batch, head).data, heads.head_stride, heads.first.column_stride};
  };
  if (attention.bias.first.data) epilogue.addend = across_heads(attention.bias);
  if (attention.allowed.first.data) {
    const auto allowed = across_heads(attention.allowed);
    for (int64_t row = 0; row < group; ++row) {
      bias_from_allowed(keys, &allowed(row, 0), allowed.column_stride, scores + row * keys);
    }
    epilogue.addend = {scores, keys};
  }
  gemm<float>({group, keys, attention.key_width}, across_heads(attention.query),
              attention.key(batch, key_head).transposed(), {scores, keys}, epilogue, Threads::Caller);
  for (int64_t row = 0; row < group; ++row) {
    normalise_row(keys, scores + row * keys,
                  statistics + (batch * attention.heads + head + row) * kStatisticsPerQuery);
  }
  multiply_blocked<float>({group, attention.value_width, keys}, {scores, keys},
                          attention.value(batch, key_head), {{out(batch, head).data, out.head_stride}});
  Floats flaws{};
  for (int64_t row = 0; row < group; ++row) {
    const float* results = out(batch, head + row).data;
    for_each_vector<float>(attention.value_width,
                           [&](auto at) { flaws += at.padded(at.load(results) * 0, 0); });
  }
  return sum_lanes(flaws) == 0;
}

bool is_finite(Matrix<const float> matrix, int64_t rows, int64_t width) {
  Ints flaws{};
  for (int64_t row = 0; row < rows; ++row) {
    if (matrix.column_stride == 1) {
      for_each_vector<float>(width,
                             [&](auto at) { flaws |= (Ints)at.padded(at.load(&matrix(row, 0)) * 0, 0); });
      continue;
    }
    for (int64_t column = 0; column < width; ++column) {
      if (!std::isfinite(matrix(row, column))) return false;
    }
  }
  return sum_lanes((Floats)flaws) == 0;
}

bool is_finite(Heads<const float> operand, int64_t batches, int64_t heads, int64_t rows, int64_t width) {
  std::atomic<bool> finite = true;
  parallel_for(batches * heads, kElementsPerChunk / (rows * width), [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      if (!is_finite(operand(head / heads, head % heads), rows, width)) finite = false;
    }
  });
  return finite;
}

}  // namespace

void pair_values(const Attention& attention, Heads<const BFloat16> value, float* to) {
  const int64_t pairs = ceil_div(attention.keys, 2), width = attention.value_width;
  parallel_for(
      attention.batch * attention.key_heads, kElementsPerChunk / (pairs * width),
      [&](int64_t begin, int64_t end) {
        for (int64_t head = begin; head < end; ++head) {
          const Matrix<const BFloat16> rows = value(head / attention.key_heads, head % attention.key_heads);
          for (int64_t pair = 0; pair < pairs; ++pair) {
            const BFloat16* even = &rows(2 * pair, 0);
            for_each_vector<float>(width, [&](auto at) {
              const Floats odd =
                  2 * pair + 1 < attention.keys ? load_widened(even + rows.row_stride, at) : Floats{};
              at.store(to + (head * pairs + pair) * width, as_pairs(load_widened(even, at), odd));
            });
          }
        }
      });
}

bool has_finite_query_and_key(const Attention& attention) {
  return is_finite(attention.query, attention.batch, attention.heads, attention.queries,
                   attention.key_width) &&
         is_finite(attention.key, attention.batch, attention.key_heads, attention.keys, attention.key_width);
}

bool attend(const Attention& attention, Heads<float> out, float* statistics) {
  std::atomic<bool> finite = true;
  const int64_t width = attention.key_width + attention.value_width;
  if (attention.queries == 1) {
    const int64_t group = attention.heads / attention.key_heads,
                  count = attention.batch * attention.key_heads;
    parallel_for(count, products_per_chunk(count, {group, attention.keys, width}),
                 [&](int64_t begin, int64_t end) {
                   const Scratch<float> scores(group * attention.keys);
                   for (int64_t index = begin; index < end; ++index) {
                     const int64_t batch = index / attention.key_heads, head = index % attention.key_heads;
                     if (!attend_one_query(attention, batch, head, scores.data(), out, statistics))
                       finite = false;
                   }
                 });
    return finite;
  }
  const int64_t count = attention.batch * attention.heads * query_blocks_per_head(attention);
  const ProductShape work{std::min(attention.queries, kBlockQueries), attention.keys, width};
  parallel_for(count, products_per_chunk(count, work), [&](int64_t begin, int64_t end) {
    BlockForward forward(attention);
    for (int64_t index = begin; index < end; ++index) {
      if (!forward.run(query_block(attention, index), out, statistics)) finite = false;
    }
  });
  return finite;
}

}  // namespace penlight::kernels
