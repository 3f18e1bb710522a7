// Sums, differences, products and magnitudes of complex numbers. They get the calls that the real loops
// decline.
#include "kernels/complex.h"

#include "core/memory.h"
#include "core/tiles.h"
#include "python/bind.h"

namespace penlight {
namespace {

using kernels::ComplexOp;
using kernels::Patch;

// Calls `loop(count, places)` with a contiguous run of the result and of each operand, which become `type`.
template <size_t kCount, class Loop>
void for_each_run(const Array* const (&arrays)[kCount], DType type, const Loop& loop) {
  constexpr int64_t kTileBytes = Tiles::kMostElements * item_size(DType::Complex128);
  const Tiles tiles(arrays);
  const ReleaseGil unlocked(arrays[0]->numel());
  tiles.for_each_chunk([&](Tiles::Cursor tile) {
    std::optional<Scratch<char>> room;
    while (tile.next()) {
      Patch patches[kCount];
      char* places[kCount];
      for (size_t at = 0; at < kCount; ++at) {
        const Patch stored = patches[at] = tile.operand(at);
        const DType wanted = at ? type : stored.dtype;
        const int64_t size = item_size(wanted), row_bytes = tile.columns * size;
        if (stored.dtype != wanted || stored.column_step != size ||
            (tile.rows > 1 && stored.row_step != row_bytes)) {
          if (!room) room.emplace(kCount * kTileBytes);
          patches[at] = {room->data() + at * kTileBytes, wanted, row_bytes, size};
          if (at) kernels::copy_tile(patches[at], stored, tile.rows, tile.columns);
        }
        places[at] = patches[at].start;
      }
      loop(tile.rows * tile.columns, places);
      if (places[0] != tile.operand(0).start)
        kernels::copy_tile(tile.operand(0), patches[0], tile.rows, tile.columns);
    }
  });
}

class Arithmetic {
 public:
  // False unless the operands broadcast, and have a complex result.
  bool read(PyObject* first, PyObject* second) {
    Promotion promotion;
    for (PyObject* operand : {first, second}) {
      if (is_tensor(operand) ? as_tensor(operand).dtype == DType::Bool
                             : !is_number(operand) || PyBool_Check(operand))
        return false;
      add_operand(promotion, operand);
    }
    type = promotion.result();
    if (category(type) != Category::Complex || (!is_tensor(first) && !is_tensor(second))) return false;
    const auto as_array = [&](PyObject* operand) {
      return is_tensor(operand) ? as_tensor(operand).array()
                                : number_.emplace(Number(operand).converted(type)).array();
    };
    first_ = as_array(first), second_ = as_array(second);
    const std::optional<Dims> sizes = broadcast_shapes(first_.sizes, second_.sizes);
    if (sizes) shape = *sizes;
    return sizes.has_value();
  }

  Array new_result() const {
    const Geometry* layouts[] = {&first_, &second_};
    return Array::empty(shape, strides_like(shape, layouts), type);
  }

  void run(ComplexOp op, const Array& result) const {
    for_each_run({&result, &first_, &second_}, type, [&](int64_t count, char** places) {
      const auto combine = [&]<class T>(T* out) {
        kernels::combine_complex(op, count, reinterpret_cast<T*>(places[1]), reinterpret_cast<T*>(places[2]),
                                 out);
      };
      type == DType::Complex64 ? combine(reinterpret_cast<float*>(places[0]))
                               : combine(reinterpret_cast<double*>(places[0]));
    });
  }

  DType type;
  Dims shape;

 private:
  Array first_, second_;
  std::optional<Number> number_;
};

bool is_one(PyObject* alpha) { return PyLong_CheckExact(alpha) && from_python(alpha, As<double>{}) == 1; }

template <ComplexOp kOp, class... Alpha>
Maybe<Array> combine(PyObject* first, PyObject* second, Alpha... alpha) {
  Arithmetic call;
  if (!(is_one(alpha) && ...) || !call.read(first, second)) return kDeclined;
  const Array result = call.new_result();
  call.run(kOp, result);
  return result;
}

template <ComplexOp kOp, class... Alpha>
Maybe<Ref<>> combine_into(Tensor* target, PyObject* first, PyObject* second, Alpha... alpha) {
  Arithmetic call;
  if (!(is_one(alpha) && ...) || !call.read(first, second)) return kDeclined;
  if (target->lazy || target->dtype != call.type || target->sizes != call.shape) return kDeclined;
  const Array written = target->raw();
  target->storage->prepare_for_change();
  call.run(kOp, written);
  return Ref<>();
}

Maybe<Array> magnitudes(Tensor* tensor) {
  if (tensor->dtype != DType::Complex64) return kDeclined;
  const Array input = tensor->raw();  // a pending conjugation or negation changes no magnitude
  const Geometry* layouts[] = {&input};
  const Array result = Array::empty(input.sizes, strides_like(input.sizes, layouts), DType::Float32);
  for_each_run({&result, &input}, input.dtype, [](int64_t count, char** places) {
    kernels::complex_magnitudes(count, reinterpret_cast<float*>(places[1]),
                                reinterpret_cast<float*>(places[0]));
  });
  return result;
}

PyObject* try_both(PyObject* pair, PyObject* const* args, Py_ssize_t count) {
  PyObject* result = PyObject_Vectorcall(PyTuple_GET_ITEM(pair, 0), args, count, nullptr);
  if (result != Py_NotImplemented) return result;
  Py_DECREF(result);
  return PyObject_Vectorcall(PyTuple_GET_ITEM(pair, 1), args, count, nullptr);
}

// A kernel that calls `second` if `first` declines, with no frame of Python between.
Ref<> either(PyObject* first, PyObject* second) {
  static PyMethodDef method = {"either", as_c_function(try_both), METH_FASTCALL, nullptr};
  return checked(PyCFunction_New(&method, checked(PyTuple_Pack(2, first, second))));
}

const Bindings bindings{
    bind<combine<ComplexOp::Add, PyObject*>>("complex_add"),
    bind<combine<ComplexOp::Subtract, PyObject*>>("complex_sub"),
    bind<combine<ComplexOp::Multiply>>("complex_mul"),
    bind<combine_into<ComplexOp::Add, PyObject*>>("complex_add_into"),
    bind<combine_into<ComplexOp::Subtract, PyObject*>>("complex_sub_into"),
    bind<combine_into<ComplexOp::Multiply>>("complex_mul_into"),
    bind<magnitudes>("complex_abs"),
    bind<either>("either"),
};

}  // namespace
}  // namespace penlight
