#include "kernels/pooling.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int kWidth = kLanes<float>;
constexpr int64_t kChunkElements = 1 << 14;  // of input, for one turn of a thread
constexpr int kAnyStride = 0;

using Unsigneds = Vec<uint32_t>;

template <class Body>
void for_plane_runs(int64_t planes, int64_t plane_size, const Body& body) {
  parallel_for(planes, kChunkElements / std::max<int64_t>(plane_size, 1), body);
}

// The taps [first, end) of one output that lie in the input.
struct Taps {
  int64_t first, end;
};

std::vector<Taps> taps_inside(const PoolAxis& axis) {
  std::vector<Taps> taps(axis.output);
  for (int64_t at = 0; at < axis.output; ++at) {
    const int64_t start = at * axis.stride - axis.padding;
    const int64_t end = start + (axis.kernel - 1) * axis.dilation < axis.input
                            ? axis.kernel
                            : ceil_div(axis.input - start, axis.dilation);
    taps[at] = {start < 0 ? ceil_div(-start, axis.dilation) : 0, end};
  }
  return taps;
}

PENLIGHT_INLINE Floats even_lanes(Floats low, Floats high) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(low, high, (2 * lane)...);
  }(std::make_integer_sequence<int, kWidth>{});
}

// Reads one tap for a vector of neighbouring outputs. Lanes whose tap is outside the row get elements of
// other rows, which callers select away; nothing outside the whole input is touched.
template <int kStride>
struct TapReader {
  const float* input;
  int64_t size, stride;

  PENLIGHT_INLINE Floats operator()(int64_t offset) const {
    if constexpr (kStride != kAnyStride) {
      if (offset >= 0 && offset + kStride * kWidth <= size) [[likely]] {
        if constexpr (kStride == 1) return load(input + offset);
        return even_lanes(load(input + offset), load(input + offset + kWidth));
      }
    }
    return lane_by_lane(input, size, stride, offset);
  }

  [[gnu::noinline]] static Floats lane_by_lane(const float* input, int64_t size, int64_t stride,
                                               int64_t offset) {
    Floats values;
#pragma GCC unroll 16
    for (int lane = 0; lane < kWidth; ++lane) {
      values[lane] = input[std::clamp<int64_t>(offset + lane * stride, 0, size - 1)];
    }
    return values;
  }
};

template <bool kWithPositions>
struct Largest {
  float* output;
  int32_t* positions;
  Floats best = splat(-std::numeric_limits<float>::infinity());
  Ints place = splat(int32_t{-1});

  // Taps come last to first, so a tie goes to the newcomer and a NaN stays.
  PENLIGHT_INLINE void take(Floats values, Ints inside, Ints places) {
    const Ints wins = inside & (best == best) & ~(values < best);
    best = wins ? values : best;
    place = wins ? places : place;
  }
  PENLIGHT_INLINE void finish(int64_t row_offset, int64_t, auto at) const {
    at.store(output + row_offset, best);
    if constexpr (kWithPositions) at.store(positions + row_offset, place);
  }
  // For lanes that have shared one window.
  PENLIGHT_INLINE void finish_one(int64_t offset, int64_t, int64_t, const float* plane) const {
    const auto larger = [](auto a, auto b) { return a > b ? a : b; };
    const bool has_nan = any_lane(best != best);
    const float top = has_nan ? NAN : fold_lanes(best, larger);
    const Ints holders = (has_nan ? best != best : best == top) ? place : splat(-1);
    const int32_t winner = has_nan ? fold_lanes(holders, larger) : ~fold_lanes(~(Unsigneds)holders, larger);
    output[offset] = winner < 0 ? top : plane[winner];  // which keeps the sign of a zero
    if constexpr (kWithPositions) positions[offset] = winner;
  }
};

// The divisor of a window is the product of one factor for its row and one for its column.
std::vector<float> divisor_factors(const PoolAxis& axis, PoolDivisor divisor, bool carries_fixed) {
  std::vector<float> factors(axis.output, carries_fixed ? divisor.fixed : 1);
  const int64_t margin = divisor.counts_padding ? axis.padding : 0;
  for (int64_t at = 0; divisor.fixed == 0 && at < axis.output; ++at) {
    const int64_t start = at * axis.stride - axis.padding;
    factors[at] = std::min(start + axis.kernel, axis.input + margin) - std::max(start, -margin);
  }
  return factors;
}

struct Mean {
  float* output;
  const float *row_factors, *column_factors;
  Floats sum{};

