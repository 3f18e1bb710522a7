#include "python/trace.h"

#include "core/ledger.h"
#include "python/bind.h"

namespace penlight {

Span::Span(PyObject* subject, std::span<PyObject* const> args) : tracer_(hold(tracer)) {
  call_method(tracer_, "enter", subject, to_tuple(args));
}

void Span::end(PyObject* result) { call_method(std::exchange(tracer_, nullptr), "exit", result); }

Span::~Span() {
  if (!tracer_) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Py_XDECREF(PyObject_CallMethod(tracer_, "exit", nullptr));
  PyErr_Restore(type, value, traceback);
}

namespace {

void set_tracer(PyObject* object) {
  PyObject* next = object == Py_None ? nullptr : Py_NewRef(object);
  switch_layers(process_layers, kProfiler, next ? uint32_t{kProfiler} : 0);
  ledger::is_open = next != nullptr;
  ledger::copies().clear();
  Py_XDECREF(std::exchange(tracer, next));
}

// The sizes, strides and bytes of each layout copy that this thread has made since it last asked.
std::vector<std::tuple<Dims, Dims, int64_t>> take_layout_copies() {
  std::vector<std::tuple<Dims, Dims, int64_t>> taken;
  for (const auto& [source, bytes] : std::exchange(ledger::copies(), {}))
    taken.emplace_back(source.sizes, source.strides, bytes);
  return taken;
}

const Bindings bindings{
    bind<set_tracer>("set_tracer"),
    bind<[] { return hold(tracer ? tracer : Py_None); }>("get_tracer"),
    bind<take_layout_copies>("take_layout_copies"),
    bind<[] { return ledger::net_bytes; }>("net_bytes"),
};

}  // namespace
}  // namespace penlight
