// Reductions. They decline empty tensors, complex ones but for sums, and whatever is wrong.
#include <cmath>

#include "core/memory.h"
#include "kernels/condense.h"
#include "kernels/indexing/nonzero.h"
#include "python/deferral.h"
#include "python/kernels/reducing.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Reduction;
using kernels::ReductionPlan;

// Which dimensions are reduced, and the result's sizes.
struct Selection {
  uint64_t bits = 0;
  Dims sizes;
};

std::optional<Selection> select(const Array& input, const std::optional<Dims>& dims, bool keepdim,
                                bool takes_complex = false) {
  if (input.numel() == 0 || input.dtype == DType::UInt64) return {};
  if (category(input.dtype) == Category::Complex && !(takes_complex && input.dim() < kMostDims - 1))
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

// The last of the reduced dimensions that stand together, as an axis. They get the size 1 in `sizes`, but for
// one that has a place for each `span` of the axis.
kernels::Axis last_reduced(Dims& sizes, uint64_t reduced_dims, int64_t span = INT64_MAX) {
  kernels::Axis axis{1, 1, 1};
  int64_t* outermost = nullptr;
  for (int dim = sizes.size() - 1; dim >= 0; --dim) {
    if (reduced_dims >> dim & 1 && axis.outer == 1) {
      axis.length *= std::exchange(*(outermost = &sizes[dim]), 1);
    } else {
      (axis.length == 1 ? axis.inner : axis.outer) *= sizes[dim];
    }
  }
  if (outermost) *outermost = (axis.length - 1) / span + 1;
  return axis;
}

// Takes the extremes of short integers along that axis, which spares widening each one.
Array condense_integers(Reduction reduction, const Array& input, uint64_t reduced_dims) {
  Dims sizes = input.sizes;
  const kernels::Axis axis = last_reduced(sizes, reduced_dims, kernels::kCondensedSpan);
  const auto condensed = [&]<class T>(T) {
    const Array result = Array::empty(sizes, input.dtype);
    kernels::integer_extremes(axis, reduction == Reduction::Largest,
                              reinterpret_cast<const T*>(input.contiguous().bytes),
                              reinterpret_cast<T*>(result.bytes));
    return result;
  };
  switch (axis.length == 1 ? DType::Int64 : input.dtype) {
    case DType::UInt8: return condensed(uint8_t{});
    case DType::Int8: return condensed(int8_t{});
    case DType::Int16: return condensed(int16_t{});
    case DType::Int32: return condensed(int32_t{});
    default: return input;
  }
}

// Sums neighbouring complex numbers, whose parts as two columns would leave most of a vector idle.
Array condense_parts(const Array& parts, uint64_t reduced_dims) {
  Dims sizes = parts.sizes;
  const kernels::Axis axis = last_reduced(sizes, reduced_dims, kernels::kCondensedSpan);
  if (axis.inner != 2 || axis.length == 1) return parts;
  const Array result = Array::empty(sizes, parts.dtype);
  with_real_type(parts.dtype, [&]<class T>(T) {
    kernels::pair_sums(axis.outer, axis.length, parts.contiguous().data<T>(), result.data<T>());
  });
  return result;
}

// Counts bools along that axis. The result has the sum of the input, and extremes that are as true.
Array condense_truths(Reduction reduction, const Array& input, uint64_t reduced_dims) {
  Dims sizes = input.sizes;
  const kernels::Axis axis = last_reduced(sizes, reduced_dims);
  const Array counts = Array::empty(sizes, DType::Int64);
  kernels::count_nonzero(axis, input.contiguous().bytes, counts.data<int64_t>());
  if (reduction == Reduction::Smallest) {
    for (int64_t& count : std::span(counts.data<int64_t>(), counts.numel())) count = count == axis.length;
  }
  return counts;
}

// A large operand is reduced in slabs, so that a copy to widen it or make it contiguous stays small. The cuts
// follow from the shape alone and are made whether or not a copy is needed, so all layouts give the same
// bits.
struct Halves {
  Array first, second;
  bool share_outputs;
  int64_t first_outputs = 1, first_terms = 1;
};

std::optional<Halves> halve(const Array& input, uint64_t reduced_dims) {
  constexpr int64_t kSlabElements = 1 << 20, kMostSharedOutputs = 1 << 12;
  if (input.numel() <= kSlabElements) return {};
  const auto is_reduced = [&](int dim) { return (reduced_dims >> dim & 1) != 0; };
  int64_t outputs = 1;
  for (int dim = 0; dim < input.dim(); ++dim) outputs *= is_reduced(dim) ? 1 : input.sizes[dim];
  int cut = 0;
  while (input.sizes[cut] == 1 || (is_reduced(cut) && outputs > kMostSharedOutputs)) ++cut;
  Halves halves{input, input, is_reduced(cut)};
  const int64_t length = halves.first.sizes[cut] = input.sizes[cut] / 2;
  halves.second.sizes[cut] -= length;
  halves.second.bytes += length * input.strides[cut] * item_size(input.dtype);
  for (int dim = 0; dim < input.dim(); ++dim)
    (is_reduced(dim) ? halves.first_terms : halves.first_outputs) *= halves.first.sizes[dim];
  return halves;
}

// Spares channels-last images the copy into planes, as for a squeeze-and-excitation block.
bool sum_over_pixels(const Array& images, uint64_t reduced_dims, float* result) {
  constexpr uint64_t kRowsAndColumns = 0b1100;
  if (images.dim() != 4 || reduced_dims != kRowsAndColumns || images.stride(1) != 1) return false;
  const int64_t pixels = images.size(2) * images.size(3);
  return pixels > 1 && images.stride(2) == images.size(3) * images.stride(3) &&
         kernels::sum_pixels({images.size(0), pixels, images.size(1), images.stride(0), images.stride(3)},
                             images.data<float>(), result);
}

// Terms are first rounded to the type `via`. If that is complex, they are the parts of such numbers.
template <class T>
void reduce_into(Reduction reduction, Array input, DType via, uint64_t reduced_dims, T* result,
                 const T* centres = nullptr) {
  const bool is_extreme = reduction == Reduction::Largest || reduction == Reduction::Smallest;
  if (const std::optional<Halves> halves = halve(input, reduced_dims)) {
    const int64_t outputs = halves->first_outputs, sizes[] = {2, outputs};
    const Scratch<T> partial(halves->share_outputs ? 2 * outputs : 1);
    T* to = halves->share_outputs ? partial.data() : result;
    reduce_into(reduction, halves->first, via, reduced_dims, to, centres);
    reduce_into(reduction, halves->second, via, reduced_dims, to + outputs,
                centres && !halves->share_outputs ? centres + outputs : centres);
    const Reduction merge = is_extreme ? reduction : Reduction::Sum;
    if (halves->share_outputs) kernels::reduce(merge, ReductionPlan(2, sizes, nullptr, 1), to, result);
    return;
  }
  if (is_extreme) input = condense_integers(reduction, input, reduced_dims);
  if (category(via) == Category::Complex) {
    input = condense_parts(input, reduced_dims);
  } else if (input.dtype == DType::Bool && std::is_integral_v<T>) {
    input = condense_truths(reduction, input, reduced_dims);
  } else if (via != input.dtype || via != dtype_of<T>()) {
    input = input.converted(via).converted(dtype_of<T>());
  }
  ReductionPlan plan(input.dim(), input.sizes.data(), input.strides.data(), reduced_dims);
  if (!plan.readable) {
    if constexpr (std::is_same_v<T, float>) {
      if (reduction == Reduction::Sum && !centres && sum_over_pixels(input, reduced_dims, result)) return;
    }
    input = input.contiguous();
    plan = ReductionPlan(input.dim(), input.sizes.data(), nullptr, reduced_dims);
  }
  kernels::reduce(reduction, plan, input.data<T>(), result, centres);
}

Array reduce(Reduction reduction, const Array& input, DType via, const Selection& selection) {
  const Array result = Array::empty(selection.sizes, computed_as(via)), totals = as_real(result);
  const uint64_t bits =
      selection.bits & ~(category(via) == Category::Complex ? uint64_t{1} << input.dim() : 0);
  with_computed_type(totals.dtype, [&]<class T>(T) {
    const bool is_mean = reduction == Reduction::Mean;
    reduce_into(is_mean ? Reduction::Sum : reduction, as_real(input), via, bits, totals.data<T>());
    if (is_mean) kernels::divide<T>(totals.data<T>(), totals.numel(), input.numel() / result.numel());
  });
  return result;
}

// float32 holds short integers exactly, in half the room of int64.
DType compared_as(DType type) {
  return category(type) == Category::Integer && item_size(type) <= 2 ? DType::Float32 : computed_as(type);
}

template <Reduction kReduction>
Maybe<Array> total(const AsKept& input, const std::optional<Dims>& dims, bool keepdim,
                   std::optional<DType> asked) {
  const DType type = asked.value_or(is_differentiable(input.dtype) ? input.dtype : DType::Int64);
  const std::optional<Selection> selection = select(input, dims, keepdim, type == input.dtype);
  const Category lowest = kReduction == Reduction::Sum ? Category::Bool : Category::Floating;
  if (!selection || category(type) < lowest) return kDeclined;
  if (category(type) == Category::Complex && type != input.dtype) return kDeclined;
  ReleaseGil released(input.numel());
  return reduce(kReduction, input, type, *selection).converted(type);
}

template <Reduction kReduction>
Maybe<Array> extreme(const Array& input, const std::optional<Dims>& dims, bool keepdim) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (!selection) return kDeclined;
  ReleaseGil released(input.numel());
  return reduce(kReduction, input, compared_as(input.dtype), *selection).converted(input.dtype);
}

