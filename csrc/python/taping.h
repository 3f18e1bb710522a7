// Bindings that a tape can replay (core/recorder.h). Any other binding misses if it is given a value that
// varies.
#pragma once

#include "core/recorder.h"
#include "python/bind.h"

namespace penlight {

// For the length of a scope, taking a tensor's array is no miss: the code reads and writes values only
// through copy(), perform() and windows, or says otherwise with Recorder::look_at().
class Vouched {
 public:
  Vouched() : before_(recorder_ && std::exchange(recorder_->is_vouched_for, true)) {}
  Vouched(const Vouched&) = delete;
  ~Vouched() {
    if (recorder_) recorder_->is_vouched_for = before_;
  }

 private:
  Recorder* const recorder_ = Recorder::current;
  const bool before_;
};

// Comes when an array leaves its tensor.
inline void note_access(const Array& array) {
  if (Recorder::current && !Recorder::current->is_vouched_for) Recorder::look_at(array);
}

template <auto kFunction>
PyMethodDef bind_vouched(const char* name) {
  auto* entry = +[](PyObject*, PyObject* const* args, Py_ssize_t count) {
    const Vouched vouched;
    return guard(
        [&] { return call_bound(+kFunction, args, count, decltype(parameter_indices(+kFunction)){}); });
  };
  return {name, as_c_function(entry), METH_FASTCALL, nullptr};
}

namespace taping {

using Arrays = std::vector<Array*>;

// Lists the arrays in a parameter or a result. False if the result is a refusal.
template <class T>
bool gather(T& value, Arrays& arrays) {
  static_assert(!std::is_same_v<T, Mutable> && !std::is_same_v<T, Tensor*>);
  if constexpr (std::is_base_of_v<Array, T>) {
    arrays.push_back(&value);
  } else if constexpr (requires { value.value.has_value(); }) {
    return value.value && gather(*value.value, arrays);
  } else if constexpr (requires { value.has_value(); }) {
    if (value) gather(*value, arrays);
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](auto&... parts) { (gather(parts, arrays), ...); }, value);
  } else if constexpr (requires { value.front().buffer; }) {
    for (auto& part : value) gather(part, arrays);
  }
  return true;
}

void add_call(Recorder& recorder, const Arrays& results, const Arrays& inputs, Tape::Kernel kernel);
void fill(const Arrays& inputs, std::span<Array> operands);
bool hand_over(const Arrays& results, size_t inputs, std::span<Array> operands);

template <class T>
using Kept = std::conditional_t<std::is_same_v<T, std::string_view>, std::string, T>;

template <auto kFunction, class = decltype(kFunction)>
struct Whole;

template <auto kFunction, class Result, class... Params>
struct Whole<kFunction, Result (*)(Params...)> {
  using Values = std::tuple<Kept<std::decay_t<Params>>...>;

  static Result call(Params... params) {
    return Recorder::current ? record(Values(params...)) : kFunction(params...);
  }

  [[gnu::cold, gnu::noinline]] static Result record(Values values) {
    Recorder& recorder = *Recorder::current;
    const Recorder::Use none(nullptr);
    Result result = std::apply(kFunction, values);
    Values blank = values;
    Arrays inputs, results, blanks;
    gather(values, inputs), gather(blank, blanks);
    for (Array* array : blanks) *array = {};
    const bool is_done = gather(result, results);
    add_call(
        recorder, results, inputs, !is_done ? Tape::Kernel() : [blank](std::span<Array> operands) {
          Values values = blank;
          Arrays inputs, results;
          gather(values, inputs);
          fill(inputs, operands);
          Result result = std::apply(kFunction, values);
          return gather(result, results) && hand_over(results, inputs.size(), operands);
        });
    return result;
  }
};

}  // namespace taping

// For a function from arrays to new arrays that touches no Python object. The whole call is one step.
template <auto kFunction>
PyMethodDef bind_taped(const char* name) {
  return bind_vouched<&taping::Whole<+kFunction>::call>(name);
}

}  // namespace penlight
