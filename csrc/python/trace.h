// Tells the profiler where each op and each node of a backward pass begins and ends.
#pragma once

#include "python/object.h"

namespace penlight {

// Null, or an object with `enter(subject, args)` and `exit(result)`. See penlight/profiler/_recorder.py.
inline PyObject* tracer = nullptr;

class Span {
 public:
  Span(PyObject* subject, std::span<PyObject* const> args);
  Span(const Span&) = delete;
  ~Span();  // ends a span that an error cut short

  void end(PyObject* result);

 private:
  Ref<> tracer_;
};

template <class Body>
auto traced(PyObject* subject, std::span<PyObject* const> args, const Body& body) {
  if (!tracer) [[likely]]
    return body();
  Span span(subject, args);
  auto result = body();
  if constexpr (std::is_same_v<decltype(result), Ref<>>) {
    span.end(result);
  } else {
    span.end(Py_None);
  }
  return result;
}

}  // namespace penlight