template <class T>
void locate_into(Reduction reduction, const Array& input, std::optional<int> dim, T* values,
                 int64_t* indices) {
  const uint64_t reduced_dims = dim ? uint64_t{1} << *dim : ~uint64_t{0};
  const std::optional<Halves> halves = halve(input, reduced_dims);
  if (!halves) {
    const Array elements = input.converted(dtype_of<T>()).contiguous();
    reduce_into(reduction, elements, elements.dtype, reduced_dims, values);
    const auto axis = dim ? axis_of(input.sizes, *dim) : kernels::Axis{1, input.numel(), 1};
    return kernels::find_first(axis, elements.data<T>(), values, indices);
  }
  const int64_t outputs = halves->first_outputs;
  locate_into(reduction, halves->first, dim, values, indices);
  if (!halves->share_outputs)
    return locate_into(reduction, halves->second, dim, values + outputs, indices + outputs);
  const Scratch<T> later(outputs);
  const Scratch<int64_t> later_indices(outputs);
  locate_into(reduction, halves->second, dim, later.data(), later_indices.data());
  for (int64_t at = 0; at < outputs; ++at) {
    const bool stays = reduction == Reduction::Largest ? values[at] >= later[at] : values[at] <= later[at];
    if (stays || values[at] != values[at]) continue;
    values[at] = later[at];
    indices[at] = halves->first_terms + later_indices[at];
  }
}

