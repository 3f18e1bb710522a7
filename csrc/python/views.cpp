// The changes of geometry behind the common views. Each gives an alias; the dispatcher makes it a view.
#include "python/views.h"

#include "python/bind.h"

namespace penlight {
namespace {

using Alias = Ref<Tensor>;

// Fills in the one size that may be -1.
Dims resolve_shape(const Dims& shape, int64_t count) {
  Dims resolved = shape;
  int64_t* unknown = std::find(resolved.begin(), resolved.end(), -1);
  if (unknown != resolved.end()) *unknown = 1;
  if (std::count(resolved.begin(), resolved.end(), -1))
    fail("shape ", shape, " can have only one size of -1");
  check_sizes(resolved);
  const int64_t known = product(resolved);
  if (unknown != resolved.end()) {
    if (known == 0 && count == 0)
      fail("shape ", shape, " is ambiguous: with no elements, -1 could be any size");
    *unknown = known ? count / known : 0;
  }
  if (product(resolved) != count) fail("shape ", shape, " does not fit a tensor of ", count, " elements");
  return resolved;
}

Alias as_strided(Tensor* input, const Dims& sizes, const Dims& strides, int64_t offset, DType dtype,
                 int64_t lazy) {
  Alias result = new_alias(*input);
  if (lazy && !is_differentiable(dtype))
    fail("a tensor of ", dtype, " cannot be lazily negated or conjugated");
  static_cast<TensorData&>(*result) = {
      {sizes, strides}, input->storage, offset, dtype, static_cast<uint8_t>(lazy & 3)};
  result->check_bounds();
  return result;
}

Alias transpose(Tensor* input, int64_t first, int64_t second) {
  Alias result = new_alias(*input);
  const int a = wrap_dim(first, result->dim()), b = wrap_dim(second, result->dim());
  std::swap(result->sizes[a], result->sizes[b]);
  std::swap(result->strides[a], result->strides[b]);
  return result;
}

Alias permute(Tensor* input, const Dims& order) {
  Alias result = new_alias(*input);
  const Geometry before = *result;
  if (order.size() != before.dim())
    fail("permute: ", order, " must name each of the ", before.dim(), " dimensions once");
  uint64_t seen = 0;
  for (int at = 0; at < order.size(); ++at) {
    const int dim = wrap_dim(order[at], before.dim());
    if (seen >> dim & 1) fail("permute: ", order, " names dimension ", dim, " twice");
    seen |= uint64_t{1} << dim;
    result->sizes[at] = before.sizes[dim];
    result->strides[at] = before.strides[dim];
  }
  return result;
}

Alias expand(Tensor* input, const Dims& shape) {
  Alias result = new_alias(*input);
  Geometry expanded{shape, shape};
  const int added = shape.size() - result->dim();
  auto refuse = [&] {
    fail("expand: shape ", result->sizes, " cannot be expanded to ", shape, "; only sizes of 1 can grow");
  };
  if (added < 0) refuse();
  for (int at = shape.size() - 1; at >= 0; --at) {
    const bool is_new = at < added;
    const int64_t size = is_new ? 1 : result->sizes[at - added];
    if (shape[at] == -1 && !is_new) expanded.sizes[at] = size;
    if (expanded.sizes[at] != size && size != 1) refuse();
    expanded.strides[at] = expanded.sizes[at] != size ? 0
                           : !is_new                  ? result->strides[at - added]
                           : result->dim() > 0        ? expanded.sizes[at + 1] * expanded.strides[at + 1]
                                                      : 0;
  }
  check_sizes(expanded.sizes);
  static_cast<Geometry&>(*result) = expanded;
  return result;
}

Alias unsqueeze(Tensor* input, int64_t dim) {
  Alias result = new_alias(*input);
  insert_unit_dim(*result, wrap_dim(dim, result->dim() + 1));
  return result;
}

// Drops the dimensions of size 1, or those of them that `dims` names.
Alias squeeze(Tensor* input, const std::optional<Dims>& dims) {
  Alias result = new_alias(*input);
  uint64_t named = dims ? 0 : ~uint64_t{0};
  for (int64_t dim : dims.value_or(Dims{})) {
    const uint64_t bit = uint64_t{1} << wrap_dim(dim, result->dim());
    if (named & bit) fail("squeeze: ", *dims, " names a dimension more than once");
    named |= bit;
  }
  for (int dim = result->dim() - 1; dim >= 0; --dim) {
    if (result->sizes[dim] == 1 && named >> dim & 1) select_in_place(*result, dim, 0);
  }
  return result;
}

int wrap_existing_dim(const TensorData& tensor, int64_t dim) {
  if (tensor.dim() == 0) fail<ErrorKind::Index>("a 0-d tensor has no dimension to select from or slice");
  return wrap_dim(dim, tensor.dim());
}

Alias select(Tensor* input, int64_t dim, int64_t index) {
  Alias result = new_alias(*input);
  select_in_place(*result, wrap_existing_dim(*result, dim), index);
  return result;
}

Alias slice(Tensor* input, int64_t dim, int64_t start, int64_t stop, int64_t step) {
  Alias result = new_alias(*input);
  slice_in_place(*result, wrap_existing_dim(*result, dim), start, stop, step);
  return result;
}

std::vector<Alias> split(Tensor* input, const std::vector<int64_t>& lengths, int64_t dim) {
  if (input->dim() == 0) fail("split needs a tensor with at least one dimension");
  const int64_t size = input->sizes[wrap_dim(dim, input->dim())];
  std::vector<Alias> parts;
  int64_t start = 0;
  for (int64_t length : lengths) {
    if (length < 0 || length > size - start) break;
    parts.push_back(slice(input, dim, start, start + length, 1));
    start += length;
  }
  if (parts.size() < lengths.size() || start < size)
    fail("split: the lengths must be 0 or more and add up to ", size, ", the size of dimension ", dim);
  return parts;
}

Alias detach(Tensor* input) { return new_alias(*input); }

const Bindings bindings{
    bind<can_view>("can_view"),   bind<view>("view"),       bind<as_strided>("as_strided"),
    bind<transpose>("transpose"), bind<permute>("permute"), bind<expand>("expand"),
    bind<unsqueeze>("unsqueeze"), bind<select>("select"),   bind<slice>("slice"),
    bind<detach>("detach"),       bind<squeeze>("squeeze"), bind<split>("split"),
};

}  // namespace

bool can_view(Tensor* input, const Dims& shape) {
  return input->is_contiguous() || input->strides_for_view(resolve_shape(shape, input->numel()));
}

Alias view(Tensor* input, const Dims& shape) {
  Alias result = new_alias(*input);
  const Dims sizes = resolve_shape(shape, result->numel());
  const std::optional<Dims> strides = result->strides_for_view(sizes);
  if (!strides) {
    fail("view: shape ", sizes, " cannot be laid over shape ", result->sizes, " with strides ",
         result->strides, " without a copy; use reshape()");
  }
  result->sizes = sizes;
  result->strides = *strides;
  return result;
}

void insert_unit_dim(TensorData& tensor, int dim) {
  const int64_t stride = dim < tensor.dim() ? tensor.sizes[dim] * tensor.strides[dim] : 1;
  tensor.sizes.insert(dim, 1);
  tensor.strides.insert(dim, std::max<int64_t>(stride, 0));
}

void select_in_place(TensorData& tensor, int dim, int64_t index) {
  const int64_t size = tensor.sizes[dim];
  if (index < -size || index >= size) {
    fail<ErrorKind::Index>("index ", index, " is out of range for a dimension of size ", size);
  }
  tensor.offset += (index < 0 ? index + size : index) * tensor.strides[dim];
  tensor.sizes.erase(dim);
  tensor.strides.erase(dim);
}

void slice_in_place(TensorData& tensor, int dim, int64_t start, int64_t stop, int64_t step) {
  if (step <= 0)
    fail<ErrorKind::Value>("a slice's step must be positive, but got ", step, "; use flip() to reverse");
  Py_ssize_t first = start, last = stop;
  tensor.sizes[dim] = PySlice_AdjustIndices(tensor.sizes[dim], &first, &last, step);
  tensor.offset += first * tensor.strides[dim];
  if (int64_t stride; !__builtin_mul_overflow(tensor.strides[dim], step, &stride))
    tensor.strides[dim] = stride;
}

}  // namespace penlight
