#include "core/recorder.h"

namespace penlight {
namespace {

using Slot = Tape::Slot;
using Step = Tape::Step;

int64_t span_of(const Array& array) { return byte_count(array.extent(), array.dtype); }

Array all_bytes(const std::shared_ptr<Buffer>& buffer) {
  return {{{buffer->bytes()}, {1}}, buffer, buffer->data(), DType::UInt8};
}

std::shared_ptr<Buffer> duplicate(const char* start, int64_t bytes) {
  auto buffer = std::make_shared<Buffer>(bytes);
  std::copy_n(start, bytes, buffer->data());
  return buffer;
}

}  // namespace

int Recorder::new_slot(Slot slot) {
  slots_.push_back(std::move(slot));
  return slots_.size() - 1;
}

void Recorder::add_given(const Array& array, bool is_state, bool varies) {
  const Buffer& buffer = *array.buffer;
  const int64_t number = given_++;
  if (knows(array)) {
    is_spoilt |= !is_state;
    return;
  }
  const int slot = new_slot({Slot::Given, is_state ? buffer.bytes() : span_of(array), number});
  homes_[&buffer] = {array.buffer, slot, is_state ? buffer.data() : array.bytes, varies, buffer.writes()};
}

bool Recorder::varies(const Array& array) const {
  const auto found = homes_.find(array.buffer.get());
  return found != homes_.end() && found->second.varies;
}

void Recorder::adopt(const Array& array, Slot::Kind kind, bool varies) {
  const std::shared_ptr<Buffer>& buffer = array.buffer;
  const int slot = new_slot({kind, buffer->bytes(), 0, varies ? nullptr : buffer});
  homes_[buffer.get()] = {buffer, slot, buffer->data(), varies, buffer->writes()};
}

void Recorder::start_from_present_values(const Array& array) {
  const Array present = all_bytes(duplicate(array.buffer->data(), array.buffer->bytes()));
  steps_.push_back({Step::Writes, {operand(all_bytes(array.buffer)), operand(present)}, 1, [](auto arrays) {
                      copy(arrays[0], arrays[1]);
                      return true;
                    }});
}

Tape::Operand Recorder::operand(const Array& array) {
  if (!array.buffer) {  // a number on somebody's stack
    const int64_t bytes = span_of(array);
    return {array, new_slot({Slot::Constant, bytes, 0, duplicate(array.bytes, bytes)}), 0, array.dtype};
  }
  if (!knows(array)) adopt(array, Slot::Constant, false);
  const Home& home = homes_[array.buffer.get()];
  const int64_t offset = array.numel() ? array.bytes - home.start : 0;
  is_spoilt |= offset < 0 || offset + span_of(array) > slots_[home.slot].bytes;
  return {array, home.slot, offset, array.dtype};
}

void Recorder::add(Step::Kind kind, std::span<const Array> operands, size_t results, Tape::Kernel kernel) {
  const auto written = operands.first(results), read = operands.subspan(results);
  if (kind != Step::Foreign && std::ranges::none_of(operands, [&](const Array& one) { return varies(one); }))
    return;
  const auto goes_back = [](const Array& array) {
    return std::ranges::any_of(array.strides, [](int64_t stride) { return stride < 0; });
  };
  const auto is_unfit = [&](const Array& result) {
    return !result.buffer || (kind != Step::Writes && knows(result));
  };
  if (std::ranges::any_of(operands, goes_back) || std::ranges::any_of(written, is_unfit)) {
    has_missed = true;
    return;
  }
  for (const Array& result : written) {
    if (knows(result)) {  // earlier steps may have read it as a constant
      is_spoilt |= !varies(result) || slots_[homes_[result.buffer.get()].slot].kind == Slot::Given;
      is_spoilt |= kind == Step::Makes;
      continue;
    }
    adopt(result, kind == Step::Makes ? Slot::Made : Slot::Arena, true);
    const bool is_whole = result.is_dense() && span_of(result) == result.buffer->bytes();
    const bool is_read = std::ranges::count(read, result.buffer, &Array::buffer);
    if (kind == Step::Writes && (!is_whole || is_read)) start_from_present_values(result);
    is_spoilt |= kind != Step::Writes && is_read;
  }
  Step step{kind, {}, results, std::move(kernel)};
  for (const Array& array : operands) step.operands.push_back(operand(array));
  steps_.push_back(std::move(step));
}

std::optional<Tape> Recorder::finish(std::span<const Array> outputs) {
  std::vector<Tape::Operand> places;
  for (const Array& output : outputs) {
    places.push_back(operand(output));
    const Slot::Kind kind = slots_[places.back().slot].kind;
    is_spoilt |= kind == Slot::Given || kind == Slot::Constant;
  }
  for (const auto& [address, home] : homes_) {
    const std::shared_ptr<Buffer> buffer = home.buffer.lock();
    is_spoilt |= buffer && !home.varies && buffer->writes() != home.writes;
  }
  homes_.clear();  // so nothing varies, and a window that runs late adds nothing
  Tape tape(std::move(slots_), std::move(steps_), std::move(places));
  return is_spoilt || has_missed ? std::nullopt : std::optional(std::move(tape));
}

}  // namespace penlight
