// Matches a call's arguments to an op's parameters, checks their types and brings them to one form.
#pragma once

#include <bit>
#include <vector>

#include "python/tensor.h"

namespace penlight {

// The same bits as in penlight/_dispatch/signature.py, which reads them off the annotations.
enum Accepts {
  kTensor = 1,
  kInt = 2,
  kFloat = 4,
  kBool = 8,
  kComplex = 16,
  kNone = 32,
  kInts = 64,
  kTensors = 128,
  kOptionalTensors = 256,
  kAnything = 512,
};

struct Parameter {
  Ref<> name, annotation;
  Ref<> default_value;  // null if the argument is required
  int accepts;
};

struct Signature {
  std::string name;
  std::vector<Parameter> parameters;
  int positional = 0;    // how many can be given by position
  int gathers = -1;      // the parameter that can be spread out, as in view(2, 3)
  Ref<> keyword_names;   // of the others, or null
  bool is_open = false;  // the op has *args or **kwargs, and gets its arguments as they come

  int find(PyObject* keyword) const;
};

// A call as Python made it.
struct Call {
  PyObject* const* args;
  Py_ssize_t positional;
  PyObject* keywords;
  Py_ssize_t count() const { return positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0); }
};

// Calls `visit(tensor)` if `value` is a tensor, or for each tensor in it if it is a tuple.
template <class Visit>
void for_each_tensor(PyObject* value, const Visit& visit) {
  if (is_tensor(value)) {
    visit(as_tensor(value));
  } else if (PyTuple_Check(value)) {
    for (PyObject* item : items(value)) {
      if (is_tensor(item)) visit(as_tensor(item));
    }
  }
}

// Whether the object, or one in it, has a __torch_function__ that must be called.
bool has_override(PyObject* object);

// One value for each parameter, in order. Lists of integers or tensors have become tuples.
class Arguments {
 public:
  static constexpr int kMost = 32;

  Arguments(const Signature& signature, const Call& call);

  PyObject* operator[](int at) const { return slots_[at + 1]; }
  std::span<PyObject* const> values() const { return {slots_ + 1, static_cast<size_t>(count_)}; }
  void replace(int at, Ref<> value);

  Ref<> call_by_position(PyObject* function) const;
  Ref<> call_with_first(PyObject* function, PyObject* first);
  // Passes keyword-only parameters by name.
  Ref<> call_definition(PyObject* function) const;

  PyObject* out = nullptr;
  uint32_t needing_gradients = 0;  // a bit for each parameter; 0 under no_grad
  bool overridden = false;
  bool has_parts = false;                                  // a tensor is under vmap or forward mode
  bool is_watched = thread_state.layers & kDispatchModes;  // by a dispatch mode, or by the class of a tensor
  Device device = Device::Cpu;  // that of a tensor which is elsewhere, if there is one

  bool has_host_scalar = false;  // a 0-d tensor on the CPU, which goes with any device

  bool mixes_devices() const { return std::popcount(devices_) > 1; }

 private:
  void place(const Call& call);
  void conform(int at);
  void note(int at, Tensor& tensor);
  bool conform_sequence(int at, int accepts);

  const Signature& signature_;
  int count_;
  unsigned devices_ = 0;        // a bit for each
  PyObject* slots_[kMost + 1];  // the first is room for call_with_first()
  std::vector<Ref<>> held_;
};

}  // namespace penlight
