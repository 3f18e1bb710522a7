// Distances between rows. With no `others`, they are those between each two rows of one matrix.
#include "kernels/distances.h"

#include <cmath>

#include "python/kernels/reducing.h"

namespace penlight {
namespace {

using kernels::Pairing;

class Operands {
 public:
  Operands(const Array& points, const std::optional<Array>& others, double order, bool transposed)
      : others_(others.value_or(points)),
        order_(order),
        pairing_(!others      ? Pairing::Triangle
                 : transposed ? Pairing::Transposed
                              : Pairing::All) {
    const int rank = points.dim();
    if (rank < 2 || (!others && rank > 2) || others_.dim() != rank || !points.numel() || !others_.numel() ||
        !(order > 0))
      fail("expected matrices that are not empty, and a positive order");
    Dims matching = points.sizes;
    matching[rank - 2] = others_.size(-2);
    if (matching != others_.sizes)
      fail("expected one batch and one row length, but got ", points.sizes, " and ", others_.sizes);
    sizes = points.sizes;
    sizes.back() = others_.size(-2);
    check_sizes(sizes);
    if (transposed) std::swap(sizes[rank - 2], sizes.back());
    if (!others) sizes = {points.size(0) * (points.size(0) - 1) / 2};
    type = order == 1 || order == 2 || std::isinf(order) ? computed_as(points.dtype) : DType::Float64;
    std::swap(others_.sizes[rank - 2], others_.sizes.back());
    std::swap(others_.strides[rank - 2], others_.strides.back());
    points_ = points.converted(type).contiguous();
    others_ = others_.converted(type).contiguous();
  }

  template <class T>
  kernels::Pairs<T> pairs() const {
    const int64_t count = points_.size(-2), features = points_.size(-1);
    return {points_.numel() / (count * features),
            count,
            others_.size(-1),
            features,
            points_.data<T>(),
            others_.data<T>(),
            pairing_,
            order_};
  }

  Dims sizes;  // of the distances
  DType type;

 private:
  Array points_, others_;
  double order_;
  Pairing pairing_;
};

// Declines if a distance is not finite, since perhaps only the powers overflowed.
Maybe<Array> distances(const Array& points, const std::optional<Array>& others, double order) {
  const Operands operands(points, others, order, false);
  const Array result = Array::empty(operands.sizes, operands.type);
  if (result.numel() == 0) return kDeclined;
  const ReleaseGil unlocked(result.numel() * points.size(-1));
  bool finite = true;
  with_real_type(operands.type, [&]<class T>(T) {
    kernels::distances(operands.pairs<T>(), result.data<T>());
    const int64_t count = result.numel();
    T largest;
    kernels::reduce(kernels::Reduction::Largest, kernels::ReductionPlan(1, &count, nullptr, 1),
                    result.data<T>(), &largest);
    finite = std::isfinite(largest);
  });
  if (!finite) return kDeclined;
  return result.converted(points.dtype);
}

// The gradient of `points`. With `transposed`, they were the second operand.
Array distances_backward(const Array& grad, const Array& distances, const Array& points,
                         const std::optional<Array>& others, double order, bool transposed) {
  const Operands operands(points, others, order, transposed);
  if (grad.sizes != operands.sizes || distances.sizes != operands.sizes)
    fail("expected distances of the shape ", operands.sizes);
  const ReleaseGil unlocked(grad.numel() * points.size(-1));
  const Array weights = grad.converted(operands.type).contiguous(),
              lengths = distances.converted(operands.type).contiguous(),
              result = Array::empty(points.sizes, operands.type);
  with_real_type(operands.type, [&]<class T>(T) {
    kernels::distances_backward(operands.pairs<T>(), weights.data<T>(), lengths.data<T>(), result.data<T>());
  });
  return result.converted(points.dtype);
}

const Bindings bindings{bind<distances>("distances"), bind<distances_backward>("distances_backward")};

}  // namespace
}  // namespace penlight
