// Runs an elementwise loop over operands of any layout, type and broadcast shape.
#include "kernels/pointwise.h"

#include <cmath>
#include <cstring>

#include "core/tiles.h"
#include "python/deferral.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Patch;
using kernels::PointwiseKernel;
using kernels::Promote;

constexpr int kMostInputs = Tiles::kMostOperands - 1, kMostOptions = 4;
constexpr int64_t kShortRow = 48;  // shorter rows are gathered, so that the loop runs once for the tile

bool has_zero(const Array& array) {
  Recorder::look_at(array);
  const Array truths = array.converted(DType::Bool).contiguous();
  return truths.numel() > 0 && std::memchr(truths.bytes, 0, truths.numel());
}

double as_double(const Number& number) {
  double value;
  std::memcpy(&value, number.converted(DType::Float64).bytes, sizeof value);
  return value;
}

// The type in which `operand` is compared with the elements of a tensor: their common one, unless it would
// wrap there, overflow or vanish. `comparison_type` in _dispatch/rules.py is the definition.
DType type_to_compare(PyObject* operand, DType common) {
  const bool is_whole = category(common) == Category::Integer;
  if (is_tensor(operand)) {
    const Tensor& tensor = as_tensor(operand);
    if (tensor.dim() || !is_whole || common == DType::UInt64 || tensor.dtype == common) return common;
    Recorder::look_at(tensor.array());
    return type_to_compare(element_to_python(tensor.array().bytes, tensor.dtype), common);
  }
  if (!is_whole && category(common) != Category::Floating) return common;
  const Number number(operand);
  const double given = as_double(number), kept = as_double(number.converted(common));
  if (kept == given) return common;
  if (!is_whole) return std::isinf(kept) || kept == 0 ? DType::Float64 : common;
  return common == DType::UInt64 || number.dtype == DType::UInt64 ? DType::Float64 : DType::Int64;
}

// Whether `operand` is a finite number that becomes infinite in a floating-point type.
bool overflows(PyObject* operand, DType type) {
  constexpr double kLargestHalf = 65504;
  if (is_tensor(operand)) return false;
  const double given = PyFloat_CheckExact(operand) ? PyFloat_AS_DOUBLE(operand) : as_double(Number(operand));
  return std::abs(given) > kLargestHalf && !std::isinf(given) &&
         std::isinf(as_double(Number(operand).converted(type)));
}

// A loop over a result and its inputs, all computed in one type.
struct Pass {
  kernels::PointwiseLoop loop;
  DType type;
  std::array<double, kMostOptions> options;

  void operator()(std::span<const Array> arrays) const {
    const Array* operands[Tiles::kMostOperands];
    for (size_t at = 0; at < arrays.size(); ++at) operands[at] = &arrays[at];
    const Tiles tiles({operands, arrays.size()});
    tiles.for_each_chunk([&](Tiles::Cursor tile) { run_chunk(tile, arrays); });
  }

  void run_chunk(Tiles::Cursor& tile, std::span<const Array> arrays) const {
    // Too large for the stack of a thread that a program has made small.
    struct alignas(kAlignment) Room {
      char tiles[Tiles::kMostOperands][Tiles::kMostElements * sizeof(double)];
    };
    thread_local std::unique_ptr<Room> room;
    int64_t filled[Tiles::kMostOperands] = {};  // how far an operand of one element has been spread
    const int inputs = arrays.size() - 1;
    const int64_t size = item_size(type);
    while (tile.next()) {
      const int64_t row_bytes = tile.columns * size;
      Patch patches[Tiles::kMostOperands];
      bool one_run = true;
      for (int at = 0; at <= inputs; ++at) {
        const Patch stored = tile.operand(at);
        const bool gapless = tile.rows == 1 || stored.row_step == row_bytes;
        if (stored.dtype == type && stored.column_step == size && (gapless || tile.columns >= kShortRow)) {
          patches[at] = stored;
          one_run &= gapless;
          continue;
        }
        if (!room) room.reset(new Room);
        patches[at] = {room->tiles[at], type, row_bytes, size};
        if (at == 0) continue;
        const bool is_constant = arrays[at].numel() == 1;
        if (is_constant && filled[at] >= tile.rows * tile.columns) continue;
        kernels::copy_tile(patches[at], stored, tile.rows, tile.columns);
        filled[at] = tile.rows * tile.columns;
      }
      for (int64_t row = 0; row < (one_run ? 1 : tile.rows); ++row) {
        const void* in[kMostInputs];
        for (int at = 0; at < inputs; ++at) in[at] = patches[at + 1].start + row * patches[at + 1].row_step;
        loop(tile.columns * (one_run ? tile.rows : 1), patches[0].start + row * patches[0].row_step, in,
             options.data());
      }
      if (room && patches[0].start == room->tiles[0])
        kernels::copy_tile(tile.operand(0), patches[0], tile.rows, tile.columns);
    }
  }
};

