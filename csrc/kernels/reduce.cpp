#include "kernels/reduce.h"

#include "core/memory.h"
#include "kernels/accumulate.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {

ReductionPlan::ReductionPlan(int rank, const int64_t* sizes, const int64_t* strides, uint64_t reduced_dims) {
  bool in_run = true;
  int64_t dense_stride = 1;
  for (int dim = rank - 1; dim >= 0; dense_stride *= sizes[dim--]) {
    if (sizes[dim] == 1) continue;
    const bool is_reduced = reduced_dims >> dim & 1;
    const int64_t stride = strides ? strides[dim] : dense_stride;
    if (run == 1) run_is_reduced = is_reduced;
    in_run = in_run && is_reduced == run_is_reduced;
    if (in_run && stride != run) {
      // Outputs are independent, so a kept run may stop short. A reduced one decides which lane a term joins.
      if (is_reduced || run == 1) readable = false;
      in_run = !readable;
    }
    if (in_run) {
      run *= sizes[dim];
    } else {
      (is_reduced ? reduced : kept).prepend(sizes[dim], stride);
    }
  }
}

namespace {

// An output with more terms than a piece holds is reduced in pieces, whose results are then reduced in turn.
constexpr int64_t kPieceRows = 128;
constexpr int64_t kPieceElements = kChunkElements;
// Columns are taken in strips. Wide ones suit the prefetcher; narrow ones give a small tensor enough tasks.
constexpr int64_t kNarrowStrip = 256, kWideStrip = 1024, kWideStripElements = 1 << 20;

// A rule says how terms combine, and makes a term from an element and its output's parameter.
struct Deviations {
  using Combine = Add;
  using ForPieces = Deviations;
  template <class V>
  PENLIGHT_INLINE static V term(V x, V centre) {
    return x - centre;
  }
};

struct SquaredDeviations {
  using Combine = Add;
  using ForPieces = Deviations;
  template <class V>
  PENLIGHT_INLINE static V term(V x, V centre) {
    return (x - centre) * (x - centre);
  }
};

struct WithoutNaN {
  using Combine = Add;
  using ForPieces = Deviations;
  template <class V>
  PENLIGHT_INLINE static V term(V x, V) {
    return x == x ? x : V{};
  }
};

// The parameter's bits are flipped in each element, which can reverse the order and so find the smallest.
struct Extremes {
  using Combine = LargerOrNaN;
  using ForPieces = Extremes;
  template <class V>
  PENLIGHT_INLINE static V term(V x, V flip) {
    return (V)((Ints)x ^ (Ints)flip);
  }
};

// One parameter for each output, or one for all.
template <class T>
struct Parameters {
  const T* each = nullptr;
  T common = 0;
};

template <class Rule, class T>
void reduce_by(const ReductionPlan& plan, const T* input, Parameters<T> parameters, T* result);

// Has `fill(table)` write a row of outputs for each piece, and combines the rows.
template <class Rule, class T, class Fill>
void by_pieces(int64_t pieces, int64_t outputs, T* result, const Fill& fill) {
  if (pieces == 1) return fill(result);
  Scratch<T> table(pieces * outputs);
  fill(table.data());
  const int64_t sizes[] = {pieces, outputs};
  reduce_by<typename Rule::ForPieces, T>(ReductionPlan(2, sizes, nullptr, 1), table.data(), {}, result);
}

template <class Rule, class T>
void reduce_rows(const ReductionPlan& plan, const T* input, Parameters<T> parameters, T* result) {
  using Combine = typename Rule::Combine;
  const int64_t outputs = plan.kept.count(), rows = plan.reduced.count();
  const int64_t span = std::min(plan.run, kPieceElements), spans = ceil_div(plan.run, span);
  const int64_t piece_rows = std::min({rows, kPieceRows, kPieceElements / span});
  const int64_t pieces = ceil_div(rows, piece_rows) * spans;

  const auto reduce_tasks = [&](T* table, int64_t begin, int64_t end) __attribute__((noinline)) {
    for (int64_t task = begin; task < end;) {
      const int64_t piece = pieces == 1 ? 0 : task / outputs, first_output = task - piece * outputs;
      const int64_t band = spans == 1 ? piece : piece / spans, start = (piece - band * spans) * span;
      const int64_t first_row = band * piece_rows, last_row = std::min(rows, first_row + piece_rows);
      const int64_t length = std::min(span, plan.run - start);
      const int count = std::min<int64_t>({kLanes<T>, end - task, outputs - first_output});
      const Vec<T> totals = fold_rows<Combine, T>(count, [&](int lane) PENLIGHT_LAMBDA {
        const int64_t output = first_output + lane;
        const T* origin = input + plan.kept.offset(output) + start;
        const Vec<T> parameter = splat(parameters.each ? parameters.each[output] : parameters.common);
        Vec<T> total = identity<Combine, T>();
        for (int64_t row = first_row; row < last_row; ++row) {
          const T* x = origin + plan.reduced.offset(row);
          const auto term = [&](auto at) PENLIGHT_LAMBDA { return Rule::term(at.load(x), parameter); };
          total = Combine{}(total, accumulate_row<Combine, T>(length, term));
        }
        return total;
      });
      store_first(table + task, totals, count);
      task += count;
    }
  };
  by_pieces<Rule>(pieces, outputs, result, [&](T* table) {
    parallel_for(pieces * outputs, kChunkElements / (piece_rows * round_up(span, kLanes<T>)),
                 [&](int64_t begin, int64_t end) { reduce_tasks(table, begin, end); });
  });
}

template <class Rule, class T>
void reduce_columns(const ReductionPlan& plan, const T* input, Parameters<T> parameters, T* result) {
  using Combine = typename Rule::Combine;
  const int64_t outputs = plan.outputs(), rows = plan.reduced.count();
  const int64_t strip = std::min(plan.run, outputs * rows < kWideStripElements ? kNarrowStrip : kWideStrip);
  const int64_t strips = ceil_div(plan.run, strip), tasks_per_piece = plan.kept.count() * strips;
  const int64_t piece_rows = std::min(rows, kPieceRows), pieces = ceil_div(rows, piece_rows);

  const auto reduce_task = [&](T* table, int64_t task) __attribute__((noinline)) {
    const int64_t piece = task / tasks_per_piece, outer = task % tasks_per_piece / strips;
    const int64_t column = task % strips * strip, width = std::min(strip, plan.run - column);
    const int64_t first_row = piece * piece_rows, count = std::min(piece_rows, rows - first_row);
    const int64_t first_output = outer * plan.run + column;
    const T* origin = input + plan.kept.offset(outer) + column;
    const T* starts[kPieceRows];
    for (int64_t row = 0; row < count; ++row) starts[row] = origin + plan.reduced.offset(first_row + row);

    alignas(kVectorBytes) T totals[kWideStrip], own[kWideStrip];
    clear_columns<Combine>(totals, width);
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
      store(own + at.index,
            parameters.each ? at.load(parameters.each + first_output) : splat(parameters.common));
    });
    accumulate_columns<Combine>(totals, count, width, [&](int64_t row, auto at) PENLIGHT_LAMBDA {
      return Rule::term(at.load(starts[row]), load(own + at.index));
    });
    T* to = table + piece * outputs + first_output;
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA { at.store(to, load(totals + at.index)); });
  };
  by_pieces<Rule>(pieces, outputs, result, [&](T* table) {
    parallel_for(pieces * tasks_per_piece, kChunkElements / (piece_rows * round_up(strip, kLanes<T>)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task) reduce_task(table, task);
                 });
  });
}

