// Reductions. They decline empty and complex tensors, and whatever is wrong.
#include <cmath>

#include "kernels/indexing/nonzero.h"
#include "python/deferral.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

using kernels::Reduction;
using kernels::ReductionPlan;

// Which dimensions are reduced, and the result's sizes.
struct Selection {
  uint64_t bits = 0;
  Dims sizes;
};

std::optional<Selection> select(const Array& input, const std::optional<Dims>& dims, bool keepdim) {
  if (input.numel() == 0 || category(input.dtype) == Category::Complex || input.dtype == DType::UInt64)
    return {};
  Selection selection;
  if (!dims || dims->empty()) {
    selection.bits = ~uint64_t{0};
  } else {
    for (int64_t dim : *dims) {
      const uint64_t bit = uint64_t{1} << wrap_dim(dim, input.dim());
      if (selection.bits & bit) return {};
      selection.bits |= bit;
    }
  }
  for (int dim = 0; dim < input.dim(); ++dim) {
    const bool reduced = selection.bits >> dim & 1;
    if (keepdim || !reduced) selection.sizes.push_back(reduced ? 1 : input.sizes[dim]);
  }
  return selection;
}

// Calls `kernel(plan, elements, results)` in the type that `input` is computed in, on a copy if need be.
template <class Kernel>
Array reduce_with(const Array& input, const Selection& selection, const Kernel& kernel) {
  const DType type = computed_as(input.dtype);
  if (type != input.dtype) return reduce_with(input.converted(type), selection, kernel);
  const ReductionPlan plan(input.dim(), input.sizes.data(), input.strides.data(), selection.bits);
  if (!plan.readable) return reduce_with(input.contiguous(), selection, kernel);
  Array result = Array::empty(selection.sizes, type);
  kernel(plan, input, result);
  return result;
}

// Counts bools along the last of the reduced dimensions that stand together, which spares widening each one.
// The result has the sum of the input, and extremes that are as true.
Array condense_truths(Reduction reduction, const Array& input, uint64_t reduced_dims) {
  kernels::Axis axis{1, 1, 1};
  Dims sizes = input.sizes;
  for (int dim = input.dim() - 1; dim >= 0; --dim) {
    if (reduced_dims >> dim & 1 && axis.outer == 1) {
      axis.length *= std::exchange(sizes[dim], 1);
    } else {
      (axis.length == 1 ? axis.inner : axis.outer) *= sizes[dim];
    }
  }
  const Array counts = Array::empty(sizes, DType::Int64);
  kernels::count_nonzero(axis, input.contiguous().bytes, counts.data<int64_t>());
  if (reduction == Reduction::Smallest) {
    for (int64_t& count : std::span(counts.data<int64_t>(), counts.numel())) count = count == axis.length;
  }
  return counts;
}

Array reduce(Reduction reduction, const Array& input, const Selection& selection) {
  if (input.dtype == DType::Bool)
    return reduce(reduction, condense_truths(reduction, input, selection.bits), selection);
  return reduce_with(input, selection, [&](const ReductionPlan& plan, const Array& from, const Array& to) {
    with_computed_type(to.dtype,
                       [&]<class T>(T) { kernels::reduce(reduction, plan, from.data<T>(), to.data<T>()); });
  });
}

template <Reduction kReduction>
Maybe<Array> total(const AsKept& input, const std::optional<Dims>& dims, bool keepdim,
                   std::optional<DType> asked) {
  const DType type = asked.value_or(is_differentiable(input.dtype) ? input.dtype : DType::Int64);
  const std::optional<Selection> selection = select(input, dims, keepdim);
  const Category lowest = kReduction == Reduction::Mean ? Category::Floating : Category::Bool;
  if (!selection || category(type) < lowest || category(type) == Category::Complex) return kDeclined;
  ReleaseGil released(input.numel());
  const bool is_count = input.dtype == DType::Bool && type == DType::Int64;
  if (is_count || (type == input.dtype && type == computed_as(type)))
    return reduce(kReduction, input, *selection);
  return reduce(kReduction, input.converted(type), *selection).converted(type);
}