// One call of a kernel. Whatever is out of the ordinary is left to the op's definition.
class PointwiseCall {
 public:
  explicit PointwiseCall(const PointwiseKernel& kernel) : kernel_(kernel) {}

  bool understand(std::span<PyObject* const> args) {
    const size_t used = kernel_.operands + kernel_.options;
    if (args.size() < used) return false;
    for (PyObject* unused : args.subspan(used)) {
      if (unused != Py_None && unused != Py_False) return false;
    }
    operands_ = args.first(kernel_.operands);
    return choose_types(operands_) && read_options(args.subspan(kernel_.operands, kernel_.options));
  }

  bool invites_deferral() const {
    return compute_type_ == DType::Float32 && kernel_.promote != Promote::Compare &&
           std::ranges::any_of(operands_, [](PyObject* operand) {
             return is_tensor(operand) && penlight::invites_deferral(as_tensor(operand));
           });
  }

  // Nothing if the shapes do not broadcast.
  std::optional<Elementwise> as_step() const {
    Elementwise step{.kernel = kernel_, .options = options_, .dtype = result_type_};
    const Geometry scalar, *layouts[kMostInputs];
    for (int at = 0; at < kernel_.operands; ++at) {
      Elementwise::Operand& operand = step.operands[at];
      if (is_tensor(operands_[at])) {
        operand.tensor = as_tensor(operands_[at]);
      } else {
        std::memcpy(&operand.constant, Number(operands_[at]).converted(DType::Float32).bytes, sizeof(float));
      }
      layouts[at] = operand.tensor ? &*operand.tensor : &scalar;
      const std::optional<Dims> shape = broadcast_shapes(step.geometry.sizes, layouts[at]->sizes);
      if (!shape) return std::nullopt;
      step.geometry.sizes = *shape;
    }
    check_sizes(step.geometry.sizes);
    step.geometry.strides = strides_like(step.geometry.sizes, {layouts, layouts + kernel_.operands});
    return step;
  }

  bool read_operands() {
    for (int at = 0; at < kernel_.operands; ++at) {
      read_operand(at, operands_[at]);
      if (inputs_[at].dim() == 0 || inputs_[at].sizes == shape_) continue;
      const std::optional<Dims> shape = broadcast_shapes(shape_, inputs_[at].sizes);
      if (!shape) return false;
      shape_ = *shape;
    }
    return kernel_.promote != Promote::Divide || is_differentiable(compute_type_) || !has_zero(inputs_[1]);
  }

  Array new_result() const {
    const Geometry* layouts[kMostInputs];
    for (int at = 0; at < kernel_.operands; ++at) layouts[at] = &inputs_[at];
    return Array::empty(shape_, strides_like(shape_, {layouts, layouts + kernel_.operands}), result_type_);
  }

  bool can_write_to(const TensorData& target) const {
    const bool same_rounding = target.dtype == result_type_ || compute_type_ == result_type_;
    return target.sizes == shape_ && !target.lazy && can_cast(result_type_, target.dtype) && same_rounding;
  }

  const Array& run(Array result) {
    const ReleaseGil released(result.numel());
    arrays_[0] = std::move(result);
    perform({arrays_, inputs_ + kernel_.operands}, Pass{loop_, compute_type_, options_});
    return arrays_[0];
  }

 private:
  bool choose_types(std::span<PyObject* const> operands) {
    if (std::ranges::none_of(operands, [](PyObject* operand) { return is_tensor(operand); })) return false;
    Promotion promotion;
    bool any_bool = false;
    for (PyObject* operand : operands) {
      if (!is_tensor(operand) && !is_number(operand)) return false;
      add_operand(promotion, operand);
      any_bool |= is_tensor(operand) ? as_tensor(operand).dtype == DType::Bool : PyBool_Check(operand);
    }
    common_type_ = promotion.result();
    if (kernel_.promote == Promote::Float && !is_differentiable(common_type_)) common_type_ = default_dtype;
    if (kernel_.promote == Promote::Compare) {
      const DType promoted = common_type_;
      for (PyObject* operand : operands) common_type_ = type_to_compare(operand, common_type_);
      exceeds_int64_ = promoted == DType::Int64 && common_type_ == DType::Float64;
    }
    result_type_ = kernel_.promote == Promote::Compare ? DType::Bool : common_type_;
    auto use = [&](DType type, kernels::PointwiseLoop loop) {
      compute_type_ = type;
      return (loop_ = loop) != nullptr;
    };
    if (any_bool && kernel_.name == "sub") return false;  // an error in PyTorch, whatever the common type
    switch (category(common_type_)) {
      case Category::Bool: return use(DType::Bool, kernel_.boolean);
      case Category::Integer:
        if (kernel_.promote == Promote::Wide && common_type_ != DType::Int64) return false;
        if (common_type_ == DType::UInt8 && use(DType::UInt8, kernel_.uint8)) return true;
        if (common_type_ == DType::Int32 && use(DType::Int32, kernel_.int32)) return true;
        return common_type_ != DType::UInt64 && use(DType::Int64, kernel_.int64);
      case Category::Complex: return false;
      case Category::Floating: break;
    }
    if (kernel_.promote == Promote::Wide &&
        std::ranges::any_of(operands, [&](PyObject* operand) { return overflows(operand, common_type_); })) {
      return false;
    }
    return common_type_ == DType::Float64 ? use(DType::Float64, kernel_.float64)
                                          : use(DType::Float32, kernel_.float32);
  }

