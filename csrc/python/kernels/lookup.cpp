// The ops that read or write by indices. Each has its op's parameters, after a target for those that write.
#include "kernels/indexing/lookup.h"

#include "python/kernels/reducing.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Update;

// The elements of an array that indices pick. `table` has the picked shape, to which `positions` broadcast.
struct Selection {
  Array table, positions;
  int64_t size, stride;
  bool wraps;

  kernels::Lookup paired_with(const Array& values) const {
    const auto over = [&](const Array& array) -> kernels::Strided {
      return {array.bytes, array.strides_over(table.sizes)};
    };
    return {table.sizes, table.dtype, over(table), over(positions), over(values), size, stride, wraps};
  }
};
using MaybeSelection = std::optional<Selection>;

bool is_index(const Array& array) { return array.dtype == DType::Int64 || array.dtype == DType::Int32; }
bool has_dim(const Array& array, int64_t dim) { return dim >= -array.dim() && dim < array.dim(); }

// Contiguous and int64, with a size of 1 where the index was expanded.
Array positions_of(Array index) {
  for (int dim = 0; dim < index.dim(); ++dim) {
    if (index.strides[dim] == 0) index.sizes[dim] = std::min<int64_t>(index.sizes[dim], 1);
  }
  return index.converted(DType::Int64).contiguous();
}

// Puts dimensions of the sizes `picked` in place of `count` dimensions from `dim` on.
Selection in_place_of(int dim, int count, const Dims& picked, Selection selection) {
  Array &table = selection.table, &positions = selection.positions;
  for (int at = 0; at < count; ++at) table.sizes.erase(dim), table.strides.erase(dim);
  for (int at = dim; at < table.dim(); ++at) positions.sizes.push_back(1), positions.strides.push_back(0);
  for (int at = 0; at < picked.size(); ++at)
    table.sizes.insert(dim + at, picked[at]), table.strides.insert(dim + at, 0);
  check_sizes(table.sizes);
  return selection;
}

// input[:, ..., :, index]
MaybeSelection slices(const Array& input, int64_t dim, const Array& index, bool wraps) {
  if (!has_dim(input, dim) || !is_index(index)) return std::nullopt;
  return in_place_of(wrap_dim(dim, input.dim()), 1, index.sizes,
                     {input, positions_of(index), input.size(dim), input.stride(dim), wraps});
}

MaybeSelection slices_by_vector(const Array& input, int64_t dim, Array index, bool wraps) {
  if (index.dim() == 0) index.sizes = index.strides = {1};
  return index.dim() == 1 ? slices(input, dim, index, wraps) : std::nullopt;
}

// input[:, ..., :, indices[0], indices[1], ...]. Several indices are folded into one array of offsets.
MaybeSelection slices_by_all(const Array& input, int64_t dim, const std::vector<Array>& indices) {
  const int64_t count = indices.size();
  if (count == 0 || dim < 0 || dim > input.dim() - count || input.numel() == 0) return std::nullopt;
  if (count == 1) return slices(input, dim, indices[0], true);
  std::optional<Dims> picked = Dims{};
  for (const Array& index : indices) {
    picked = broadcast_shapes(*picked, index.sizes);
    if (!picked || !is_index(index)) return std::nullopt;
  }
  const Array offsets = Array::zeros(*picked, DType::Int64);
  int64_t span = 1;
  for (int at = 0; at < count; ++at) {
    const int64_t size = input.sizes[dim + at], stride = input.strides[dim + at];
    const Array spread{
        {*picked, indices[at].strides_over(*picked)}, nullptr, indices[at].bytes, indices[at].dtype};
    const Array positions = spread.converted(DType::Int64).contiguous();
    if (!kernels::add_offsets(offsets.data<int64_t>(), positions.data<int64_t>(), offsets.numel(), size,
                              stride))
      return std::nullopt;
    span += (size - 1) * stride;
  }
  return in_place_of(dim, count, *picked, {input, offsets, span, 1, false});
}

// For dim = 1, input[i, index[i, j]].
MaybeSelection elements(const Array& input, int64_t dim, const Array& index) {
  if (!has_dim(input, dim) || !is_index(index) || index.dim() != input.dim()) return std::nullopt;
  Selection selection{input, positions_of(index), input.size(dim), input.stride(dim), false};
  const int along = wrap_dim(dim, input.dim());
  for (int at = 0; at < input.dim(); ++at) {
    if (at != along && index.sizes[at] > input.sizes[at]) return std::nullopt;
  }
  selection.table.sizes = index.sizes;
  selection.table.strides[along] = 0;
  return selection;
}

Maybe<Array> read(const MaybeSelection& selection) {
  if (!selection) return kDeclined;
  const Array result = Array::empty(selection->table.sizes, selection->table.dtype);
  const ReleaseGil unlocked(result.numel());
  if (!kernels::take(selection->paired_with(result))) return kDeclined;
  return result;
}