  PENLIGHT_INLINE void take(Floats values, Ints inside, Ints) { sum = inside ? sum + values : sum; }
  PENLIGHT_INLINE void finish(int64_t row_offset, int64_t row, auto at) const {
    at.store(output + row_offset, sum / (at.load(column_factors) * row_factors[row]));
  }
  PENLIGHT_INLINE void finish_one(int64_t offset, int64_t row, int64_t column, const float*) const {
    output[offset] = sum_lanes(sum) / (column_factors[column] * row_factors[row]);
  }
};

template <int kStride, class Reduction>
void reduce_plane(const Pooling shape, const Taps* row_taps, const float* input, int64_t plane,
                  const Reduction blank) {
  const PoolAxis &rows = shape.rows, &columns = shape.columns;
  const int64_t plane_size = rows.input * columns.input;
  const TapReader<kStride> read{input, shape.planes * plane_size, columns.stride};
  const Ints lane_columns = lane_indices<float>() * static_cast<int32_t>(columns.stride);
  const Unsigneds width = splat(static_cast<uint32_t>(columns.input));
  for (int64_t row = 0; row < rows.output; ++row) {
    const Taps taps = row_taps[row];
    for_each_vector<float>(columns.output, [&](auto at) __attribute__((always_inline)) {
      Reduction reduction = blank;
      for (int64_t down = taps.end - 1; down >= taps.first; --down) {
        const int64_t row_start = (row * rows.stride - rows.padding + down * rows.dilation) * columns.input;
        for (int64_t across = columns.kernel - 1; across >= 0; --across) {
          const int64_t column = at.index * columns.stride - columns.padding + across * columns.dilation;
          const Ints tap_columns = lane_columns + static_cast<int32_t>(column);
          reduction.take(read(plane * plane_size + row_start + column), (Unsigneds)tap_columns < width,
                         tap_columns + static_cast<int32_t>(row_start));
        }
      }
      reduction.finish((plane * rows.output + row) * columns.output, row, at);
    });
  }
}

// Here the lanes run along one window, which suits wide windows and short rows of outputs.
template <class Reduction>
void reduce_each_window(const Pooling shape, const Taps* row_taps, const Taps* column_taps,
                        const float* input, int64_t plane, const Reduction blank) {
  const PoolAxis &rows = shape.rows, &columns = shape.columns;
  input += plane * rows.input * columns.input;
  for (int64_t row = 0; row < rows.output; ++row) {
    for (int64_t column = 0; column < columns.output; ++column) {
      const Taps across = column_taps[column];
      Reduction reduction = blank;
      for (int64_t down = row_taps[row].end - 1; down >= row_taps[row].first; --down) {
        const int64_t start = (row * rows.stride - rows.padding + down * rows.dilation) * columns.input +
                              column * columns.stride - columns.padding;
        for (int64_t end = across.end; end > across.first; end -= kWidth) {
          const int count = std::min<int64_t>(kWidth, end - across.first);
          const int32_t first = start + end - count;
          reduction.take(load_first(input + first, count), lane_indices<float>() < count,
                         lane_indices<float>() + first);
        }
      }
      reduction.finish_one((plane * rows.output + row) * columns.output + column, row, column, input);
    }
  }
}

template <class Reduction>
void reduce_windows(const Pooling& shape, const float* input, const Reduction& blank) {
  const PoolAxis& columns = shape.columns;
  const bool is_wide =
      columns.dilation == 1 && columns.kernel > 2 && (columns.kernel > columns.output || columns.stride > 3);
  const auto reduce = columns.stride == 1   ? reduce_plane<1, Reduction>
                      : columns.stride == 2 ? reduce_plane<2, Reduction>
                                            : reduce_plane<kAnyStride, Reduction>;
  const std::vector<Taps> row_taps = taps_inside(shape.rows);
  const std::vector<Taps> column_taps = is_wide ? taps_inside(columns) : std::vector<Taps>{};
  for_plane_runs(shape.planes, shape.rows.input * columns.input, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      is_wide ? reduce_each_window(shape, row_taps.data(), column_taps.data(), input, plane, blank)
              : reduce(shape, row_taps.data(), input, plane, blank);
    }
  });
}

// For each input, the outputs [first, end) whose windows hold it.
std::vector<Taps> outputs_over(const PoolAxis& axis) {
  std::vector<Taps> outputs(axis.input);
  for (int64_t at = 0; at < axis.input; ++at) {
    const int64_t padded = at + axis.padding;
    outputs[at] = {padded < axis.kernel ? 0 : (padded - axis.kernel) / axis.stride + 1,
                   std::min(padded / axis.stride + 1, axis.output)};
  }
  return outputs;
}

}  // namespace

