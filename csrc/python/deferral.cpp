// The GIL guards everything here but a window's state. Running or awaiting a window lets other threads in, so
// whatever was known before it is looked at again.
#include "python/deferral.h"

#include <thread>

#include "core/ledger.h"
#include "platform/threads.h"
#include "python/taping.h"

namespace penlight {
namespace {

using runtime::Value;
using Role = Value::Role;

std::atomic<int> running_windows = 0;

// Whether nothing can change the memory without passing Tensor::prepare_write().
bool is_private(const Buffer& buffer) { return !buffer.is_exposed() && !buffer.lent_for_writing; }

// The profiler wants each op's time under its own name.
bool may_wait() { return is_fusing && !ledger::counts(); }

class Window {
 public:
  enum State { kWaiting, kRunning, kAside, kDone };

  explicit Window(const Geometry& order) : order_(order) {
    recipe_.values.reserve(8);
    if (Recorder::current) recorder_ = Recorder::current->shared_from_this();
  }

  const Geometry& order() const { return order_; }

  bool is_done() const { return state_ == kDone; }
  const std::shared_ptr<Window>& earlier() const { return earlier_; }

  // `earlier` is null, or the window that may yet have to write the head's inputs.
  void set_head(runtime::Head head, const Array& result, std::shared_ptr<Window> earlier) {
    earlier_ = std::move(earlier);
    recipe_.head = std::move(head);
    for (const Array& input : recipe_.head->inputs) ++input.buffer->pending_reads;
    add_result(result.buffer, result.dtype);
  }

  // The index of the value that an array is, if the window computes it.
  std::optional<int> find(const Array& array) const {
    const auto found =
        std::ranges::find(results_, array.buffer, [](const Result& result) { return result.home.lock(); });
    if (found == results_.end() || array.bytes != array.buffer->data() || array.sizes != order_.sizes ||
        !array.same_layout(order_) || array.dtype != recipe_.values[found->value].array.dtype) {
      return std::nullopt;
    }
    return found->value;
  }

  // Null stands for a constant.
  bool can_join(const Dims& shape, std::span<const std::optional<Array>> operands) const {
    if (shape != order_.sizes || recipe_.values.size() + operands.size() >= runtime::Chain::kMostValues)
      return false;
    bool continues = false;
    for (const std::optional<Array>& operand : operands) {
      if (!operand) continue;
      if (operand->buffer->is_pending) {
        if (!find(*operand)) return false;
        continues = true;
      } else if (recipe_.head && !runtime::as_matrix(*operand, shape, recipe_.head->inner)) {
        return false;
      }
    }
    return continues && !holds_much();
  }

  void add_step(const Elementwise& given, std::span<const std::optional<Array>> operands,
                const std::shared_ptr<Buffer>& home) {
    runtime::Step step{&given.kernel, given.options};
    for (size_t at = 0; at < operands.size(); ++at) {
      if (operands[at] && operands[at]->buffer->is_pending) {
        step.operands[at] = *find(*operands[at]);
        continue;
      }
      step.operands[at] = recipe_.values.size();
      recipe_.values.push_back({operands[at] ? Role::Read : Role::Constant, operands[at].value_or(Array{}),
                                given.operands[at].constant});
      if (operands[at]) ++operands[at]->buffer->pending_reads;
    }
    step.result = recipe_.values.size();
    recipe_.steps.push_back(step);
    add_result(home, given.dtype);
  }

  bool writes(const Buffer& buffer) const {
    return std::ranges::any_of(results_,
                               [&](const Result& result) { return result.home.lock().get() == &buffer; });
  }
  bool ends_in(const Buffer& buffer) const { return results_.back().home.lock().get() == &buffer; }
  bool reads(const Buffer& buffer) const {
    bool found = false;
    for_each_input([&](const Buffer& input) { found |= &input == &buffer; });
    return found;
  }

  // Returns when this thread or another has run it. It waits again if running it fails.
  void complete() {
    const int64_t work = recipe_.head ? recipe_.head->work : order_.numel() * recipe_.steps.size();
    if (const std::shared_ptr<Window> first = earlier_) first->complete();
    while (true) {
      const State state = state_;
      if (state == kDone) return;
      if (state != kWaiting) {
        const ReleaseGil unlocked(INT64_MAX);
        state == kAside ? finish_aside() : state_.wait(kRunning);
        continue;
      }
      hold_results();
      if (recorder_) recipe_.add_to(*recorder_);
      recorder_ = nullptr;
      const Recorder::Use none(nullptr);
      state_ = kRunning;
      ++running_windows;
      const ReleaseGil unlocked(work);
      struct Running {
        std::atomic<State>& state;
        State outcome = kWaiting;
        ~Running() {
          state = outcome;
          state.notify_all();
          --running_windows;
        }
      } running{state_};
      recipe_.run();
      running.outcome = kDone;
    }
  }

