#include "cuda/queue.h"

#include "cuda/recording.h"

namespace treadle::cuda {
namespace {

constexpr std::string_view kOrdering = "ordering work between streams";

Owned<CUevent> make_event(CUcontext context) {
  const Current current(context);
  return make(context, kOrdering, driver().cuEventDestroy, driver().cuEventCreate,
              unsigned{CU_EVENT_DISABLE_TIMING});
}

}  // namespace

Queue::Queue(CUcontext context) : context_(context), event_(make_event(context)) {}

void Queue::launch(const Dispatch& dispatch) {
  const auto& function = static_cast<const Function&>(*dispatch.kernel);
  const auto [x, y, z] = dispatch.workgroups;
  if (x == 0 || y == 0 || z == 0) return;
  const Current current(context_);
  const std::scoped_lock lock(mutex_);
  parameters_.clear();
  for (const std::int64_t& argument : dispatch.arguments) {
    parameters_.push_back(const_cast<std::int64_t*>(&argument));  // The driver only reads it.
  }
  if (dispatch.streams.empty()) move_to(nullptr);
  for (const Stream stream : dispatch.streams) move_to(stream);
  check(driver().cuLaunchKernel(function.handle, x, y * function.parts, z, dispatch.threads[0],
                                dispatch.threads[1], dispatch.threads[2], dispatch.workgroup_bytes,
                                static_cast<CUstream>(stream_), parameters_.data(), nullptr),
        "launching a kernel");
  for (const Stream stream : dispatch.streams) move_to(stream);
}

void Queue::join(Stream stream) {
  const std::scoped_lock lock(mutex_);
  move_to(stream);
  move_to(nullptr);
}

void Queue::synchronize() {
  join(nullptr);
  const Current current(context_);
  check(driver().cuStreamSynchronize(nullptr), "running kernels");
}

void Queue::drain() noexcept {
  try {
    synchronize();
  } catch (const Error&) {
    return;
  }
}

void Queue::move_to(Stream stream) {
  if (stream == CU_STREAM_LEGACY) stream = nullptr;
  if (stream == stream_) return;
  // Its handle means another stream on each thread, so the queue could not find it again.
  if (stream == CU_STREAM_PER_THREAD) {
    fail(ErrorKind::argument, "the per-thread default stream cannot be shared. Create a stream");
  }
  const Current current(context_);
  check(driver().cuEventRecord(event_.get(), static_cast<CUstream>(stream_)), kOrdering);
  check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream), event_.get(), 0), kOrdering);
  stream_ = stream;
}

}  // namespace treadle::cuda
