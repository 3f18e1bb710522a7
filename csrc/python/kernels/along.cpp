// Ops that work through whole lines of a tensor: sorts, searches, running totals, resampling, and the search
// for nonzeros.
#include "kernels/indexing/nonzero.h"
#include "kernels/indexing/ranking.h"
#include "kernels/indexing/scans.h"
#include "kernels/indexing/sums_along.h"
#include "python/kernels/reducing.h"
#include "python/taping.h"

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

Array with_last(Array array, int64_t dim) {
  const int along = wrap_dim(dim, array.dim());
  std::swap(array.sizes[along], array.sizes.back());
  std::swap(array.strides[along], array.strides.back());
  return array;
}

// Calls `kernel(lines, elements, results)` with `dim` swapped to the end, in the type that `input` is
// computed in. Each line has `length` results: indices, or numbers of the input's type.
template <class Kernel>
Maybe<Array> map_lines(const Array& input, int64_t dim, std::optional<int64_t> length, bool indices,
                       const Kernel& kernel) {
  if (!has_lines(input, dim) || input.dtype == DType::UInt64) return kDeclined;
  const ReleaseGil unlocked(input.numel() * 8);
  const Array lines = with_last(input, dim).converted(computed_as(input.dtype)).contiguous();
  const int64_t size = lines.size(-1);
  const Array result = Array::empty(with_length(lines.sizes, lines.dim() - 1, length.value_or(size)),
                                    indices ? DType::Int64 : lines.dtype);
  with_computed_type(lines.dtype, [&]<class T>(T) {
    kernel(kernels::Lines{lines.numel() / size, size}, lines.data<T>(), result);
  });
  return with_last(result, dim).converted(indices ? DType::Int64 : input.dtype).contiguous();
}

Maybe<Array> ranking(const Array& input, int64_t dim, bool descending, int64_t count) {
  if (!has_lines(input, dim) || dim < 0 || count < 1 || count > input.size(dim)) return kDeclined;
  return map_lines(
      input, dim, count, true, [&](kernels::Lines lines, const auto* values, const Array& order) {
        kernels::rank(lines.count, lines.length, descending, count, values, order.data<int64_t>());
      });
}

Maybe<Array> index_at_rank(const Array& input, int64_t dim, const Array& ranks) {
  if (!has_lines(input, dim) || ranks.sizes != with_length(input.sizes, wrap_dim(dim, input.dim()), 1))
    return kDeclined;
  const Array wanted = with_last(ranks, dim).contiguous();
  return map_lines(input, dim, 1, true, [&](kernels::Lines lines, const auto* values, const Array& found) {
    kernels::select(lines.count, lines.length, values, wanted.data<int64_t>(), found.data<int64_t>());
  });
}

Maybe<Array> mode_index(const Array& input, int64_t dim) {
  return map_lines(input, dim, 1, true, [](kernels::Lines lines, const auto* values, const Array& found) {
    kernels::most_frequent(lines.count, lines.length, values, found.data<int64_t>());
  });
}

// The running extremes, and their indices.
Maybe<std::tuple<Array, Array>> records(const Array& input, int64_t dim, bool largest) {
  Array extremes;
  const auto hold = [&]<class T>(kernels::Lines lines, const T* values, const Array& found) {
    extremes = Array::empty(found.sizes, dtype_of<T>());
    kernels::records(lines, largest, values, extremes.data<T>(), found.data<int64_t>());
  };
  const std::optional<Array> indices = map_lines(input, dim, {}, true, hold).value;
  if (!indices) return kDeclined;
  return std::tuple{with_last(extremes, dim).converted(input.dtype).contiguous(), *indices};
}

// It keeps `dim`, and the type.
Maybe<Array> line_products(const Array& input, int64_t dim) {
  if (!has_lines(input, dim) || input.dtype == DType::UInt64) return kDeclined;
  const ReleaseGil unlocked(input.numel());
  const int along = wrap_dim(dim, input.dim());
  const Array factors = input.converted(computed_as(input.dtype)).contiguous();
  const Array result = Array::empty(with_length(input.sizes, along, 1), factors.dtype);
  with_computed_type(factors.dtype, [&]<class T>(T) {
    kernels::products(axis_of(input.sizes, along), factors.data<T>(), result.data<T>());
  });
  return result.converted(input.dtype);
}

// As map_lines(), for a kernel that turns a line of floats into another.
template <class Kernel>
Maybe<Array> map_real_lines(const Array& input, int64_t dim, const Kernel& kernel) {
  if (category(input.dtype) != Category::Floating) return kDeclined;
  return map_lines(input, dim, {}, false,
                   [&]<class T>(kernels::Lines lines, const T* values, const Array& result) {
                     if constexpr (std::is_floating_point_v<T>) kernel(lines, values, result.data<T>());
                   });
}

