// Keeps the packed or transformed forms of weights that do not change, in a few megabytes in all.
#pragma once

#include <functional>

#include "core/array.h"

namespace penlight {

using Prepared = std::shared_ptr<const Scratch<std::byte>>;

// Names one form: a literal that says which, and every number besides the weight that the form depends on.
struct Form {
  std::string_view name;
  Dims options;
  bool operator==(const Form&) const = default;
};

// `bytes` of memory as `fill` leaves it, or null, and then the kernel must get the same bits without. A form
// is made when the same unchanged weight asks for it a second time, and goes with the weight's buffer. There
// is none past the cache's bound, while memory is short, for memory that others can write, or for a weight
// that came through a fork without one. Pass the weight as it is stored (`Array`, not `Dense`), and make it
// contiguous inside `fill` if need be. Needs no GIL.
Prepared prepared(const Array& weight, const Form& form, int64_t bytes,
                  const std::function<void(std::byte*)>& fill);

// What `test` says of the weight. It is asked again only if the weight may have changed.
bool remembered(const Array& weight, const Form& form, const std::function<bool()>& test);

void drop_prepared_forms();

}  // namespace penlight
