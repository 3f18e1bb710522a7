// Lanes run over the other points, so few features are as efficient as many.
#include "kernels/distances.h"

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 17;

// A norm folds `term(total, difference)` over the features, and takes `root`. A difference's gradient is
// `slope` times the pair's `weight`.
struct Manhattan {
  template <class V>
  V term(V total, V x) const {
    return total + absolute(x);
  }
  template <class V>
  V root(V total) const {
    return total;
  }
  template <class V>
  V weight(V grad, V) const {
    return grad;
  }
  template <class V>
  V slope(V x, V) const {
    return x > 0 ? constant<V>(1) : (x < 0 ? constant<V>(-1) : V{});
  }
};

struct Euclidean {
  template <class V>
  V term(V total, V x) const {
    return fma(x, x, total);
  }
  template <class V>
  V root(V total) const {
    return square_root(total);
  }
  template <class V>
  V weight(V grad, V distance) const {
    return distance == 0 ? V{} : grad / distance;
  }
  template <class V>
  V slope(V x, V) const {
    return x;
  }
};

struct Chebyshev : Manhattan {
  template <class V>
  V term(V total, V x) const {
    return maximum(total, absolute(x));
  }
  template <class V>
  V slope(V x, V distance) const {
    return absolute(x) == distance ? Manhattan::slope(x, distance) : V{};
  }
};

[[gnu::noinline]] Doubles power(Doubles x, double exponent) { return exp(log(x) * exponent); }

// For float64 only, because powers soon leave the range of float32.
struct Minkowski : Manhattan {
  double order;
  Doubles term(Doubles total, Doubles x) const { return total + power(absolute(x), order); }
  Doubles root(Doubles total) const { return power(total, 1 / order); }
  Doubles slope(Doubles x, Doubles distance) const {
    return ((x == 0) | (distance == 0))
               ? Doubles{}
               : Manhattan::slope(x, distance) * power(absolute(x) / distance, order - 1);
  }
};

template <class T, class Body>
void with_norm(double order, const Body& body) {
  if (order == 1) return body(Manhattan{});
  if (order == 2) return body(Euclidean{});
  if (order == INFINITY) return body(Chebyshev{});
  if constexpr (std::is_same_v<T, double>) body(Minkowski{{}, order});
}

// Where the pairs of `point` with the later ones start, in the triangle of `count` points.
int64_t triangle_start(int64_t point, int64_t count) { return point * (2 * count - point - 1) / 2; }

template <class T, class Norm>
void measure_row(const Pairs<T>& pairs, Norm norm, int64_t row, T* result) {
  constexpr int kAtOnce = 4;
  const int64_t features = pairs.features, stride = pairs.other_count;
  const int64_t first = pairs.pairing == Pairing::Triangle ? row + 1 : 0, length = stride - first;
  const T *point = pairs.points + row * features,
          *others = pairs.others + row / pairs.count * features * stride + first;
  T* out = result + (first ? triangle_start(row, stride) : row * stride);
  int64_t done = 0;
  for (; done + kAtOnce * kLanes<T> <= length; done += kAtOnce * kLanes<T>) {
    Vec<T> totals[kAtOnce] = {};
    for (int64_t feature = 0; feature < features; ++feature) {
#pragma GCC unroll 4
      for (int part = 0; part < kAtOnce; ++part)
        totals[part] = norm.term(totals[part],
                                 point[feature] - load(others + feature * stride + done + part * kLanes<T>));
    }
#pragma GCC unroll 4
    for (int part = 0; part < kAtOnce; ++part) store(out + done + part * kLanes<T>, norm.root(totals[part]));
  }
  for_each_vector<T>(length - done, [&](auto at) {
    Vec<T> total{};
    for (int64_t feature = 0; feature < features; ++feature)
      total = norm.term(total, point[feature] - at.load(others + feature * stride + done));
    at.store(out + done, norm.root(total));
  });
}

// The values of all pairs that the point in `row` is part of, with zero for itself in a triangle.
template <class T>
void gather_row(const Pairs<T>& pairs, int64_t row, const T* values, T* out) {
  const int64_t count = pairs.count, length = pairs.other_count;
  if (pairs.pairing == Pairing::All) {
    std::copy_n(values + row * length, length, out);
  } else if (pairs.pairing == Pairing::Transposed) {
    const T* column = values + row / count * count * length + row % count;
    for (int64_t at = 0; at < length; ++at) out[at] = column[at * count];
  } else {
    for (int64_t at = 0; at < row; ++at) out[at] = values[triangle_start(at, count) + row - at - 1];
    out[row] = 0;
    std::copy_n(values + triangle_start(row, count), length - row - 1, out + row + 1);
  }
}

template <class T, class Norm>
void differentiate_row(const Pairs<T>& pairs, Norm norm, int64_t row, T* weights, const T* distances,
                       T* result) {
  const int64_t features = pairs.features, length = pairs.other_count;
  const T *point = pairs.points + row * features,
          *others = pairs.others + row / pairs.count * features * length;
  for_each_vector<T>(length, [&](auto at) {
    Vec<T> weight = norm.weight(at.load(weights), at.load(distances));
    if constexpr (std::is_same_v<Norm, Chebyshev>) {  // equal differences share the gradient
      Vec<T> ties{};
      for (int64_t feature = 0; feature < features; ++feature)
        ties += absolute(norm.slope(point[feature] - at.load(others + feature * length), at.load(distances)));
      weight = ties > 1 ? weight / ties : weight;
    }
    at.store(weights, weight);
  });
  for (int64_t feature = 0; feature < features; ++feature) {
    Vec<T> total{};
    for_each_vector<T>(length, [&](auto at) {
      const Vec<T> difference = at.padded(point[feature] - at.load(others + feature * length), 0);
      total = fma(norm.slope(difference, at.load(distances)), at.load(weights), total);
    });
    result[row * features + feature] = sum_lanes(total);
  }
}

}  // namespace

template <class T>
void distances(const Pairs<T>& pairs, T* result) {
  parallel_for(pairs.batch * pairs.count, kGrain / (pairs.features * pairs.other_count),
               [&](int64_t begin, int64_t end) {
                 with_norm<T>(pairs.order, [&](auto norm) {
                   for (int64_t row = begin; row < end; ++row) measure_row(pairs, norm, row, result);
                 });
               });
}

template <class T>
void distances_backward(const Pairs<T>& pairs, const T* grad, const T* distances, T* result) {
  parallel_for(pairs.batch * pairs.count, kGrain / (pairs.features * pairs.other_count),
               [&](int64_t begin, int64_t end) {
                 const Scratch<T> weights(pairs.other_count), lengths(pairs.other_count);
                 for (int64_t row = begin; row < end; ++row) {
                   gather_row(pairs, row, grad, weights.data());
                   gather_row(pairs, row, distances, lengths.data());
                   with_norm<T>(pairs.order, [&](auto norm) {
                     differentiate_row(pairs, norm, row, weights.data(), lengths.data(), result);
                   });
                 }
               });
}

template void distances(const Pairs<float>&, float*);
template void distances(const Pairs<double>&, double*);
template void distances_backward(const Pairs<float>&, const float*, const float*, float*);
template void distances_backward(const Pairs<double>&, const double*, const double*, double*);

}  // namespace penlight::kernels
