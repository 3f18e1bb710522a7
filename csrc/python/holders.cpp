// What Python needs to know of a tensor's memory before it moves the values, or keeps something made from
// them.
#include "python/bind.h"

namespace penlight {
namespace {

// How many tensors, storage objects, exports and outside owners hold the memory, this tensor included.
int64_t memory_holders(Tensor* tensor) {
  std::shared_ptr(tensor->storage)->prepare_for_change();
  const std::shared_ptr<Buffer>& buffer = tensor->storage->buffer;
  return tensor->storage.use_count() + (buffer ? buffer.use_count() - 1 + buffer->is_borrowed() : 0);
}

// Counts writes through any alias, `.data` too. It is -1 for memory that others can write unseen.
int64_t memory_writes(Tensor* tensor) {
  const std::shared_ptr<Buffer>& buffer = tensor->storage->buffer;
  return buffer && !buffer->is_exposed() ? static_cast<int64_t>(buffer->writes()) : -1;
}

const Bindings bindings{bind<memory_holders>("memory_holders"), bind<memory_writes>("memory_writes")};

}  // namespace
}  // namespace penlight
