// Keeps the packed or transformed forms of weights for as long as the weights do not change.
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

// `bytes` of memory as `fill` leaves it: from the cache, or made now. Forms live on the weight's buffer, go
// with it, and are never kept for memory that others can write or past the cache's bound. Pass the weight as
// it is stored (`Array`, not `Dense`), and make it contiguous inside `fill` if need be. Needs no GIL.
Prepared prepared(const Array& weight, const Form& form, int64_t bytes,
                  const std::function<void(std::byte*)>& fill);

// For kernels that can do without: null unless the same unchanged weight was asked for before and can be
// kept.
Prepared prepared_if_reused(const Array& weight, const Form& form, int64_t bytes,
                            const std::function<void(std::byte*)>& fill);

}  // namespace penlight
