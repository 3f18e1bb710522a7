// Records a function of tensors as a tape, and replays it. penlight/_graph/replay.py says when that is right.
#include "python/taping.h"

#include "python/autograd/history.h"
#include "python/deferral.h"
#include "python/dispatch/op.h"

namespace penlight {
namespace {

using Step = Tape::Step;
using Tensors = std::vector<Ref<Tensor>>;

bool is_shared(const Buffer& buffer) { return buffer.is_exposed() || buffer.lent_for_writing; }

bool is_plain(PyObject* object) {
  if (!is_tensor(object)) return false;
  Tensor& tensor = as_tensor(object);
  return tensor.is_cpu() && !tensor.has_parts() && !tensor.lazy && !dispatches(tensor) &&
         !has_override(object);
}

// Nothing unless all are tensors whose values are all that an op could ask of them.
std::optional<std::vector<Array>> plain_arrays(PyObject* tensors) {
  if (!PyTuple_Check(tensors)) fail<ErrorKind::Type>("expected a tuple, but got ", type_name(tensors));
  const Vouched vouched;
  std::vector<Array> arrays;
  arrays.reserve(items(tensors).size());
  for (PyObject* item : items(tensors)) {
    if (!is_plain(item)) return std::nullopt;
    if (thread_state.grad_enabled && needs_gradient(as_tensor(item))) return std::nullopt;
    arrays.push_back(as_tensor(item).raw());
  }
  return arrays;
}

// What a tape assumed of an array that it is given.
class Assumption {
 public:
  Assumption(const Array& array, bool is_state) : geometry_(array), dtype_(array.dtype) {
    if (!is_state) return;
    buffer_ = array.buffer, start_ = array.bytes;
    if (!is_shared(*array.buffer)) writes_ = array.buffer->writes();
  }

  bool holds_for(const Array& array) const {
    if (array.sizes != geometry_.sizes || array.strides != geometry_.strides || array.dtype != dtype_)
      return false;
    if (!start_) return true;
    if (array.bytes != start_ || buffer_.owner_before(array.buffer) || array.buffer.owner_before(buffer_))
      return false;
    return !writes_ || (array.buffer->writes() == *writes_ && !is_shared(*array.buffer));
  }

