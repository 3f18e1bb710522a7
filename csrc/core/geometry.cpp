#include "core/geometry.h"

#include <utility>
#include <vector>

namespace penlight {
namespace {

// The dimensions that have more than one element, from the smallest stride to the largest.
Dims by_stride(const Geometry& geometry) {
  Dims order;
  for (int dim = 0; dim < geometry.dim(); ++dim) {
    if (geometry.sizes[dim] < 2) continue;
    int at = order.size();
    while (at > 0 && geometry.strides[order[at - 1]] > geometry.strides[dim]) --at;
    order.insert(at, dim);
  }
  return order;
}

bool is_dense_in_order(const Geometry& geometry, const Dims& innermost_first) {
  int64_t expected = 1;
  for (int64_t dim : innermost_first) {
    if (geometry.sizes[dim] != 1 && geometry.strides[dim] != expected) return geometry.numel() == 0;
    expected *= geometry.sizes[dim];
  }
  return true;
}

bool visits_a_place_twice(const Geometry& geometry) {
  if (geometry.numel() > geometry.extent()) return true;
  std::vector<int64_t> places{0};
  for (int dim = 0; dim < geometry.dim(); ++dim) {
    const size_t known = places.size();
    for (int64_t step = 1; step < geometry.sizes[dim]; ++step) {
      for (size_t at = 0; at < known; ++at) places.push_back(places[at] + step * geometry.strides[dim]);
    }
  }
  std::sort(places.begin(), places.end());
  return std::adjacent_find(places.begin(), places.end()) != places.end();
}

// Positive if `inner` should have the larger stride of the two, negative if not, and 0 if no operand says.
int compare_dims(int inner, int outer, int rank, std::span<const Geometry* const> operands) {
  for (const Geometry* operand : operands) {
    const int a = inner - (rank - operand->dim()), b = outer - (rank - operand->dim());
    if (a < 0 || b < 0 || operand->sizes[a] == 1 || operand->sizes[b] == 1) continue;
    const int64_t first = operand->strides[a], second = operand->strides[b];
    if (first != 0 && second != 0 && first != second) return first > second ? 1 : -1;
  }
  return 0;
}

}  // namespace

std::string describe(const Dims& dims) {
  std::string text = "(";
  for (int at = 0; at < dims.size(); ++at) text += (at ? ", " : "") + std::to_string(dims[at]);
  return text + (dims.size() == 1 ? ",)" : ")");
}

Dims contiguous_strides(const Dims& sizes) {
  Dims strides = sizes;
  int64_t step = 1;
  for (int dim = sizes.size() - 1; dim >= 0; --dim) {
    strides[dim] = step;
    step *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

void check_sizes(const Dims& sizes) {
  int64_t count = 1;
  for (int64_t size : sizes) {
    if (size < 0) fail("shape ", sizes, " has a negative size");
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) {
      fail("shape ", sizes, " has more elements than 64 bits can count");
    }
  }
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims shape = a;
  for (int dim = 0; dim < b.size(); ++dim) {
    int64_t& size = shape[a.size() - b.size() + dim];
    if (size == 1) {
      size = b[dim];
    } else if (b[dim] != 1 && b[dim] != size) {
      return std::nullopt;
    }
  }
  return shape;
}

bool Geometry::is_contiguous() const {
  int64_t expected = 1;
  for (int at = dim() - 1; at >= 0; --at) {
    if (sizes[at] != 1 && strides[at] != expected) return numel() == 0;
    expected *= sizes[at];
  }
  return true;
}

bool Geometry::is_channels_last() const {
  if (dim() != 4 && dim() != 5) return false;
  return is_dense_in_order(*this, dim() == 4 ? Dims{1, 3, 2, 0} : Dims{1, 4, 3, 2, 0});
}

bool Geometry::is_dense() const { return is_contiguous() || is_dense_in_order(*this, by_stride(*this)); }

bool Geometry::overlaps_itself() const {
  if (is_contiguous()) return false;
  int64_t reach = 0;
  for (int64_t at : by_stride(*this)) {
    if (strides[at] <= reach) return strides[at] == 0 || visits_a_place_twice(*this);
    reach += (sizes[at] - 1) * strides[at];
  }
  return false;
}

bool Geometry::same_layout(const Geometry& other) const {
  if (sizes != other.sizes) return false;
  for (int at = 0; at < dim(); ++at) {
    if (sizes[at] > 1 && strides[at] != other.strides[at]) return false;
  }
  return true;
}

int64_t Geometry::extent() const {
  if (numel() == 0) return 0;
  int64_t extent = 1, reach;
  for (int at = 0; at < dim(); ++at) {
    if (__builtin_mul_overflow(sizes[at] - 1, strides[at], &reach) ||
        __builtin_add_overflow(extent, reach, &extent)) {
      fail("shape ", sizes, " with strides ", strides, " reaches further than 64 bits can count");
    }
  }
  return extent;
}

Dims Geometry::strides_over(const Dims& shape) const {
  Dims result(shape.size());
  for (int at = 0; at < dim(); ++at) result[shape.size() - dim() + at] = sizes[at] == 1 ? 0 : strides[at];
  return result;
}

std::optional<Dims> Geometry::strides_for_view(const Dims& shape) const {
  if (shape == sizes && numel() == 0) return strides;
  if (is_contiguous()) return contiguous_strides(shape);
  // From the back, hand out each evenly spaced run of the old elements to new dimensions.
  Dims result(shape.size());
  int old = dim() - 1;
  int64_t left = 1, step = strides.back();
  for (int at = shape.size() - 1; at >= 0; --at) {
    for (; left % shape[at] != 0; left *= sizes[old--]) {
      if (left == 1) {
        step = strides[old];
      } else if (sizes[old] != 1 && strides[old] != step * left) {
        return std::nullopt;
      }
    }
    result[at] = step;
    step *= shape[at];
    left /= shape[at];
  }
  return result;
}

bool Geometry::is_in_channels_last_order() const {
  const int rank = sizes.size();
  if ((rank != 4 && rank != 5) || is_contiguous() || strides[1] == 0) return false;
  int64_t inside = strides[1] * sizes[1];
  for (int dim = rank - 1; dim >= 0; dim -= dim == 2 ? 2 : 1) {
    if (strides[dim] < inside) return false;
    inside = strides[dim] * sizes[dim];
  }
  return true;
}

Dims channels_last_strides(const Dims& sizes) {
  Dims strides = contiguous_strides(sizes);
  for (int dim = 2; dim < sizes.size(); ++dim) strides[dim] *= std::max<int64_t>(sizes[1], 1);
  strides[1] = 1;
  return strides;
}

Dims strides_like(const Dims& shape, std::span<const Geometry* const> operands) {
  if (std::ranges::all_of(operands, &Geometry::is_contiguous)) return contiguous_strides(shape);
  if (operands[0]->sizes == shape && !operands[0]->is_contiguous() && operands[0]->is_dense()) {
    return operands[0]->strides;
  }
  const int rank = shape.size();
  Dims order(rank);  // innermost first
  for (int at = 0; at < rank; ++at) order[at] = rank - 1 - at;
  for (int next = 1; next < rank; ++next) {
    for (int moving = next, at = next - 1; at >= 0; --at) {
      const int verdict = compare_dims(order[at], order[moving], rank, operands);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[at], order[std::exchange(moving, at)]);
    }
  }
  Dims strides(rank);
  int64_t step = 1;
  for (int64_t dim : order) {
    strides[dim] = step;
    step *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

}  // namespace penlight