  // Has a worker begin it, so that Python can go on to the next layer meanwhile.
  bool start_aside() {
    // A long one would gain less than the cache loses to one more result in flight.
    constexpr int64_t kLeastWork = 1 << 18, kMostWorkPerThread = 1 << 24;
    const int64_t work = recipe_.head ? recipe_.head->work : 0;
    if (recorder_ || work < kLeastWork || work > kMostWorkPerThread * thread_count() ||
        (earlier_ && !earlier_->is_done()))
      return false;
    hold_results();
    const auto run = [](void* context) {
      Window& window = *static_cast<Window*>(context);
      try {
        window.recipe_.run();
        window.state_ = kDone;
      } catch (const std::exception&) {
        window.state_ = kWaiting;  // whoever needs it tries again, and gets the error
      }
    };
    state_ = kAside;
    if (penlight::start_aside(run, this)) return true;
    state_ = kWaiting;
    return false;
  }

  void retire() {
    earlier_ = nullptr;
    for_each_input([](Buffer& input) { --input.pending_reads; });
    for (const Result& result : results_) {
      if (const std::shared_ptr<Buffer> home = result.home.lock()) home->is_pending = false;
    }
  }

 private:
  // A result is not held, so the memory of one that only later steps use goes when its tensor does.
  struct Result {
    int value;
    std::weak_ptr<Buffer> home;
  };

  void add_result(const std::shared_ptr<Buffer>& home, DType dtype) {
    std::erase_if(results_,
                  [&](const Result& result) { return result.home.lock() == home; });  // written in place
    results_.push_back({static_cast<int>(recipe_.values.size()), home});
    recipe_.values.push_back({Role::Computed, {order_, nullptr, nullptr, dtype}});
    home->is_pending = true;
  }

  // Whether inputs that the program has dropped, such as the terms of a long sum, outweigh one result.
  bool holds_much() const {
    constexpr int64_t kSpareBytes = 4 << 20;
    int64_t bytes = 0;
    for (const Value& value : recipe_.values) {
      const std::shared_ptr<Buffer>& input = value.array.buffer;
      if (value.role == Role::Read && input.use_count() == input->pending_reads)
        bytes += input->bytes() / input->pending_reads;
    }
    return bytes > kSpareBytes + byte_count(order_.numel(), DType::Float32);
  }

  void hold_results() {
    for (const Result& result : results_) {
      Array& array = recipe_.values[result.value].array;
      if (!array.buffer && (array.buffer = result.home.lock())) array.bytes = array.buffer->data();
    }
    if (Array& last = recipe_.values.back().array; !last.buffer)
      last = Array::empty(last.sizes, last.strides, last.dtype);
  }

  template <class Visit>
  void for_each_input(const Visit& visit) const {
    if (recipe_.head) {
      for (const Array& input : recipe_.head->inputs) visit(*input.buffer);
    }
    for (const Value& value : recipe_.values) {
      if (value.role == Role::Read) visit(*value.array.buffer);
    }
  }