template <class Rule, class T>
void reduce_by(const ReductionPlan& plan, const T* input, Parameters<T> parameters, T* result) {
  if (plan.run_is_reduced) return reduce_rows<Rule>(plan, input, parameters, result);
  reduce_columns<Rule>(plan, input, parameters, result);
}

template <class T>
void smallest(const ReductionPlan& plan, const T* input, T* result) {
  constexpr T kFlip = std::is_floating_point_v<T> ? T(-0.0) : T(-1);
  reduce_by<Extremes, T>(plan, input, {.common = kFlip}, result);
  for_each_vector<T>(plan.outputs(), [&](auto at) PENLIGHT_LAMBDA {
    at.store(result, Extremes::term(at.load(result), splat(kFlip)));
  });
}

// Takes elements or vectors. A NaN among the terms makes the value NaN too, so it always matches.
template <class V>
PENLIGHT_INLINE auto matches(V x, V value) {
  return (x == value) | (x != x);
}

template <class T>
int64_t find_in_row(const T* row, int64_t length, T value) {
  int64_t index = 0;
  for (; index + kLanes<T> < length; index += kLanes<T>) {
    if (any_lane((Ints)matches(load(row + index), splat(value)))) break;
  }
  while (index + 1 < length && !matches(row[index], value)) ++index;
  return index;
}

template <class T>
void find_in_columns(const T* input, const Axis& axis, int64_t width, const T* values, int64_t* indices) {
  // Row numbers share lanes with the elements, so they are counted from the start of a band that they can
  // hold.
  using Rows = decltype(Vec<T>{} < Vec<T>{});
  constexpr int64_t kBand = 1 << 30;
  std::fill_n(indices, width, 0);
  for (int64_t band = (axis.length - 1) / kBand * kBand; band >= 0; band -= kBand) {
    alignas(kVectorBytes) ElementOf<Rows> found[kNarrowStrip];
    std::fill_n(found, round_up(width, kLanes<T>), -1);
    for (ElementOf<Rows> row = std::min(kBand, axis.length - band) - 1; row >= 0; --row) {
      for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
        const Vec<T> x = at.load(input + (band + row) * axis.inner);
        store(found + at.index, matches(x, at.load(values)) ? splat(row) : load(found + at.index));
      });
    }
    for (int64_t column = 0; column < width; ++column) {
      if (found[column] >= 0) indices[column] = band + found[column];
    }
  }
}

}  // namespace

