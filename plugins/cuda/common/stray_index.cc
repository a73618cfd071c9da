#include "plugins/cuda/common/stray_index.h"

#include <format>
#include <map>
#include <mutex>
#include <utility>

namespace quern::cuda {
namespace {

std::mutex notes_mutex;
std::map<cudaStream_t, StrayIndex::Note*> notes;

}  // namespace

StrayIndex::Note* StrayIndex::NoteOf(cudaStream_t stream) {
  const std::scoped_lock lock(notes_mutex);
  return notes.at(stream);
}

StrayIndex::StrayIndex(cudaStream_t stream) : stream_(stream) {
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, sizeof(Note)), "allocate");
  note_ = new (memory) Note{};
  const std::scoped_lock lock(notes_mutex);
  notes[stream] = note_;
}

StrayIndex::~StrayIndex() {
  cudaFreeHost(note_);
  const std::scoped_lock lock(notes_mutex);
  notes.erase(stream_);
}

void StrayIndex::Report() {
  if (note_->extent == 0) return;
  const Note note = std::exchange(*note_, {});
  throw sdk::Error(QUERN_INVALID_ARGUMENT, std::format("index {} is out of range for an axis of {}",
                                                       note.index, note.extent));
}

}  // namespace quern::cuda