  const Geometry order_;  // of every result in memory
  runtime::Recipe recipe_;
  std::vector<Result> results_;
  std::shared_ptr<Window> earlier_;
  std::shared_ptr<Recorder> recorder_;  // of the thread that opened it, though any may run it
  std::atomic<State> state_ = kWaiting;
};

// Tensors may outlive static destructors.
auto& windows = *new std::vector<std::shared_ptr<Window>>;
Window* open_window = nullptr;  // the one that steps can join

template <class Test>
void finish_windows(const Test& test) {
  while (true) {
    const auto found = std::ranges::find_if(windows, [&](const auto& window) { return test(*window); });
    if (found == windows.end()) return;
    const std::shared_ptr<Window> window = *found;
    if (open_window == window.get()) open_window = nullptr;
    window->complete();
    const std::shared_ptr<Window> earlier = window->earlier();
    for (const std::shared_ptr<Window>& done : {earlier, window}) {
      if (std::erase(windows, done)) done->retire();
    }
  }
}

void close_window() {
  finish_windows([](const Window& window) { return &window == open_window; });
}

Window& new_window(const Geometry& order) {
  return *(open_window = windows.emplace_back(std::make_shared<Window>(order)).get());
}

void finish_writer(const std::shared_ptr<Buffer> buffer) {
  if (buffer->is_pending) finish_windows([&](const Window& window) { return window.writes(*buffer); });
}

// Where the tensor's elements are or will be. Nothing for a part of a storage that keeps an order of its own.
std::optional<Array> place_of(const TensorData& tensor) {
  const Storage& storage = *tensor.storage;
  if (!storage.kept) return tensor.unchecked_array();
  const KeptOrder& kept = *storage.kept;
  if (tensor.offset || tensor.dtype != kept.dtype || tensor.sizes != kept.shown.sizes ||
      !tensor.same_layout(kept.shown))
    return std::nullopt;
  return Array{{tensor.sizes, kept.strides}, storage.buffer, storage.buffer->data(), tensor.dtype};
}

void keep_order(Storage& storage, const Geometry& shown, const Geometry& stored, DType dtype) {
  storage.kept = shown.same_layout(stored)
                     ? nullptr
                     : std::make_shared<KeptOrder>(KeptOrder{shown, stored.strides, dtype});
}

bool is_plain(const TensorData& tensor) { return tensor.is_cpu() && !tensor.has_parts() && !tensor.lazy; }

// The operands of a step, once it can join the open window or there is none.
class Placed {
 public:
  // Leaves it false if a window would not gain.
  Placed(const Elementwise& step, bool in_place) : step_(step) {
    const auto given = std::span(step.operands).first(step.kernel.operands);
    if (!is_fusing || step.geometry.numel() == 0) return;
    while (true) {
      bool is_ready = true;
      for (size_t at = 0; at < given.size() && is_ready; ++at) {
        const std::optional<TensorData>& tensor = given[at].tensor;
        if (!tensor) continue;
        if (!is_plain(*tensor) || !is_private(*tensor->storage->buffer)) return;
        if (!(is_ready = (arrays_[at] = place_of(*tensor)).has_value())) tensor->storage->settle();
      }
      if (!is_ready) continue;
      const auto elsewhere = std::ranges::find_if(arrays_, [](const auto& array) {
        return array && array->buffer->is_pending && !(open_window && open_window->writes(*array->buffer));
      });
      if (elsewhere != arrays_.end()) {
        finish_writer((*elsewhere)->buffer);
        continue;
      }
      if ((joins_ = open_window && open_window->can_join(step.geometry.sizes, arrays()))) break;
      if (!kept_order() && (in_place || step.geometry.numel() < kLeastDeferredElements)) return;
      if (!open_window) break;
      close_window();
    }
    is_worthwhile_ = true;
  }

  explicit operator bool() const { return is_worthwhile_; }
  std::span<const std::optional<Array>> arrays() const {
    return std::span(arrays_).first(step_.kernel.operands);
  }

  Geometry order() const { return joins_ ? open_window->order() : kept_order().value_or(step_.geometry); }

  // Nothing that could run Python may come between the constructor and this.
  void add(const std::shared_ptr<Buffer>& home) const {
    (joins_ ? *open_window : new_window(order())).add_step(step_, arrays(), home);
  }

 private:
  std::optional<Geometry> kept_order() const {
    for (size_t at = 0; at < arrays().size(); ++at) {
      if (arrays_[at] && step_.operands[at].tensor->storage->kept &&
          arrays_[at]->sizes == step_.geometry.sizes)
        return *arrays_[at];
    }
    return std::nullopt;
  }

