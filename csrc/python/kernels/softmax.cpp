// Softmax, and the losses over class indices. The forward kernels decline what is empty or wrong.
#include "kernels/softmax.h"

#include <cmath>

#include "core/thread_pool.h"
#include "python/kernels/reducing.h"
#include "python/taping.h"

namespace penlight {
namespace {

// An operand that needs a copy is taken in slices of about this size, so that the kernel finds the copy in
// L2.
constexpr int64_t kSliceElements = 64 << 10;

void softmax_of(const Array& dense, int dim, bool logarithm, const Array& result) {
  with_real_type(result.dtype, [&]<class T>(T) {
    kernels::softmax(axis_of(dense.sizes, dim), logarithm, dense.data<T>(), result.data<T>());
  });
}

// Copies `input` into `result` and works there. Cuts the dimensions from `cut` up to `dim` until a slice is
// small.
void softmax_by_slices(const Array& input, int cut, int dim, bool logarithm, const Array& result) {
  if (cut == dim || input.numel() <= kSliceElements) {
    copy(result, input);
    return softmax_of(result, dim, logarithm, result);
  }
  const int64_t length = input.sizes[cut];
  parallel_for(length, kSliceElements / (input.numel() / length), [&](int64_t begin, int64_t end) {
    const auto sliced = [&](Array array) {
      array.bytes += begin * array.strides[cut] * item_size(array.dtype);
      array.sizes[cut] = end - begin;
      return array;
    };
    softmax_by_slices(sliced(input), cut + 1, dim, logarithm, sliced(result));
  });
}

template <bool kLogarithm>
Maybe<Array> softmax(const Array& input, int64_t dim, std::optional<DType> asked) {
  const DType type = asked.value_or(input.dtype);
  if (category(type) != Category::Floating || input.numel() == 0) return kDeclined;
  const int along = wrap_dim(dim, input.dim());
  const Array result = Array::empty(input.sizes, computed_as(type));
  ReleaseGil released(input.numel());
  if (input.dtype == result.dtype && type == result.dtype && input.is_contiguous()) {
    softmax_of(input, along, kLogarithm, result);
  } else {
    softmax_by_slices(type == result.dtype ? input : input.converted(type), 0, along, kLogarithm, result);
  }
  return result.converted(type);
}

Maybe<Array> softmax_backward(const Dense& grad, const Dense& output, int64_t dim, bool logarithm) {
  if (grad.sizes != output.sizes || grad.numel() == 0) return kDeclined;
  const kernels::Axis axis = axis_of(grad.sizes, wrap_dim(dim, grad.dim()));
  const Array result = Array::empty(grad.sizes, grad.dtype);
  ReleaseGil released(grad.numel());
  with_real_type(grad.dtype, [&]<class T>(T) {
    kernels::softmax_backward(axis, logarithm, grad.data<T>(), output.data<T>(), result.data<T>());
  });
  return result;
}

// The class and the weight of each row of a loss. The classes are a copy, so they stay in range once checked.
template <class T>
class Targets {
 public:
  Targets(const Dims& shape, const Dense& target, const std::optional<Dense>& weight, int64_t ignore_index,
          std::string_view reduction)
      : rows_(target.numel()),
        is_mean_(reduction == "mean"),
        is_reduced_(reduction != "none"),
        classes_(rows_),
        shares_(rows_) {
    valid_ = shape.size() == 2 && product(shape) > 0 && target.sizes == Dims{shape[0]} &&
             (!weight || weight->sizes == Dims{shape[1]});
    const int64_t* given = target.data<int64_t>();
    const T* weights = data_or_null<T>(weight);
    for (int64_t row = 0; valid_ && row < rows_; ++row) {
      const int64_t label = given[row];
      const bool ignored = label == ignore_index;
      valid_ = ignored || (label >= 0 && label < shape[1]);
      classes_[row] = ignored ? kIgnored : label;
      total_share_ += shares_[row] = ignored || !valid_ ? 0 : weights ? weights[label] : 1;
    }
  }

  bool is_valid() const { return valid_; }
  const int64_t* classes() const { return classes_.data(); }

  // The reduced loss, from `loss_of(row, class)` for the rows that count.
  template <class LossOf>
  Array reduce(const LossOf& loss_of) const {
    Array result = Array::empty(is_reduced_ ? Dims{} : Dims{rows_}, dtype_of<T>());
    T* losses = result.data<T>();
    double total = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const T loss = classes_[row] == kIgnored ? 0 : shares_[row] * loss_of(row, classes_[row]);
      total += loss;
      if (!is_reduced_) losses[row] = loss;
    }
    if (is_reduced_) *losses = is_mean_ ? total / total_share_ : total;
    return result;
  }

  // Turns the weights into the gradient of each row's unweighted loss.
  const T* scale_by(const Dense& grad) {
    if (!valid_ || grad.numel() != (is_reduced_ ? 1 : rows_))
      fail("the targets do not fit the loss's gradient");
    const T* upstream = grad.data<T>();
    const T common = is_mean_ ? *upstream / total_share_ : *upstream;
    for (int64_t row = 0; row < rows_; ++row) shares_[row] *= is_reduced_ ? common : upstream[row];
    return shares_.data();
  }