// The extremes along `dim`, or the one of all elements, and where they first stand.
template <Reduction kReduction>
Maybe<std::tuple<Array, Array>> locate(const Array& input, std::optional<int64_t> dim, bool keepdim) {
  const std::optional<Selection> selection = select(input, dim ? Dims{*dim} : Dims{}, keepdim);
  if (!selection) return kDeclined;
  const int wrapped = wrap_dim(dim.value_or(0), input.dim());
  ReleaseGil released(input.numel());
  const Array values = Array::empty(selection->sizes, compared_as(input.dtype)),
              indices = Array::empty(values.sizes, DType::Int64);
  with_computed_type(values.dtype, [&]<class T>(T) {
    locate_into(kReduction, input, dim ? std::optional(wrapped) : std::nullopt, values.data<T>(),
                indices.data<int64_t>());
  });
  return std::tuple{values.converted(input.dtype), indices};
}

template <Reduction kReduction>
Maybe<Array> position(const Array& input, std::optional<int64_t> dim, bool keepdim) {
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

// The mean is found as a distance from the first term. It is then exact if all terms are equal, and a large
// common offset costs no accuracy.
Array variance(const Array& input, DType type, const Selection& selection, double divisor) {
  Array firsts = input;
  for (int dim = 0; dim < input.dim(); ++dim) {
    if (selection.bits >> dim & 1) firsts.sizes[dim] = 1;
  }
  const Array centres = Array::empty(firsts.sizes, type), result = Array::empty(selection.sizes, type);
  copy(centres, firsts);
  with_real_type(type, [&]<class T>(T) {
    const int64_t outputs = result.numel();
    T *totals = result.data<T>(), *means = centres.data<T>();
    reduce_into(Reduction::Sum, input, type, selection.bits, totals, means);
    kernels::divide<T>(totals, outputs, input.numel() / outputs);
    for (int64_t at = 0; at < outputs; ++at) means[at] += totals[at];
    reduce_into(Reduction::SumOfSquares, input, type, selection.bits, totals, means);
    kernels::divide<T>(totals, outputs, divisor);
  });
  if (result.dtype == DType::Float64) return result;
  // Squares can leave the range of float32 although their mean, or its root, does not.
  const std::span values(result.data<float>(), result.numel());
  if (std::ranges::all_of(values, [](float value) { return std::isnormal(value); })) return result;
  return variance(input, DType::Float64, selection, divisor);
}

template <bool kRoot>
Maybe<Array> spread(const Array& input, const std::optional<Dims>& dims, bool keepdim, double divisor) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (!selection || !is_differentiable(input.dtype)) return kDeclined;
  ReleaseGil released(input.numel());
  const Array result = variance(input, computed_as(input.dtype), *selection, divisor);
  if (kRoot) take_square_roots(result);
  return result.converted(input.dtype);
}

Maybe<Array> euclidean_norm(const Array& input, double order, const std::optional<Dims>& dims, bool keepdim) {
  const std::optional<Selection> selection = select(input, dims, keepdim);
  if (order != 2 || !selection || !is_differentiable(input.dtype)) return kDeclined;
  if (product(selection->sizes) == input.numel()) return kDeclined;  // squaring a lone term could overflow
  ReleaseGil released(input.numel());
  const Array result = reduce(Reduction::SumOfSquares, input, computed_as(input.dtype), *selection);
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
    bind_taped<total<Reduction::Sum>>("sum"),
    bind_taped<total<Reduction::Mean>>("mean"),
    bind<total<Reduction::SumWithoutNaN>>("nansum"),
    bind_taped<extreme<Reduction::Largest>>("amax"),
    bind<extreme<Reduction::Smallest>>("amin"),
    bind<locate<Reduction::Largest>>("max_along"),
    bind<locate<Reduction::Smallest>>("min_along"),
    bind_taped<position<Reduction::Largest>>("argmax"),
    bind<position<Reduction::Smallest>>("argmin"),
    bind<spread<false>>("var"),
    bind<spread<true>>("std"),
    bind_taped<euclidean_norm>("euclidean_norm"),
};

}  // namespace
}  // namespace penlight