void max_pool(const Pooling& shape, const float* input, float* output, int32_t* positions) {
  if (positions) return reduce_windows(shape, input, Largest<true>{output, positions});
  reduce_windows(shape, input, Largest<false>{output, nullptr});
}

void max_pool_pixels(const Pooling& shape, int64_t channels, const float* input, float* output) {
  const PoolAxis rows = shape.rows, columns = shape.columns;
  const std::vector<Taps> row_taps = taps_inside(rows), column_taps = taps_inside(columns);
  for_plane_runs(shape.planes * rows.output, rows.stride * columns.input * channels,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t line = begin; line < end; ++line) {
                     const int64_t row = line % rows.output,
                                   top = line / rows.output * rows.input + row * rows.stride - rows.padding;
                     for (int64_t column = 0; column < columns.output; ++column) {
                       const int64_t corner = top * columns.input + column * columns.stride - columns.padding;
                       const Taps downs = row_taps[row], acrosses = column_taps[column];
                       for_each_vector<float>(channels, [&](auto at) __attribute__((always_inline)) {
                         Largest<false> largest{output};
                         for (int64_t down = downs.end - 1; down >= downs.first; --down) {
                           for (int64_t across = acrosses.end - 1; across >= acrosses.first; --across) {
                             const int64_t pixel =
                                 corner + down * rows.dilation * columns.input + across * columns.dilation;
                             largest.take(at.load(input + pixel * channels), splat(-1), Ints{});
                           }
                         }
                         largest.finish((line * columns.output + column) * channels, row, at);
                       });
                     }
                   }
                 });
}

void max_pool_backward(const Pooling& shape, const float* grad, const int32_t* positions, float* grad_input) {
  const int64_t inputs = shape.rows.input * shape.columns.input;
  const int64_t outputs = shape.rows.output * shape.columns.output;
  for_plane_runs(shape.planes, inputs, [=](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      float* const target = grad_input + plane * inputs;
      std::fill_n(target, inputs, 0.0f);
      for (int64_t at = plane * outputs; at < (plane + 1) * outputs; ++at) {
        const int64_t position = positions[at];
        if (position >= 0 && position < inputs) target[position] += grad[at];
      }
    }
  });
}

void average_pool(const Pooling& shape, PoolDivisor divisor, const float* input, float* output) {
  const std::vector<float> row_factors = divisor_factors(shape.rows, divisor, true);
  const std::vector<float> column_factors = divisor_factors(shape.columns, divisor, false);
  reduce_windows(shape, input, Mean{output, row_factors.data(), column_factors.data()});
}

// Each output's share is written where its window starts, over a run of columns that tiles both the window
// and the stride, among zeros. An input's gradient is then a sum of whole vectors at shifts of one run.
void average_pool_backward(const Pooling& shape, PoolDivisor divisor, const float* grad, float* grad_input) {
  const PoolAxis rows = shape.rows, columns = shape.columns;
  const std::vector<float> row_factors = divisor_factors(rows, divisor, true);
  const std::vector<float> column_factors = divisor_factors(columns, divisor, false);
  const std::vector<Taps> covering = outputs_over(rows);
  const int64_t run = std::gcd(columns.kernel, columns.stride), lead = columns.kernel - run;
  const int64_t pitch = lead + std::max((columns.output - 1) * columns.stride + run,
                                        columns.padding + round_up(columns.input, kWidth));
  for_plane_runs(shape.planes, rows.input * columns.input, [&](int64_t begin, int64_t end) {
    const Scratch<float> spread(rows.output * pitch), shares(columns.output);
    std::ranges::fill(spread.span(), 0.0f);
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int64_t row = 0; row < rows.output; ++row) {
        const float* const source = grad + (plane * rows.output + row) * columns.output;
        for_each_vector<float>(columns.output, [&](auto at) {
          at.store(shares.data(), at.load(source) / (at.load(column_factors.data()) * row_factors[row]));
        });
        for (int64_t within = 0; within < run; ++within) {
          float* const target = spread.data() + row * pitch + lead + within;
          for (int64_t at = 0; at < columns.output; ++at) target[at * columns.stride] = shares[at];
        }
      }
      for (int64_t row = 0; row < rows.input; ++row) {
        for_each_vector<float>(columns.input, [&](auto at) {
          Floats sum{};
          for (int64_t over = covering[row].first; over < covering[row].end; ++over) {
            const float* const source = spread.data() + over * pitch + columns.padding + at.index;
            for (int64_t shift = 0; shift <= lead; shift += run) sum += load(source + shift);
          }
          at.store(grad_input + (plane * rows.input + row) * columns.input, sum);
        });
      }
    }
  });
}

}  // namespace penlight::kernels
