// Tells the profiler where each op and each node of a backward pass begins and ends.
#pragma once

#include "python/object.h"

namespace penlight {

// Null, or an object with `enter(subject, args)` and `exit()`. See penlight/profiler/_recorder.py.
inline PyObject* tracer = nullptr;

class Span {
 public:
  Span(PyObject* subject, std::span<PyObject* const> args);
  Span(const Span&) = delete;
  ~Span();  // ends a span that an error cut short

  void end();

 private:
  Ref<> tracer_;
};

template <class Body>
auto traced(PyObject* subject, std::span<PyObject* const> args, const Body& body) {
  if (!tracer) [[likely]]
    return body();
  Span span(subject, args);
  auto result = body();
  span.end();
  return result;
}

}  // namespace penlight
