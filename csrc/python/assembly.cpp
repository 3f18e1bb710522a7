// Results that are put together from rectangular copies, for every dtype.
#include "core/thread_pool.h"
#include "python/bind.h"
#include "python/taping.h"
#include "python/views.h"

namespace penlight {

// A parameter that keeps a tensor's geometry as it was at the call, and may be on the meta device.
static TensorData from_python(PyObject* object, As<TensorData>) { return expect_tensor(object); }

namespace {

Ref<Tensor> new_result(const Dims& sizes, bool channels_last, DType dtype, Device device) {
  check_sizes(sizes);
  const Dims strides = channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes);
  return new_tensor(TensorData::empty(sizes, strides, dtype, device));
}

Array narrowed(Array array, int dim, int64_t start, int64_t length) {
  array.bytes += start * array.strides[dim] * item_size(array.dtype);
  array.sizes[dim] = length;
  return array;
}

TensorData narrowed(TensorData tensor, int dim, int64_t start, int64_t length) {
  slice_in_place(tensor, dim, start, start + length, 1);
  return tensor;
}

// The parts must have the shape `model` in all dimensions but `dim`. One of shape (0,) fits anywhere.
Ref<Tensor> join(const char* name, const std::vector<TensorData>& parts, int dim, const Dims& model) {
  constexpr int64_t kGrain = 1 << 15;
  Dims shape = model;
  shape[dim] = 0;
  DType dtype = parts[0].dtype;
  bool channels_last = true;
  for (const TensorData& part : parts) {
    if (part.device() != parts[0].device()) refuse_devices(name, parts[0].device(), part.device());
    dtype = part.dtype == dtype ? dtype : promote_types(dtype, part.dtype);
    channels_last = channels_last && part.is_in_channels_last_order();
    if (part.sizes == Dims{0}) continue;
    Dims across = part.sizes;
    if (across.size() == model.size()) across[dim] = model[dim];
    if (across != model)
      fail(name, ": the shapes must agree except in dimension ", dim, ", but two are ", model, " and ",
           part.sizes);
    if (__builtin_add_overflow(shape[dim], part.sizes[dim], &shape[dim]))
      fail(name, ": the result is too long");
  }
  Ref<Tensor> result = new_result(shape, channels_last, dtype, parts[0].device());
  if (result->is_meta() || result->numel() == 0) return result;
  std::vector<Array> arrays(1);  // the whole, and then its pieces
  std::vector<int64_t> starts(1);
  int64_t start = 0;
  for (const TensorData& part : parts) {
    if (part.numel() == 0) continue;
    const int64_t first = std::exchange(start, start + part.sizes[dim]);
    if (part.is_cpu()) {
      arrays.push_back(part.array());
      starts.push_back(first);
    } else {
      store_values(narrowed(*result, dim, first, part.sizes[dim]), part);
    }
  }
  if (arrays.size() == 1) return result;
  arrays[0] = result->raw();
  const ReleaseGil unlocked(arrays[0].numel());
  perform(arrays, [starts = std::move(starts), dim](std::span<const Array> arrays) {
    // Threads share out small pieces, and each large one is shared out by its own copy.
    const int64_t count = arrays.size() - 1, average = arrays[0].numel() / count;
    parallel_for(count, average > kGrain ? count : kGrain / average, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin + 1; at <= end; ++at)
        copy(narrowed(arrays[0], dim, starts[at], arrays[at].sizes[dim]), arrays[at]);
    });
  });
  return result;
}

Ref<Tensor> cat(const std::vector<TensorData>& tensors, int64_t dim) {
  if (tensors.empty()) fail<ErrorKind::Value>("cat needs at least one tensor");
  const Dims* model = nullptr;
  for (const TensorData& tensor : tensors) {
    if (tensor.dim() == 0) fail("cat cannot join 0-d tensors; use stack()");
    if (!model && tensor.sizes != Dims{0}) model = &tensor.sizes;
  }
  return model ? join("cat", tensors, wrap_dim(dim, model->size()), *model) : join("cat", tensors, 0, {0});
}

