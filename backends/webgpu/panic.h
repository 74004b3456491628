#pragma once

namespace treadle::webgpu {

/// Calls `call(context)`, and says whether it returned. If not, wgpu-native has panicked, which is
/// all that it can do when a submission or a wait finds the device lost. `call` must hold nothing
/// that needs destroying.
bool survives(void (*call)(const void*), const void* context);

}  // namespace treadle::webgpu
