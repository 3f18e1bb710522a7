#include "core/tiles.h"

namespace penlight {
namespace {

constexpr int64_t kSquareSide = 64;
static_assert(kSquareSide * kSquareSide == Tiles::kMostElements);

}  // namespace

template <int kCapacity>
TilesOf<kCapacity>::TilesOf(std::span<const Array* const> operands) : operand_count_(operands.size()) {
  const Array& first = *operands[0];
  if (first.numel() == 0) return;
  for (int at = 0; at < operand_count_; ++at) {
    operands_[at].start = operands[at]->bytes;
    operands_[at].dtype = operands[at]->dtype;
  }
  Dims order;  // innermost first
  for (int dim = first.dim() - 1; dim >= 0; --dim) {
    if (first.sizes[dim] == 1) continue;
    int at = order.size();
    while (at > 0 && first.strides[order[at - 1]] > first.strides[dim]) --at;
    order.insert(at, dim);
  }
  for (int64_t dim : order) {
    int64_t steps[kMostOperands];
    for (int at = 0; at < operand_count_; ++at) {
      const Array& operand = *operands[at];
      const int own = dim - (first.dim() - operand.dim());
      steps[at] = own < 0 || operand.sizes[own] == 1 ? 0 : operand.strides[own] * item_size(operand.dtype);
    }
    add_dimension(first.sizes[dim], steps);
  }
  while (sizes_.size() < 2) {
    for (int at = 0; at < operand_count_; ++at) {
      operands_[at].steps.push_back(sizes_.empty() ? item_size(operands_[at].dtype) : 0);
    }
    sizes_.push_back(1);
  }
  if (sizes_.size() == 2 && sizes_[0] * sizes_[1] <= kMostElements) {
    tile_columns_ = sizes_[0];
    tile_rows_ = sizes_[1];
    count_ = 1;
    return;
  }
  const int64_t least_rows = bring_crossing_dimension_second() ? std::min(sizes_[1], kSquareSide) : 1;
  tile_columns_ = std::min(sizes_[0], kMostElements / least_rows);
  tile_rows_ = std::min(sizes_[1], kMostElements / tile_columns_);
  count_ = ceil_div(sizes_[0], tile_columns_) * ceil_div(sizes_[1], tile_rows_);
  for (int dim = 2; dim < sizes_.size(); ++dim) count_ *= sizes_[dim];
}

// A dimension that carries on where the last one ends, in every operand, joins it.
template <int kCapacity>
void TilesOf<kCapacity>::add_dimension(int64_t size, const int64_t* steps) {
  bool joins = !sizes_.empty();
  for (int at = 0; joins && at < operand_count_; ++at)
    joins = steps[at] == operands_[at].steps.back() * sizes_.back();
  if (joins) {
    sizes_.back() *= size;
    return;
  }
  sizes_.push_back(size);
  for (int at = 0; at < operand_count_; ++at) operands_[at].steps.push_back(steps[at]);
}

template <int kCapacity>
bool TilesOf<kCapacity>::bring_crossing_dimension_second() {
  for (int at = 1; at < operand_count_; ++at) {
    const int64_t unit = item_size(operands_[at].dtype);
    if (operands_[at].steps[0] <= unit) continue;
    for (int dim = 1; dim < sizes_.size(); ++dim) {
      if (operands_[at].steps[dim] != unit) continue;
      std::swap(sizes_[1], sizes_[dim]);
      for (int each = 0; each < operand_count_; ++each)
        std::swap(operands_[each].steps[1], operands_[each].steps[dim]);
      return true;
    }
  }
  return false;
}

template <int kCapacity>
bool TilesOf<kCapacity>::Cursor::next() {
  if (index_ == end_) return false;
  int64_t rest = index_++;
  for (int at = 0; at < tiles_.operand_count_; ++at) starts_[at] = tiles_.operands_[at].start;
  columns = tiles_.tile_columns_;
  rows = tiles_.tile_rows_;
  for (int dim = 0; rest > 0; ++dim) {
    const int64_t size = tiles_.sizes_[dim], side = dim == 0 ? columns : dim == 1 ? rows : 1;
    const int64_t places = ceil_div(size, side), first = rest % places * side;
    rest /= places;
    if (dim < 2) (dim == 0 ? columns : rows) = std::min(side, size - first);
    for (int at = 0; at < tiles_.operand_count_; ++at) starts_[at] += first * tiles_.operands_[at].steps[dim];
  }
  return true;
}

template class TilesOf<Tiles::kMostOperands>;
template class TilesOf<ManyTiles::kMostOperands>;

}  // namespace penlight