  const Elementwise& step_;
  std::array<std::optional<Array>, runtime::Step::kMostOperands> arrays_;
  bool joins_ = false, is_worthwhile_ = false;
};

TensorData kept_data(const Array& values, const Dims& strides) {
  TensorData data = TensorData::over(values);
  data.strides = strides;
  keep_order(*data.storage, data, values, values.dtype);
  return data;
}

bool set_fusion(bool enabled) {
  finish_deferred_work();
  return std::exchange(is_fusing, enabled);
}

// A window that another thread is running would never end in the child. This handler is added after the
// allocator's, so it runs before that takes its lock.
void add_fork_handler(PyObject*) {
  platform::on_fork(
      [] {
        finish_aside();
        while (running_windows > 0) std::this_thread::yield();
      },
      nullptr, nullptr);
}

const Bindings bindings{{bind<set_fusion>("set_fusion"), bind<finish_deferred_work>("finish_deferred_work"),
                         bind<[](Tensor* tensor) {
                           const auto& buffer = tensor->storage->buffer;
                           return std::tuple(buffer && buffer->is_pending, tensor->storage->kept != nullptr);
                         }>("deferral_of")},
                        add_fork_handler};

}  // namespace

void Storage::settle() {
  while (is_unsettled()) {
    finish_writer(buffer);
    if (!kept || buffer->is_pending) continue;
    const Array from{{kept->shown.sizes, kept->strides}, buffer, buffer->data(), kept->dtype};
    const Array to = Array::empty(from.sizes, kept->shown.strides, from.dtype);
    {
      const ReleaseGil unlocked(from.numel());
      copy(to, from);
    }
    if (buffer != from.buffer) continue;
    replace_buffer(to.buffer);
    kept = nullptr;
  }
}

void Storage::finish_readers() {
  finish_windows([&](const Window& window) { return buffer && window.reads(*buffer); });
}

void finish_deferred_work() {
  if (open_window) close_window();
}

void note_last_use(const Buffer& buffer) noexcept {
  try {
    if (open_window && open_window->ends_in(buffer)) close_window();
  } catch (const std::exception&) {  // memory is short, and whoever needs the window will try again
  }
}

Array as_deferred(const TensorData& tensor) {
  const std::optional<Array> place =
      is_unsettled(tensor) && is_plain(tensor) ? place_of(tensor) : std::nullopt;
  return place ? *place : tensor.array();
}

void await_values(const Array& array) { finish_writer(array.buffer); }

Array as_kept(const TensorData& tensor) {
  const Array array = as_deferred(tensor);
  await_values(array);
  note_access(array);
  return array;
}

Ref<Tensor> new_kept_tensor(const Array& values, const Dims& strides) {
  return new_tensor(kept_data(values, strides));
}

Ref<Tensor> defer_head(runtime::Head head, const Geometry& order, DType dtype, const Dims& strides) {
  if (open_window && open_window->earlier()) {
    const std::shared_ptr<Window> earlier = open_window->earlier();
    finish_windows([&](const Window& window) { return &window == earlier.get(); });
  }
  const auto can_wait = [&] {
    return may_wait() &&
           std::ranges::all_of(head.inputs, [](const Array& input) { return is_private(*input.buffer); });
  };
  // With more windows than the open one, other threads are at work and no worker is spare.
  const bool is_aside = open_window && windows.size() == 1 && can_wait() && open_window->start_aside();
  if (is_aside) {
    open_window = nullptr;
  } else {
    finish_deferred_work();
    for (const Array& input : head.inputs) await_values(input);
  }
  // Only now, so that it can take the memory that the last window has let go.
  const Array result = Array::empty(order.sizes, order.strides, dtype);
  if (is_aside || (!open_window && can_wait())) {  // other threads may have run meanwhile
    const std::shared_ptr<Window> earlier = is_aside ? windows[0] : nullptr;
    new_window(result).set_head(std::move(head), result, earlier);
  } else {
    const runtime::Recipe recipe{std::move(head), {{Role::Computed, result}}};
    if (Recorder::current) recipe.add_to(*Recorder::current);
    const Recorder::Use none(nullptr);
    const ReleaseGil unlocked(recipe.head->work);
    recipe.run();
  }
  return new_kept_tensor(result, strides);
}

Ref<Tensor> defer_step(const Elementwise& step) {
  const Placed placed(step, false);
  if (!placed) return nullptr;
  const Array result = Array::empty(step.geometry.sizes, placed.order().strides, step.dtype);
  const TensorData data = kept_data(result, step.geometry.strides);
  placed.add(result.buffer);
  if (!may_wait()) close_window();
  return new_tensor(data);
}

bool defer_step_in_place(const Elementwise& step) {
  const Placed placed(step, true);
  if (!placed) return false;
  const TensorData& target = *step.operands[0].tensor;
  Storage& storage = *target.storage;
  if (storage.buffer->is_pending) {
    placed.add(storage.buffer);
  } else {
    // The old values become an input, and the storage gets new memory. So nothing else may hold the old.
    const int64_t holders =
        1 + storage.buffer->pending_reads + std::ranges::count_if(placed.arrays(), [&](const auto& array) {
          return array && array->buffer == storage.buffer;
        });
    if (storage.buffer.use_count() != holders || storage.buffer->is_borrowed() || !target.is_dense() ||
        byte_count(target.numel(), target.dtype) != storage.bytes) {
      return false;
    }
    const Array result = Array::empty(target.sizes, placed.order().strides, target.dtype);
    placed.add(result.buffer);
    storage.replace_buffer(result.buffer);
    keep_order(storage, target, result, target.dtype);
  }
  if (!may_wait()) close_window();
  return true;
}

}  // namespace penlight
