// Ops that work through whole lines of a tensor: sorts, running totals, resampling, and the search for
// nonzeros.
#include "kernels/indexing/nonzero.h"
#include "kernels/indexing/ranking.h"
#include "kernels/indexing/sums_along.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

bool has_lines(const Array& input, int64_t dim) {
  return dim >= -input.dim() && dim < input.dim() && input.numel() > 0 &&
         category(input.dtype) != Category::Complex;
}

Dims with_length(Dims sizes, int dim, int64_t length) {
  sizes[dim] = length;
  return sizes;
}

Maybe<Array> ranking(const Array& input, int64_t dim, bool descending, int64_t count) {
  if (!has_lines(input, dim) || dim < 0 || count < 1 || count > input.size(dim) ||
      input.dtype == DType::UInt64)
    return kDeclined;
  const auto swapped = [dim](Array array) {
    std::swap(array.sizes[dim], array.sizes.back());
    std::swap(array.strides[dim], array.strides.back());
    return array;
  };
  const ReleaseGil unlocked(input.numel() * 8);
  const Array lines = swapped(input).converted(computed_as(input.dtype)).contiguous();
  const Array order = Array::empty(with_length(lines.sizes, lines.dim() - 1, count), DType::Int64);
  with_computed_type(lines.dtype, [&]<class T>(T) {
    kernels::rank(order.numel() / count, lines.size(-1), descending, count, lines.data<T>(),
                  order.data<int64_t>());
  });
  return swapped(order).contiguous();
}

template <kernels::Running kWhat>
Maybe<Array> running(const Array& input, int64_t dim, std::optional<DType> asked) {
  const DType type = asked.value_or(is_differentiable(input.dtype) ? input.dtype : DType::Int64);
  if (!has_lines(input, dim) || type == DType::Bool || category(type) == Category::Complex) return kDeclined;
  const ReleaseGil unlocked(input.numel());
  const Array values = input.converted(computed_as(type)).contiguous();
  const Array result = Array::empty(input.sizes, values.dtype);
  with_computed_type(values.dtype, [&]<class T>(T) {
    kernels::running(kWhat, axis_of(input.sizes, wrap_dim(dim, input.dim())), values.data<T>(),
                     result.data<T>());
  });
  return result.converted(type);
}

// The matrix that has weights[k, i] in row i and column positions[k, i], or its transpose.
template <class T>
kernels::Blend<T> blend_matrix(const Dense& positions, const Dense& weights, int64_t reach, bool transposed) {
  const std::vector<int64_t> places(positions.data<int64_t>(), positions.data<int64_t>() + positions.numel());
  const int64_t taps = positions.size(0), samples = positions.size(1);
  kernels::Blend<T> matrix{std::vector<int64_t>((transposed ? reach : samples) + 1), {}};
  for (int64_t at = 0; at < taps * samples; ++at) {
    if (places[at] < 0 || places[at] >= reach)
      fail<ErrorKind::Index>("position ", places[at], " is out of range");
    ++matrix.starts[(transposed ? places[at] : at % samples) + 1];
  }
  for (size_t row = 1; row < matrix.starts.size(); ++row) matrix.starts[row] += matrix.starts[row - 1];
  matrix.terms.resize(taps * samples);
  std::vector<int64_t> next = matrix.starts;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t sample = 0, at = tap * samples; sample < samples; ++sample, ++at) {
      const int64_t row = transposed ? places[at] : sample, column = transposed ? sample : places[at];
      matrix.terms[next[row]++] = {column, weights.data<T>()[at]};
    }
  }
  return matrix;
}

Maybe<Array> blend(const Dense& input, int64_t dim, const Dense& positions, const Dense& weights,
                   int64_t reach, bool transposed) {
  if (!has_lines(input, dim) || dim < 0 || reach < 1 || positions.dim() != 2 || positions.numel() == 0 ||
      positions.sizes != weights.sizes || input.size(dim) != (transposed ? positions.size(1) : reach))
    return kDeclined;
  const Dims shape = with_length(input.sizes, dim, transposed ? reach : positions.size(1));
  const Array result = Array::empty(shape, input.dtype);
  const ReleaseGil unlocked(input.numel() + result.numel());
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::blend(axis_of(input.sizes, dim), blend_matrix<T>(positions, weights, reach, transposed),
                   input.data<T>(), result.data<T>());
  });
  return result;
}

Array argwhere(const Array& input) {
  const ReleaseGil unlocked(input.numel());
  return kernels::nonzero(input.converted(DType::Bool).contiguous());
}

const Bindings bindings{bind<ranking>("ranking"), bind<running<kernels::Running::Sum>>("cumsum"),
                        bind<running<kernels::Running::Product>>("cumprod"), bind<blend>("blend"),
                        bind<argwhere>("argwhere")};

}  // namespace
}  // namespace penlight