Maybe<Array> logcumsumexp(const Array& input, int64_t dim) {
  return map_real_lines(input, dim, [](auto... operands) { kernels::log_running_sums(operands...); });
}

Maybe<Array> products_of_others(const Array& input, int64_t dim) {
  return map_real_lines(input, dim, [](auto... operands) { kernels::products_of_others(operands...); });
}

Maybe<Array> carry_back(const Array& terms, const Array& factors, int64_t dim) {
  if (!has_lines(terms, dim) || factors.dtype != terms.dtype ||
      factors.sizes != with_length(terms.sizes, wrap_dim(dim, terms.dim()), terms.size(dim) - 1))
    return kDeclined;
  const Array links = with_last(factors, dim).converted(computed_as(terms.dtype)).contiguous();
  return map_real_lines(terms, dim, [&]<class T>(kernels::Lines lines, const T* values, T* result) {
    kernels::carry_back(lines, values, links.data<T>(), result);
  });
}

Maybe<Array> searchsorted(const Array& sequence, const Array& values, bool right, bool narrow) {
  if (!has_lines(sequence, -1) || !has_lines(values, -1) || values.dtype != sequence.dtype ||
      values.dtype == DType::Bool || values.dtype == DType::UInt64)
    return kDeclined;
  const int64_t length = sequence.size(-1), lines = sequence.numel() / length;
  if (sequence.dim() > 1 && sequence.sizes != with_length(values.sizes, values.dim() - 1, length))
    return kDeclined;
  const ReleaseGil unlocked(values.numel() * 8);
  const DType type = computed_as(values.dtype);
  const Array sorted = sequence.converted(type).contiguous(), sought = values.converted(type).contiguous(),
              places = Array::empty(values.sizes, DType::Int64);
  with_computed_type(type, [&]<class T>(T) {
    kernels::search(lines, length, sorted.data<T>(), sought.numel() / lines, sought.data<T>(), right,
                    places.data<int64_t>());
  });
  return places.converted(narrow ? DType::Int32 : DType::Int64);
}

template <kernels::Running kWhat>
Maybe<Array> running(const Array& input, int64_t dim, std::optional<DType> asked) {
  const DType type = asked.value_or(is_differentiable(input.dtype) ? input.dtype : DType::Int64);
  const bool has_parts = category(type) == Category::Complex;
  if (has_parts && (kWhat != kernels::Running::Sum || type != input.dtype || input.dim() == kMostDims))
    return kDeclined;
  if (dim < -input.dim() || dim >= input.dim() || type == DType::Bool) return kDeclined;
  if (!has_lines(has_parts ? as_real(input) : input, dim)) return kDeclined;
  const ReleaseGil unlocked(input.numel());
  const Array values = input.converted(computed_as(type)).contiguous();
  const Array result = values.buffer == input.buffer ? Array::empty(input.sizes, values.dtype) : values;
  const Array terms = as_real(values);
  with_computed_type(terms.dtype, [&]<class T>(T) {
    kernels::running(kWhat, axis_of(terms.sizes, wrap_dim(dim, input.dim())), terms.data<T>(),
                     as_real(result).data<T>());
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

Maybe<Array> blend_bytes(const Dense& input, int64_t dim, const Dense& positions, const Dense& weights) {
  if (!has_lines(input, dim) || dim < 0 || positions.dim() != 2 || positions.numel() == 0 ||
      positions.sizes != weights.sizes)
    return kDeclined;
  const Array result = Array::empty(with_length(input.sizes, dim, positions.size(1)), DType::UInt8);
  const ReleaseGil unlocked(input.numel() + result.numel());
  kernels::blend_bytes(axis_of(input.sizes, dim),
                       blend_matrix<int32_t>(positions, weights, input.size(dim), false),
                       input.data<uint8_t>(), result.data<uint8_t>());
  return result;
}

Array argwhere(const Array& input) {
  const ReleaseGil unlocked(input.numel());
  return kernels::nonzero(input.converted(DType::Bool).contiguous());
}

const Bindings bindings{
    bind<ranking>("ranking"),
    bind_taped<running<kernels::Running::Sum>>("cumsum"),
    bind<running<kernels::Running::Product>>("cumprod"),
    bind_taped<blend>("blend"),
    bind<blend_bytes>("blend_bytes"),
    bind<argwhere>("argwhere"),
    bind<index_at_rank>("index_at_rank"),
    bind<mode_index>("mode_index"),
    bind<records>("records"),
    bind<line_products>("line_products"),
    bind<logcumsumexp>("logcumsumexp"),
    bind<products_of_others>("products_of_others"),
    bind<carry_back>("carry_back"),
    bind<searchsorted>("searchsorted"),
};

}  // namespace
}  // namespace penlight
