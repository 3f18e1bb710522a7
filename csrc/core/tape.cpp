#include "core/tape.h"

#include <map>

#include "core/thread_pool.h"

namespace penlight {

Tape::Tape(std::vector<Slot> slots, std::vector<Step> steps, std::vector<Operand> outputs)
    : slots_(std::move(slots)), steps_(std::move(steps)), outputs_(std::move(outputs)) {
  drop_dead_steps();
  plan_memory();
}

void Tape::drop_dead_steps() {
  std::vector<bool> is_needed(slots_.size());
  for (const Operand& output : outputs_) is_needed[output.slot] = true;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    const auto results = std::span(step->operands).first(step->results);
    const auto is_wanted = [&](const Operand& result) -> bool { return is_needed[result.slot]; };
    if (!results.empty() && std::ranges::none_of(results, is_wanted)) {  // with none, it is a check
      step->kernel = nullptr;
      continue;
    }
    for (const Operand& operand : step->operands) {
      if (!is_needed[operand.slot]) step->last_uses.push_back(operand.slot);
      is_needed[operand.slot] = true;
    }
  }
  std::erase_if(steps_, [](const Step& step) { return !step.kernel; });
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!is_needed[slot]) slots_[slot].constant = nullptr;
  }
}

// Each slot takes the lowest gap that fits, so that the same few megabytes stay in the cache.
void Tape::plan_memory() {
  for (const Operand& output : outputs_) {
    if (slots_[output.slot].kind == Slot::Arena) slots_[output.slot].kind = Slot::Fresh;
  }
  std::map<int64_t, int64_t> taken;  // from start to end
  std::vector<bool> is_placed(slots_.size());
  for (const Step& step : steps_) {
    for (const Operand& operand : step.operands) {
      elements_ += operand.extent();
      Slot& slot = slots_[operand.slot];
      if (slot.kind != Slot::Arena || is_placed[operand.slot]) continue;
      is_placed[operand.slot] = true;
      const int64_t bytes = round_up(slot.bytes + 1, kAlignment);
      for (const auto& [start, end] : taken) {
        if (start - slot.at >= bytes) break;
        slot.at = end;
      }
      arena_bytes_ = std::max(arena_bytes_, taken[slot.at] = slot.at + bytes);
    }
    for (const int slot : step.last_uses) {
      if (slots_[slot].kind == Slot::Arena) taken.erase(slots_[slot].at);
    }
  }
}

int64_t Tape::constant_bytes() const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.constant ? slot.bytes : 0;
  return bytes;
}

Tape::Run::Run(const Tape& tape, std::span<const Array> given)
    : tape_(tape),
      given_(given),
      arena_(std::make_shared<Buffer>(tape.arena_bytes_)),
      own_(tape.slots_.size()) {
  arena_->expose();  // its writes are not counted, so no kernel may keep a form of what it holds
}

Array Tape::Run::array(const Operand& operand) {
  const Slot& slot = tape_.slots_[operand.slot];
  if (slot.kind == Slot::Given)
    return {operand, given_[slot.at].buffer, given_[slot.at].bytes + operand.offset, operand.dtype};
  std::shared_ptr<Buffer>& own = own_[operand.slot];
  if (slot.kind == Slot::Fresh && !own) own = std::make_shared<Buffer>(slot.bytes);
  const auto& buffer = slot.kind == Slot::Constant ? slot.constant : slot.kind == Slot::Arena ? arena_ : own;
  return {operand, buffer, buffer ? buffer->data() + slot.at + operand.offset : nullptr, operand.dtype};
}

bool Tape::Run::make(const Step& step) {
  operands_.clear();
  for (const Operand& operand : step.operands) operands_.push_back(array(operand));
  if (!step.kernel(operands_)) return false;
  for (size_t at = 0; at < step.results; ++at) {
    const Operand& wanted = step.operands[at];
    const Array& result = operands_[at];
    if (step.kind != Step::Makes) {
      result.buffer->count_write();
      continue;
    }
    if (result.sizes != wanted.sizes || !result.same_layout(wanted) || result.dtype != wanted.dtype ||
        result.bytes != result.buffer->data() + wanted.offset ||
        result.buffer->bytes() != tape_.slots_[wanted.slot].bytes) {
      return false;
    }
    own_[wanted.slot] = result.buffer;
  }
  for (const int slot : step.last_uses) own_[slot] = nullptr;
  return true;
}

}  // namespace penlight