Maybe<Array> index_select(const Array& input, int64_t dim, const Array& index) {
  return read(slices_by_vector(input, dim, index, false));
}
Maybe<Array> embedding(const Array& weight, const Array& indices, PyObject*, PyObject*) {
  return read(weight.dim() == 2 ? slices(weight, 0, indices, false) : std::nullopt);
}
Maybe<Array> index_by(const Array& input, int64_t dim, const std::vector<Array>& indices) {
  return read(slices_by_all(input, dim, indices));
}
Maybe<Array> gather(const Array& input, int64_t dim, const Array& index, PyObject*) {
  return read(elements(input, dim, index));
}

// How the shape of a source must suit the picked one.
enum class Fit { Exactly, Broadcast, Covering };

std::optional<Array> fitted(Array values, const Dims& shape, Fit fit) {
  if (fit == Fit::Covering && values.dim() == shape.size()) {
    for (int dim = 0; dim < shape.size(); ++dim) values.sizes[dim] = std::min(values.sizes[dim], shape[dim]);
  }
  const bool fits =
      fit == Fit::Broadcast ? broadcast_shapes(shape, values.sizes) == shape : values.sizes == shape;
  return fits ? std::optional(values) : std::nullopt;
}

// Combines `source` with what `select(array)` picks from the target, which must be the op's input. Half
// types are combined in a float32 copy.
template <class Select>
Maybe<Ref<>> write(Tensor* target, Tensor* input, const Array& source, Fit fit, Update how,
                   const Select& select) {
  if (target != input || target->lazy || source.dtype != target->dtype) return kDeclined;
  const Category kind = category(target->dtype);
  if (how != Update::Put && (kind == Category::Bool || kind == Category::Complex)) return kDeclined;
  if (how > Update::Add && target->dtype == DType::UInt64) return kDeclined;
  target->prepare_write();
  const Array stored = target->raw();
  const bool widens = how > Update::Add || (how == Update::Add && kind == Category::Floating);
  const DType type = widens ? computed_as(stored.dtype) : stored.dtype;
  const Array table = stored.converted(type);
  const MaybeSelection selection = select(table);
  if (!selection || source.may_overlap(stored) || selection->positions.may_overlap(stored)) return kDeclined;
  const std::optional<Array> values = fitted(source.converted(type), selection->table.sizes, fit);
  const Array& positions = selection->positions;
  if (!values ||
      !kernels::all_in_range(positions.data<int64_t>(), positions.numel(), selection->size, selection->wraps))
    return kDeclined;
  const ReleaseGil unlocked(selection->table.numel());
  kernels::update(how, selection->paired_with(*values));
  if (type != stored.dtype) copy(stored, table);
  return Ref<>();
}

Maybe<Ref<>> index_add(Tensor* target, Tensor* input, int64_t dim, const Array& index, const Array& source) {
  return write(target, input, source, Fit::Exactly, Update::Add,
               [&](const Array& table) { return slices_by_vector(table, dim, index, false); });
}
Maybe<Ref<>> index_copy(Tensor* target, Tensor* input, int64_t dim, const Array& index, const Array& source) {
  return write(target, input, source, Fit::Exactly, Update::Put,
               [&](const Array& table) { return slices_by_vector(table, dim, index, false); });
}
Maybe<Ref<>> index_put(Tensor* target, Tensor* input, int64_t dim, const std::vector<Array>& indices,
                       const Array& values, bool adds) {
  return write(target, input, values, Fit::Broadcast, adds ? Update::Add : Update::Put,
               [&](const Array& table) { return slices_by_all(table, dim, indices); });
}
Maybe<Ref<>> scatter(Tensor* target, Tensor* input, int64_t dim, const Array& index, const Array& src,
                     bool adds) {
  return write(target, input, src, Fit::Covering, adds ? Update::Add : Update::Put,
               [&](const Array& table) { return elements(table, dim, index); });
}

template <Update kHow>
Maybe<Ref<>> scatter_by(Tensor* target, Tensor* input, int64_t dim, const Array& index, const Array& src) {
  return write(target, input, src, Fit::Covering, kHow,
               [&](const Array& table) { return elements(table, dim, index); });
}

const Bindings bindings{
    bind_taped<index_select>("index_select"),
    bind_taped<embedding>("embedding"),
    bind_taped<index_by>("index"),
    bind_taped<gather>("gather"),
    bind<index_add>("index_add"),
    bind<index_copy>("index_copy"),
    bind<index_put>("index_put"),
    bind<scatter>("scatter"),
    bind<scatter_by<Update::Multiply>>("scatter_product"),
    bind<scatter_by<Update::Largest>>("scatter_largest"),
    bind<scatter_by<Update::Smallest>>("scatter_smallest"),
};

}  // namespace
}  // namespace penlight