 private:
  Geometry geometry_;
  DType dtype_;
  std::weak_ptr<Buffer> buffer_;
  const char* start_ = nullptr;
  std::optional<uint64_t> writes_;  // if results that follow from it were taken for constants
};

struct Recording {
  Tape tape;
  std::vector<Assumption> assumptions;
  size_t states;
};

constexpr char kCapsule[] = "penlight tape";

const Recording& recording_in(PyObject* capsule) {
  void* recording = PyCapsule_GetPointer(capsule, kCapsule);
  if (!recording) throw PythonError{};
  return *static_cast<Recording*>(recording);
}

// A tape's slot for state is the whole buffer.
void widen_states(std::span<Array> given, size_t states) {
  for (Array& array : given.first(states)) array.bytes = array.buffer->data();
}

bool may_record() { return !active_layers() && !Recorder::current && use_tuned_kernels; }

// Calls `function`, which gives a tuple of tensors. The first `states` of `tensors` must be the same, and
// unchanged, in a replay. Returns that tuple, and a tape or None. Declines what is no plain call.
Maybe<std::tuple<Ref<>, Ref<>>> record_tape(PyObject* function, PyObject* tensors, int64_t states) {
  const auto given = may_record() ? plain_arrays(tensors) : std::nullopt;
  if (!given || states < 0 || states > std::ssize(*given)) return kDeclined;
  finish_deferred_work();
  const auto recorder = std::make_shared<Recorder>();
  recorder->epoch = ++epoch;
  std::vector<Assumption> assumptions;
  for (const Array& array : *given) {
    const bool is_state = std::ssize(assumptions) < states;
    assumptions.emplace_back(array, is_state);
    recorder->add_given(array, is_state, !is_state || is_shared(*array.buffer));
  }
  const Recorder::Use use(recorder.get());
  const Scoped whole(ReleaseGil::forbidden, true);  // another thread may add a window that it has to run
  const Ref<> results = call(function);
  const auto outputs = plain_arrays(results);
  recorder->is_spoilt |= !outputs;
  std::optional<Tape> tape = recorder->finish(outputs.value_or(std::vector<Array>{}));
  if (!tape) return std::tuple{results, Ref<>()};
  auto recording =
      std::make_unique<Recording>(Recording{std::move(*tape), std::move(assumptions), size_t(states)});
  const Ref<> capsule = checked(PyCapsule_New(recording.get(), kCapsule, [](PyObject* capsule) {
    delete static_cast<Recording*>(PyCapsule_GetPointer(capsule, kCapsule));
  }));
  recording.release();
  return std::tuple{results, capsule};
}

// Whether the last op should be called again as a step. Not on a spoilt tape, since the op may have drawn.
bool take_miss() {
  Recorder* const recorder = Recorder::current;
  return recorder && std::exchange(recorder->has_missed, false) && !recorder->is_spoilt;
}

void spoil_tape() {
  if (Recorder::current) Recorder::current->is_spoilt = true;
}

// Calls `function(*tensors)`, which changes nothing and gives a tuple of new tensors, as one step.
Ref<> call_as_step(PyObject* function, PyObject* tensors) {
  Recorder* const recorder = Recorder::current;
  const auto inputs = plain_arrays(tensors);
  const Recorder::Use none(nullptr);
  const Ref<> results = checked(PyObject_Call(function, tensors, nullptr));
  auto operands = plain_arrays(results);
  if (!recorder) return results;
  const auto is_new = [&](PyObject* result) {
    return as_tensor(result).storage->born >= recorder->epoch && !as_tensor(result).overlaps_itself();
  };
  if (!inputs || !operands || !std::ranges::all_of(items(results), is_new)) {
    recorder->is_spoilt = true;
    return results;
  }
  const size_t count = operands->size();
  operands->insert(operands->end(), inputs->begin(), inputs->end());
  recorder->add(Step::Foreign, *operands, count, [function = hold(function), count](std::span<Array> arrays) {
    const Ref<> tensors =
        make_tuple(arrays.size() - count, [&](int64_t at) { return new_tensor(arrays[count + at]); });
    const Ref<> results = checked(PyObject_Call(function.get(), tensors, nullptr));
    const auto values = plain_arrays(results);
    if (!values || values->size() != count) return false;
    for (size_t at = 0; at < count; ++at) {
      const Array& value = (*values)[at];
      if (value.sizes != arrays[at].sizes || value.dtype != arrays[at].dtype) return false;
      copy(arrays[at], value);
    }
    return true;
  });
  recorder->is_spoilt |= recorder->has_missed;
  return results;
}

// Outputs that shared memory still do.
Tensors outputs_of(const Tape& tape, Tape::Run& run) {
  Tensors outputs;
  for (const Tape::Operand& operand : tape.outputs()) {
    const Ref<Tensor> output = new_tensor(run.array(operand));
    for (const Ref<Tensor>& earlier : outputs) {
      if (earlier->storage->buffer != output->storage->buffer) continue;
      output->storage = earlier->storage;
      output->version_counter = earlier->shared_version();
    }
    outputs.push_back(output);
  }
  return outputs;
}

// Declines what is no plain call. Gives None if the tape was made for other tensors, and False if a step
// cannot do these values. Nothing has changed then.
Maybe<Ref<>> replay_tape(PyObject* capsule, PyObject* tensors) {
  const auto& [tape, assumptions, states] = recording_in(capsule);
  auto given = may_record() ? plain_arrays(tensors) : std::nullopt;
  if (!given) return kDeclined;
  const auto holds = [](const Assumption& assumption, const Array& array) {
    return assumption.holds_for(array);
  };
  if (!std::ranges::equal(assumptions, *given, holds)) return hold(Py_None);
  widen_states(*given, states);
  Tape::Run run(tape, *given);
  const auto is_foreign = [](const Step& step) { return step.kind == Step::Foreign; };
  const auto make = [&](const Step& step) { return run.make(step); };
  bool is_done = true;
  for (auto step = tape.steps().begin(), end = tape.steps().end(); is_done && step != end;) {
    const auto stop = is_foreign(*step) ? step + 1 : std::find_if(step, end, is_foreign);
    const ReleaseGil unlocked(is_foreign(*step) ? 0 : tape.elements());
    const Scoped once(ReleaseGil::forbidden, !is_foreign(*step));
    is_done = std::all_of(step, stop, make);
    step = stop;
  }
  return is_done ? to_python(outputs_of(tape, run)) : hold(Py_False);
}

// The steps, those of them that call Python, and the bytes of the arena and of the constants.
Dims describe_tape(PyObject* capsule) {
  const Tape& tape = recording_in(capsule).tape;
  return {std::ssize(tape.steps()), std::ranges::count(tape.steps(), Step::Foreign, &Step::kind),
          tape.arena_bytes(), tape.constant_bytes()};
}

const Bindings bindings{bind<is_plain>("is_plain_tensor"),   bind<record_tape>("record_tape"),
                        bind<replay_tape>("replay_tape"),    bind<take_miss>("take_miss"),
                        bind<spoil_tape>("spoil_tape"),      bind<call_as_step>("call_as_step"),
                        bind<describe_tape>("describe_tape")};

}  // namespace

// With no kernel, the function declined, perhaps because of these very values.
void taping::add_call(Recorder& recorder, const Arrays& results, const Arrays& inputs, Tape::Kernel kernel) {
  std::vector<Array> operands;
  for (const Arrays* part : {&results, &inputs}) {
    for (const Array* array : *part) operands.push_back(*array);
  }
  if (kernel) return recorder.add(Step::Makes, operands, results.size(), std::move(kernel));
  for (const Array& operand : operands) recorder.has_missed |= recorder.varies(operand);
}

void taping::fill(const Arrays& inputs, std::span<Array> operands) {
  for (size_t at = 0; at < inputs.size(); ++at) *inputs[at] = operands.last(inputs.size())[at];
}

bool taping::hand_over(const Arrays& results, size_t inputs, std::span<Array> operands) {
  if (results.size() + inputs != operands.size()) return false;
  for (size_t at = 0; at < results.size(); ++at) operands[at] = std::move(*results[at]);
  return true;
}

}  // namespace penlight
