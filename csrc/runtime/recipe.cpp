#include "runtime/recipe.h"

#include <cmath>

#include "core/recorder.h"

namespace penlight::runtime {
namespace {

using kernels::Finish;
using Role = Value::Role;

// Takes the first steps after a head into a Finish, for as long as they fit it.
class Finishing {
 public:
  Finishing(const Recipe& recipe, bool is_allowed) : rest(recipe.steps), recipe_(recipe) {
    if (!is_allowed) return;
    take("normalised", &Finishing::normalise);
    take("add", &Finishing::add);
    take("relu", &Finishing::rectify) || take("_clamp", &Finishing::clamp);
  }

  Finish finish;
  int value = 0;  // what the head then writes
  std::span<const Step> rest;

 private:
  const Array& array(int at) const { return recipe_.values[at].array; }

  bool take(std::string_view name, bool (Finishing::*absorb)(const Step&)) {
    if (rest.empty() || rest[0].kernel->name != name || array(value).bytes ||
        array(rest[0].result).dtype != array(value).dtype)
      return false;
    const auto uses = [&](const Step& step) {
      return std::count(&step.operands[0], &step.operands[0] + step.kernel->operands, value);
    };
    if (uses(rest[0]) != 1 || std::ranges::any_of(rest.subspan(1), uses) || !(this->*absorb)(rest[0]))
      return false;
    value = rest[0].result;
    rest = rest.subspan(1);
    return true;
  }

  bool normalise(const Step& step) {
    const float* rows[3];
    for (int at = 0; at < 3; ++at) {
      const Array& row = array(step.operands[at + 1]);
      if (recipe_.values[step.operands[at + 1]].role != Role::Read || row.dtype != DType::Float32 ||
          as_matrix(row, array(0).sizes, recipe_.head->inner) != std::array<int64_t, 2>{0, 1}) {
        return false;
      }
      rows[at] = row.data<float>();
    }
    finish = {rows[0], rows[1], rows[2]};
    return true;
  }

  bool add(const Step& step) {
    const Value& other = recipe_.values[step.operands[step.operands[0] == value]];
    if (step.options[0] != 1 || other.role != Role::Read || other.array.dtype != array(0).dtype ||
        other.array.sizes != array(0).sizes || !other.array.same_layout(array(0))) {
      return false;
    }
    finish.residual = other.array.bytes;
    return true;
  }

  bool rectify(const Step&) {
    finish.low = {-std::numeric_limits<float>::denorm_min(), 0};  // a negative zero stays
    return true;
  }

  bool clamp(const Step& step) {
    const Value &low = recipe_.values[step.operands[1]], &high = recipe_.values[step.operands[2]];
    const auto is_exact = [&](const Value& bound) {
      const float kept = array(0).dtype == DType::Float32 ? bound.constant : float(BFloat16(bound.constant));
      return bound.role == Role::Constant && kept == bound.constant;
    };
    if (!is_exact(low) || !is_exact(high)) return false;
    finish.low = {low.constant, low.constant};
    finish.high = {high.constant, high.constant};
    return true;
  }

  const Recipe& recipe_;
};

// Returns false if the head gave up. With `fuses` false it does not.
bool run_with_head(const Recipe& recipe, bool fuses) {
  const Head& head = *recipe.head;
  const Finishing finishing(recipe, fuses && head.takes_finish);
  const Finish* finish = fuses ? &finishing.finish : nullptr;
  if (finishing.rest.empty()) return head.run(head.inputs, recipe.values.back().array, finish, nullptr);

  std::vector<Value> values = recipe.values;
  std::vector<bool> is_used(values.size());
  for (const Step& step : finishing.rest) {
    is_used[step.result] = true;
    for (int at = 0; at < step.kernel->operands; ++at) is_used[step.operands[at]] = true;
  }
  for (size_t at = 0; at < values.size(); ++at) {
    if (!is_used[at]) values[at].role = Role::Unused;
  }
  // If nobody wants the head's own result, the last step overwrites it.
  Value& own = values[finishing.value];
  own.role = Role::Read;
  if (!own.array.bytes) {
    const Array& last = values.back().array;
    own.array =
        last.dtype == own.array.dtype ? last : Array::empty(last.sizes, last.strides, own.array.dtype);
  }
  const Chain chain(values, finishing.rest);
  if (fuses) {
    const BlockVisitor then = chain.by_blocks(head.inner);
    return head.run(head.inputs, own.array, finish, &then);
  }
  head.run(head.inputs, own.array, nullptr, nullptr);
  chain.run();
  return true;
}

// Those in memory, the written ones first.
std::vector<Array*> arrays_of(Recipe& recipe) {
  std::vector<Array*> arrays;
  for (const Role role : {Role::Computed, Role::Read}) {
    for (Value& value : recipe.values) {
      if (value.role == role && value.array.bytes) arrays.push_back(&value.array);
    }
  }
  if (recipe.head) {
    for (Array& input : recipe.head->inputs) arrays.push_back(&input);
  }
  return arrays;
}

}  // namespace

void Recipe::add_to(Recorder& recorder) const {
  Recipe blank = *this;
  std::vector<Array> operands;
  for (Array* array : arrays_of(blank)) {
    operands.push_back(*array);
    array->buffer = nullptr;
  }
  const auto is_stored = [](const Value& value) { return value.role == Role::Computed && value.array.bytes; };
  recorder.add(Tape::Step::Writes, operands, std::ranges::count_if(values, is_stored),
               [blank = std::move(blank)](std::span<Array> operands) {
                 Recipe recipe = blank;
                 auto operand = operands.begin();
                 for (Array* array : arrays_of(recipe)) *array = *operand++;
                 recipe.run();
                 return true;
               });
}

void Recipe::run() const {
  if (!head) return Chain(values, steps).run();
  if (!run_with_head(*this, true)) run_with_head(*this, false);
}

}  // namespace penlight::runtime
