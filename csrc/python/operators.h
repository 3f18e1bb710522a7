// Python's operators on tensors, each passed to the op of the same meaning.
#pragma once

#include "python/object.h"

namespace penlight {

void add_operators(PyTypeObject& type);

}  // namespace penlight
