// Memory exchange through Python's buffer protocol, which is how NumPy is reached without linking to it.
#pragma once

#include "python/tensor.h"

namespace penlight {

// An array over the memory of `source`, which it keeps alive.
Array borrow_array(PyObject* source);

}  // namespace penlight
