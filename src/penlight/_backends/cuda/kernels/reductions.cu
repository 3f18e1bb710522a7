// Reduces a contiguous (kept, reduced, kept, reduced) array. The order of the terms follows from its shape.

struct Totals {
  double first, second;
};

struct Adding {
  static DEVICE Totals empty() { return {0, 0}; }
  static DEVICE Totals join(Totals a, Totals b) { return {a.first + b.first, a.second + b.second}; }
};

// A reducer's `term` and `result` also get the first element of their reduction.
struct Sum : Adding {
  static DEVICE Totals term(double x, double) { return {x, 0}; }
  static DEVICE Totals result(Totals total, double, double, double divisor) {
    return {total.first / divisor, 0};
  }
};

struct Length : Adding {
  static DEVICE Totals term(double x, double) { return {x * x, 0}; }
  static DEVICE Totals result(Totals total, double, double, double) { return {sqrt(total.first), 0}; }
};

// The variance and the mean. Measuring from the first element keeps a large mean from cancelling digits.
struct Moments : Adding {
  static DEVICE Totals term(double x, double origin) { return {x - origin, (x - origin) * (x - origin)}; }
  static DEVICE Totals result(Totals total, double origin, double count, double divisor) {
    const double shift = total.first / count;
    return {maximum(total.second - total.first * shift, 0.0) / divisor, origin + shift};
  }
};

template <int kSign>
struct Extreme {
  static DEVICE Totals empty() { return {-infinity(), 0}; }
  static DEVICE Totals term(double x, double) { return {kSign * x, 0}; }
  static DEVICE Totals join(Totals a, Totals b) { return {maximum(a.first, b.first), 0}; }
  static DEVICE Totals result(Totals total, double, double, double) { return {kSign * total.first, 0}; }
};
struct LargestSize : Extreme<1> {
  static DEVICE Totals term(double x, double) { return {fabs(x), 0}; }
};
using Largest = Extreme<1>;
using Smallest = Extreme<-1>;

struct Shape {
  int64 results, outer_terms, inner_results, inner_terms;
  int64 width, lane_step;  // how many threads of a block share a result, and how far apart they are
  double divisor;

  DEVICE int64 terms() const { return outer_terms * inner_terms; }
  DEVICE int64 start_of(int64 result) const {
    const int64 inner = take_digit(result, inner_results);
    return (result * outer_terms * inner_results + inner) * inner_terms;
  }
};

DEVICE void deliver(Totals total, int64 at, const Shape& shape, const Element* input, Element* first,
                    Element* second) {
  total = REDUCER::result(total, widen(input[shape.start_of(at)]), shape.terms(), shape.divisor);
  first[at] = convert<Element>(total.first);
  if (second) second[at] = convert<Element>(total.second);
}

// With several rows of blocks, each leaves its share in `partial`, for finish().
KERNEL reduce(Shape shape, const Element* input, Totals* partial, Element* first, Element* second) {
  __shared__ Totals shared[kThreads];
  const int width = shape.width, lane_step = shape.lane_step, per_block = kThreads / width;
  const int lane = threadIdx.x / lane_step % width;
  const int64 at =
      int64{blockIdx.x} * per_block + (lane_step == 1 ? threadIdx.x / width : threadIdx.x % lane_step);
  Totals total = REDUCER::empty();
  if (at < shape.results) {
    const Element* start = input + shape.start_of(at);
    const double origin = widen(*start);
    const int64 stride = int64{width} * gridDim.y, gap = shape.inner_results * shape.inner_terms;
    int64 term = int64{blockIdx.y} * width + lane, outer = term, outer_leap = stride;
    int64 inner = take_digit(outer, shape.inner_terms);
    const int64 inner_leap = take_digit(outer_leap, shape.inner_terms);
    const Element* row = start + outer * gap;
    const int64 row_leap = outer_leap * gap, rounds = (shape.terms() - term + stride - 1) / stride;
#pragma unroll 8
    for (int64 round = 0; round < rounds; ++round) {
      total = REDUCER::join(total, REDUCER::term(widen(row[inner]), origin));
      inner += inner_leap;
      const bool wraps = inner >= shape.inner_terms;
      row += row_leap + (wraps ? gap : 0);
      inner -= wraps ? shape.inner_terms : 0;
    }
  }
  for (int half = width / 2; half; half /= 2) {
    shared[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total = REDUCER::join(total, shared[threadIdx.x + half * lane_step]);
    __syncthreads();
  }
  if (at >= shape.results || lane > 0) return;
  if (partial) {
    partial[at * gridDim.y + blockIdx.y] = total;
  } else {
    deliver(total, at, shape, input, first, second);
  }
}

// A warp for each result.
KERNEL finish(int64 count, Shape shape, const Element* input, const Totals* partial, int64 shares,
              Element* first, Element* second) {
  const int64 at = thread_number() / kWarp;
  if (thread_number() >= count) return;
  Totals total = REDUCER::empty();
  for (int share = threadIdx.x % kWarp; share < shares; share += kWarp) {
    total = REDUCER::join(total, partial[at * shares + share]);
  }
  for (int half = kWarp / 2; half; half /= 2) {
    total = REDUCER::join(
        total, {__shfl_xor_sync(~0u, total.first, half), __shfl_xor_sync(~0u, total.second, half)});
  }
  if (threadIdx.x % kWarp == 0) deliver(total, at, shape, input, first, second);
}