  bool read_options(std::span<PyObject* const> options) {
    constexpr double kLargestExactInteger = 0x1p53;
    for (size_t at = 0; at < options.size(); ++at) {
      const bool real = is_differentiable(compute_type_);
      if (!PyLong_CheckExact(options[at]) && !(real && PyFloat_CheckExact(options[at]))) return false;
      options_[at] = from_python(options[at], As<double>{});
      if (!real && std::abs(options_[at]) >= kLargestExactInteger) return false;
    }
    return true;
  }

  // Integers wrap to the common type, and comparisons see its rounding; half arithmetic keeps more digits.
  void read_operand(int at, PyObject* operand) {
    const bool via_common = !is_differentiable(common_type_) || kernel_.promote == Promote::Compare;
    const DType first = via_common ? common_type_ : compute_type_;
    if (is_tensor(operand)) {
      inputs_[at] = as_tensor(operand).array();
      if (first != compute_type_) inputs_[at] = inputs_[at].converted(first);
    } else {
      Number number = Number(operand).converted(first);
      // The largest elements round to 2^63, and must still compare as less.
      if (constexpr double kBeyond = INFINITY; exceeds_int64_)
        std::memcpy(number.bytes, &kBeyond, sizeof kBeyond);
      inputs_[at] =
          numbers_[at].emplace(first == compute_type_ ? number : number.converted(compute_type_)).array();
    }
  }

  const PointwiseKernel& kernel_;
  kernels::PointwiseLoop loop_;
  DType common_type_, compute_type_, result_type_;
  bool exceeds_int64_ = false;  // whether a number that is compared does
  Dims shape_;
  Array arrays_[Tiles::kMostOperands];  // the result, and then the inputs
  Array* const inputs_ = arrays_ + 1;
  std::optional<Number> numbers_[kMostInputs];
  std::span<PyObject* const> operands_;
  std::array<double, kMostOptions> options_;
};

const PointwiseKernel& kernel_in(PyObject* self) {
  return *static_cast<const PointwiseKernel*>(PyLong_AsVoidPtr(self));
}

PyObject* compute(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  const Vouched vouched;
  return guard([&]() -> Ref<> {
    PointwiseCall call(kernel_in(self));
    if (!call.understand({args, args + count})) return hold(Py_NotImplemented);
    if (call.invites_deferral()) {
      const std::optional<Elementwise> step = call.as_step();
      if (Ref<> deferred = step ? defer_step(*step) : nullptr) return deferred;
    }
    if (!call.read_operands()) return hold(Py_NotImplemented);
    return new_tensor(call.run(call.new_result()));
  });
}

PyObject* compute_into(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  const Vouched vouched;
  return guard([&] {
    PointwiseCall call(kernel_in(self));
    if (count == 0 || !call.understand({args + 1, args + count})) return hold(Py_NotImplemented);
    const TensorData target = expect_tensor(args[0]);
    if (args[0] == args[1] && call.invites_deferral()) {
      const std::optional<Elementwise> step = call.as_step();
      const bool fits = step && step->geometry.sizes == target.sizes && step->dtype == target.dtype;
      if (fits && defer_step_in_place(*step)) return hold(Py_None);
    }
    if (!call.read_operands() || !call.can_write_to(target)) return hold(Py_NotImplemented);
    const Array written = target.raw();
    target.storage->prepare_for_change();
    call.run(written);
    return hold(Py_None);
  });
}

// The kernel's two forms: (*args) -> result, and (target, *args).
std::tuple<Ref<>, Ref<>> pointwise_kernel(std::string_view name) {
  static PyMethodDef forms[] = {{"pointwise", as_c_function(compute), METH_FASTCALL},
                                {"pointwise_into", as_c_function(compute_into), METH_FASTCALL}};
  const PointwiseKernel* kernel = kernels::find_pointwise(name);
  if (!kernel || kernel->operands > kMostInputs || kernel->options > kMostOptions)
    fail("no elementwise kernel fits ", name);
  const Ref<> address = checked(PyLong_FromVoidPtr(const_cast<PointwiseKernel*>(kernel)));
  return {checked(PyCFunction_New(&forms[0], address)), checked(PyCFunction_New(&forms[1], address))};
}

const Bindings bindings{bind<pointwise_kernel>("pointwise_kernel")};

}  // namespace
}  // namespace penlight