Ref<Tensor> stack(std::vector<TensorData> tensors, int64_t dim) {
  if (tensors.empty()) fail("stack needs at least one tensor");
  const Dims shape = tensors[0].sizes;
  const int added = wrap_dim(dim, shape.size() + 1);
  for (TensorData& tensor : tensors) {
    if (tensor.sizes != shape)
      fail("stack needs tensors of one shape, but two are ", shape, " and ", tensor.sizes);
    insert_unit_dim(tensor, added);
  }
  return join("stack", tensors, added, tensors[0].sizes);
}

// The amounts come in pairs, from the last dimension forwards. A negative one cuts.
Ref<Tensor> constant_pad(const TensorData& input, const Dims& amounts, PyObject* value) {
  if (amounts.size() % 2 || amounts.size() > 2 * input.dim())
    fail("pad needs two amounts for each of up to ", input.dim(), " dimensions, but got ", amounts);
  TensorData kept = input;
  Dims shape = input.sizes, leads(input.dim());
  for (int at = 0, dim = input.dim() - 1; at < amounts.size(); at += 2, --dim) {
    const int64_t before = amounts[at], after = amounts[at + 1], size = shape[dim];
    if (before < -size || after < -size - std::min<int64_t>(before, 0))
      fail("pad: the amounts ", before, " and ", after, " cut more than the size ", size);
    if (__builtin_add_overflow(size, before, &shape[dim]) ||
        __builtin_add_overflow(shape[dim], after, &shape[dim]))
      fail("pad: the amounts ", before, " and ", after, " are too large");
    slice_in_place(kept, dim, -std::min<int64_t>(before, 0), size + std::min<int64_t>(after, 0), 1);
    leads[dim] = std::max<int64_t>(before, 0);
  }
  Ref<Tensor> result = new_result(shape, input.is_in_channels_last_order(), input.dtype, input.device());
  TensorData inside = *result;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int64_t end = leads[dim] + kept.sizes[dim];
    if (leads[dim] > 0) store_number(narrowed(inside, dim, 0, leads[dim]), value);
    if (end < shape[dim]) store_number(narrowed(inside, dim, end, shape[dim] - end), value);
    inside = narrowed(inside, dim, leads[dim], kept.sizes[dim]);
  }
  store_values(inside, kept);
  return result;
}

// A copy from a view with negative strides, which only the tile iterator ever sees.
Maybe<Array> flip(Array input, const Dims& dims) {
  const Geometry* layout[] = {&input};
  const Array result = Array::empty(input.sizes, strides_like(input.sizes, layout), input.dtype);
  if (input.dim() == 0 || input.numel() == 0) return kDeclined;
  uint64_t seen = 0;
  for (int64_t named : dims) {
    const int dim = wrap_dim(named, input.dim());
    if (std::exchange(seen, seen | uint64_t{1} << dim) >> dim & 1) return kDeclined;
    input = narrowed(input, dim, input.sizes[dim] - 1, input.sizes[dim]);
    input.strides[dim] *= -1;
  }
  const ReleaseGil unlocked(result.numel());
  copy(result, input);
  return result;
}

template <bool kLower>
Maybe<Array> triangle(const Dense& input, int64_t diagonal) {
  constexpr int64_t kGrain = 1 << 14;
  if (input.dim() < 2 || input.numel() == 0) return kDeclined;
  const Array result = Array::empty(input.sizes, input.dtype);
  const int64_t rows = input.size(-2), columns = input.size(-1), size = item_size(input.dtype);
  const int64_t shift = std::clamp(diagonal, -rows, columns) + kLower, width = columns * size;
  const ReleaseGil unlocked(result.numel());
  parallel_for(input.numel() / columns, kGrain / columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t edge = std::clamp<int64_t>(row % rows + shift, 0, columns) * size;
      const int64_t first = kLower ? 0 : edge, length = kLower ? edge : width - edge;
      std::memcpy(result.bytes + row * width + first, input.bytes + row * width + first, length);
      std::memset(result.bytes + row * width + (kLower ? edge : 0), 0, width - length);
    }
  });
  return result;
}

const Bindings bindings{
    bind<[](Tensor* tensor) { return tensor->is_in_channels_last_order(); }>("is_in_channels_last_order"),
    bind_vouched<cat>("cat"),
    bind_vouched<stack>("stack"),
    bind_vouched<constant_pad>("constant_pad"),
    bind<flip>("flip"),
    bind<triangle<true>>("tril"),
    bind<triangle<false>>("triu")};

}  // namespace
}  // namespace penlight