template <class T>
void divide(T* values, int64_t count, T divisor) {
  for_each_vector<T>(count, [&](auto at) PENLIGHT_LAMBDA { at.store(values, at.load(values) / divisor); });
}

template <class T>
void reduce(Reduction reduction, const ReductionPlan& plan, const T* input, T* result, const T* centres) {
  if (reduction == Reduction::Largest) return reduce_by<Extremes, T>(plan, input, {}, result);
  if (reduction == Reduction::Smallest) return smallest(plan, input, result);
  if constexpr (std::is_floating_point_v<T>) {
    if (reduction == Reduction::SumWithoutNaN) return reduce_by<WithoutNaN, T>(plan, input, {}, result);
    if (reduction == Reduction::SumOfSquares)
      return reduce_by<SquaredDeviations, T>(plan, input, {centres}, result);
  }
  reduce_by<Deviations, T>(plan, input, {centres}, result);
  if (reduction == Reduction::Mean) divide<T>(result, plan.outputs(), plan.terms());
}

template <class T>
void sum_columns(const T* matrix, int64_t rows, int64_t columns, T* result) {
  const int64_t sizes[] = {rows, columns};
  reduce_by<Deviations, T>(ReductionPlan(2, sizes, nullptr, 1), matrix, {}, result);
}

// A row of totals stands for each lane that accumulate_row() would have, and they are folded as lanes are.
bool sum_pixels(const PixelWalk& walk, const float* input, float* result) {
  constexpr int64_t kStep = kLanes<float>, kBlock = kBlockVectors * kStep, kStrip = 64;
  if (walk.pixels > kPieceElements) return false;
  const int64_t strips = ceil_div(walk.channels, kStrip);
  const auto sum_strip = [&](int64_t image, int64_t first) {
    const int64_t width = std::min(kStrip, walk.channels - first);
    const float* origin = input + image * walk.image_stride + first;
    alignas(kVectorBytes) float totals[kStep][kStrip] = {}, block[kStrip];
    const auto join = [&](float* to, const float* from) PENLIGHT_LAMBDA {
      for_each_vector<float>(
          width, [&](auto at) PENLIGHT_LAMBDA { store(to + at.index, load(to + at.index) + at.load(from)); });
    };
    for (int64_t begin = 0; begin < walk.pixels; begin += kBlock) {
      const int64_t length = std::min(kBlock, walk.pixels - begin), whole = length / kStep;
      for (int64_t lane = 0; lane < kStep; ++lane) {
        const auto pixel = [&](int64_t row) PENLIGHT_LAMBDA {
          return origin + (begin + row * kStep + lane) * walk.pixel_stride;
        };
        clear_columns<Add>(block, width);
        accumulate_columns<Add>(block, whole, width,
                                [&](int64_t row, auto at) PENLIGHT_LAMBDA { return at.load(pixel(row)); });
        if (lane < length % kStep) join(block, pixel(whole));
        join(totals[lane], block);
      }
    }
    for (int64_t half = kStep / 2; half > 0; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) join(totals[lane], totals[lane + half]);
    }
    std::copy_n(totals[0], width, result + image * walk.channels + first);
  };
  parallel_for(walk.images * strips, kChunkElements / (2 * walk.pixels * kStrip),
               [&](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task)
                   sum_strip(task / strips, task % strips * kStrip);
               });
  return true;
}

template <class T>
void find_first(const Axis& axis, const T* input, const T* values, int64_t* indices) {
  const int64_t strip = std::min(axis.inner, kNarrowStrip), strips = ceil_div(axis.inner, strip);
  parallel_for(axis.outer * strips, kChunkElements / (axis.length * strip), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      if (axis.inner == 1) {
        indices[task] = find_in_row(input + task * axis.length, axis.length, values[task]);
        continue;
      }
      const int64_t outer = task / strips, column = task % strips * strip,
                    output = outer * axis.inner + column;
      find_in_columns(input + outer * axis.length * axis.inner + column, axis,
                      std::min(strip, axis.inner - column), values + output, indices + output);
    }
  });
}

template void reduce(Reduction, const ReductionPlan&, const float*, float*, const float*);
template void reduce(Reduction, const ReductionPlan&, const double*, double*, const double*);
template void reduce(Reduction, const ReductionPlan&, const int64_t*, int64_t*, const int64_t*);
template void divide(float*, int64_t, float);
template void divide(double*, int64_t, double);
template void divide(int64_t*, int64_t, int64_t);
template void sum_columns(const float*, int64_t, int64_t, float*);
template void sum_columns(const double*, int64_t, int64_t, double*);
template void find_first(const Axis&, const float*, const float*, int64_t*);
template void find_first(const Axis&, const double*, const double*, int64_t*);
template void find_first(const Axis&, const int64_t*, const int64_t*, int64_t*);

}  // namespace penlight::kernels