 private:
  static constexpr int64_t kIgnored = -1;

  int64_t rows_;
  bool is_mean_, is_reduced_, valid_;
  Scratch<int64_t> classes_;
  Scratch<T> shares_;
  double total_share_ = 0;
};

Maybe<Array> nll_loss(const Array& input, const Dense& target, const std::optional<Dense>& weight,
                      int64_t ignore_index, std::string_view reduction) {
  Maybe<Array> result = kDeclined;
  with_real_type(input.dtype, [&]<class T>(T) {
    const Targets<T> targets(input.sizes, target, weight, ignore_index, reduction);
    if (!targets.is_valid()) return;
    const T* logs = input.data<T>();
    result = targets.reduce(
        [&](int64_t row, int64_t label) { return -logs[row * input.strides[0] + label * input.strides[1]]; });
  });
  return result;
}

Array nll_loss_backward(const Dense& grad, const Dims& shape, const Dense& target,
                        const std::optional<Dense>& weight, int64_t ignore_index,
                        std::string_view reduction) {
  const Array result = Array::zeros(shape, grad.dtype);
  with_real_type(grad.dtype, [&]<class T>(T) {
    Targets<T> targets(shape, target, weight, ignore_index, reduction);
    const T* scales = targets.scale_by(grad);
    for (int64_t row = 0; row < shape[0]; ++row) {
      if (const int64_t label = targets.classes()[row]; label >= 0)
        result.data<T>()[row * shape[1] + label] = -scales[row];
    }
  });
  return result;
}

// The terms of each row's softmax, and their sums. With these the backward pass does not read the scores,
// which a program may therefore change in the meantime.
using SoftmaxParts = std::tuple<std::optional<Array>, Array>;

template <bool kForBackward>
Maybe<std::tuple<Array, SoftmaxParts>> cross_entropy_with_parts(const Dense& input, const Dense& target,
                                                                const std::optional<Dense>& weight,
                                                                int64_t ignore_index,
                                                                std::string_view reduction) {
  Maybe<std::tuple<Array, SoftmaxParts>> result = kDeclined;
  with_real_type(input.dtype, [&]<class T>(T) {
    const Targets<T> targets(input.sizes, target, weight, ignore_index, reduction);
    if (!targets.is_valid()) return;
    const int64_t rows = input.sizes[0], length = input.sizes[1];
    const Array totals = Array::empty({rows}, input.dtype);
    std::optional<Array> terms;
    if (kForBackward) terms = Array::empty(input.sizes, input.dtype);
    const Scratch<T> peaks(rows);
    const T *scores = input.data<T>(), *sums = totals.data<T>();
    ReleaseGil released(input.numel());
    kernels::softmax_statistics<T>(rows, length, scores, peaks.data(), totals.data<T>(),
                                   terms ? terms->data<T>() : nullptr);
    const Array loss = targets.reduce([&](int64_t row, int64_t label) {
      return peaks[row] - scores[row * length + label] + std::log(sums[row]);
    });
    result = std::tuple{loss, SoftmaxParts{terms, totals}};
  });
  return result;
}

Maybe<Array> cross_entropy(const Dense& input, const Dense& target, const std::optional<Dense>& weight,
                           int64_t ignore_index, std::string_view reduction) {
  const auto result = cross_entropy_with_parts<false>(input, target, weight, ignore_index, reduction).value;
  if (!result) return kDeclined;
  return std::get<0>(*result);
}

Array cross_entropy_backward(const Dense& grad, const Dense& terms, const Dense& totals, const Dense& target,
                             const std::optional<Dense>& weight, int64_t ignore_index,
                             std::string_view reduction) {
  if (totals.numel() != target.numel()) fail("cross_entropy_backward needs a sum for each target");
  const Array result = Array::empty(terms.sizes, terms.dtype);
  with_real_type(terms.dtype, [&]<class T>(T) {
    Targets<T> targets(terms.sizes, target, weight, ignore_index, reduction);
    const T* scales = targets.scale_by(grad);
    ReleaseGil released(result.numel());
    kernels::cross_entropy_backward<T>(terms.sizes[0], terms.sizes[1], terms.data<T>(), totals.data<T>(),
                                       targets.classes(), scales, result.data<T>());
  });
  return result;
}

const Bindings bindings{
    bind_taped<softmax<false>>("softmax"),
    bind_taped<softmax<true>>("log_softmax"),
    bind<softmax_backward>("softmax_backward"),
    bind<nll_loss>("nll_loss"),
    bind<nll_loss_backward>("nll_loss_backward"),
    bind<cross_entropy>("cross_entropy"),
    bind<cross_entropy_with_parts<true>>("cross_entropy_forward"),
    bind<cross_entropy_backward>("cross_entropy_backward"),
};

}  // namespace
}  // namespace penlight
