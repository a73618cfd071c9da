// How tests steer the emulation.
//
//   QUERN_EMULATED_GPUS     how many there are (1)
//   QUERN_EMULATED_BYTES    the memory that each really has, whatever it reports (1 GiB)
//   QUERN_EMULATED_DRIVER   the CUDA version that the driver supports, or 0 for no driver
//   QUERN_EMULATED_FOLDER   where the files below lie
//
//   hold          while it exists, waits for work do not return
//   fault-N       GPU N's next work poisons its context
//   wrong         makes kernels give wrong answers, as faults.h says
//   no-capture    captures fail
//   no-fused-runs cuDNN's fused engines fail when they are run
//   transposes    cuDNN's engines want a large workspace if channels lie last
//   trace         gets "GPU STREAM WORK" for each thing enqueued, and a line for each of cuDNN's
//   searches
#pragma once

#include <cstdint>
#include <string>

namespace quern::emulation {

int64_t Setting(const char* variable, int64_t otherwise);
bool FileExists(const std::string& name);
// Empty if there is no such file.
std::string FirstLine(const std::string& name);
void Trace(const std::string& line);

// Ends the process if the plugin or the host has broken one of CUDA's rules.
void Require(bool condition, const char* violation);

}  // namespace quern::emulation