template <Reduction kReduction>
Maybe<Array> extreme(const Array& input, const std::optional<Dims>& dims, bool keepdim) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (!selection) return kDeclined;
  ReleaseGil released(input.numel());
  return reduce(kReduction, input, *selection).converted(input.dtype);
}

// The extremes along `dim`, or the one of all elements, and where they first stand.
template <Reduction kReduction>
Maybe<std::tuple<Array, Array>> locate(const Dense& input, std::optional<int64_t> dim, bool keepdim) {
  const std::optional<Selection> selection = select(input, dim ? Dims{*dim} : Dims{}, keepdim);
  if (!selection) return kDeclined;
  const auto axis =
      dim ? axis_of(input.sizes, wrap_dim(*dim, input.dim())) : kernels::Axis{1, input.numel(), 1};
  ReleaseGil released(input.numel());
  const Array elements = input.converted(computed_as(input.dtype));
  const Array values = reduce(kReduction, elements, *selection),
              indices = Array::empty(values.sizes, DType::Int64);
  with_computed_type(values.dtype, [&]<class T>(T) {
    kernels::find_first(axis, elements.data<T>(), values.data<T>(), indices.data<int64_t>());
  });
  return std::tuple{values.converted(input.dtype), indices};
}

template <Reduction kReduction>
Maybe<Array> position(const Dense& input, std::optional<int64_t> dim, bool keepdim) {
  if (input.dtype == DType::Bool) return kDeclined;
  const auto found = locate<kReduction>(input, dim, keepdim).value;
  if (!found) return kDeclined;
  return std::get<1>(*found);
}

void take_square_roots(const Array& array) {
  with_real_type(array.dtype, [&]<class T>(T) {
    for (T& value : std::span(array.data<T>(), array.numel())) value = std::sqrt(value);
  });
}

Array variance(const Array& input, const Selection& selection, double divisor) {
  const Array result =
      reduce_with(input, selection, [&](const ReductionPlan& plan, const Array& from, const Array& to) {
        with_real_type(to.dtype,
                       [&]<class T>(T) { kernels::variance(plan, from.data<T>(), divisor, to.data<T>()); });
      });
  if (result.dtype == DType::Float64) return result;
  // Squares can leave the range of float32 although their mean, or its root, does not.
  const std::span values(result.data<float>(), result.numel());
  if (std::ranges::all_of(values, [](float value) { return std::isnormal(value); })) return result;
  return variance(input.converted(DType::Float64), selection, divisor);
}

template <bool kRoot>
Maybe<Array> spread(const Array& input, const std::optional<Dims>& dims, bool keepdim, double divisor) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (!selection || !is_differentiable(input.dtype)) return kDeclined;
  ReleaseGil released(input.numel());
  const Array result = variance(input, *selection, divisor);
  if (kRoot) take_square_roots(result);
  return result.converted(input.dtype);
}

Maybe<Array> euclidean_norm(const Array& input, double order, const std::optional<Dims>& dims, bool keepdim) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (order != 2 || !selection || !is_differentiable(input.dtype)) return kDeclined;
  if (product(selection->sizes) == input.numel()) return kDeclined;  // squaring a lone term could overflow
  ReleaseGil released(input.numel());
  const Array result = reduce(Reduction::SumOfSquares, input, *selection);
  take_square_roots(result);
  bool overflowed = false;  // perhaps only in the squares, which the definition avoids
  with_real_type(result.dtype, [&]<class T>(T) {
    overflowed =
        std::ranges::any_of(std::span(result.data<T>(), result.numel()), [](T x) { return std::isinf(x); });
  });
  if (overflowed) return kDeclined;
  return result.converted(input.dtype);
}

const Bindings bindings{
    bind<total<Reduction::Sum>>("sum"),
    bind<total<Reduction::Mean>>("mean"),
    bind<extreme<Reduction::Largest>>("amax"),
    bind<extreme<Reduction::Smallest>>("amin"),
    bind<locate<Reduction::Largest>>("max_along"),
    bind<locate<Reduction::Smallest>>("min_along"),
    bind<position<Reduction::Largest>>("argmax"),
    bind<position<Reduction::Smallest>>("argmin"),
    bind<spread<false>>("var"),
    bind<spread<true>>("std"),
    bind<euclidean_norm>("euclidean_norm"),
};

}  // namespace
}  // namespace penlight
