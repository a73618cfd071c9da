// What passes between a model and whoever asks it: a transport, an ensemble or a Python model.
#pragma once

#include <variant>

#include "server/models/servable/ports.h"

namespace quern {

class Model;
class Sequences;
class Trace;

// A reply holds 2 GiB, names and shapes included.
inline constexpr int64_t kMaxResponseBytes = INT32_MAX - (1 << 20);

// 0 means none. A number and the string of its digits are different ids.
using SequenceId = std::variant<uint64_t, std::string>;

// A request's place in a sequence.
struct SequenceStep {
  bool has_id() const { return id != SequenceId(); }

  SequenceId id;
  bool starts = false, ends = false;
};

// The models that serve one request to an ensemble, by name and version as its steps give them.
using PinnedModels = std::map<std::pair<std::string, int64_t>, std::shared_ptr<Model>>;

// How to put back the sequences that an ensemble's steps have advanced, should a later step fail.
struct UndoLog {
  struct Entry {
    // The sequence's `last_step` as the request has left it.
    uint64_t last_step = 0;
    std::function<void(uint64_t last_step)> restore;
  };

  absl::Mutex mutex;
  std::map<const Sequences*, Entry> entries ABSL_GUARDED_BY(mutex);
};

// What an ensemble hands on to each of its steps.
struct RequestTerms {
  std::string id;
  SequenceStep sequence;
  // The client's own, as a JSON object. Empty if it has none.
  std::string parameters;
  // As in QueuedRequest.
  uint64_t priority = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Time deadline = absl::InfiniteFuture();
  std::function<bool()> has_left = [] { return false; };
  // From MemoryBudget::ForRequest. It has counted the inputs.
  MemoryBudget* memory = nullptr;
  // Null unless the request is traced. A ticket puts the id of its own visit in place of the
  // parent's, so that an ensemble's steps come under the ensemble.
  Trace* trace = nullptr;
  uint64_t visit_id = 0;
  // The outermost ensemble sets these two.
  const PinnedModels* pinned = nullptr;
  UndoLog* undo = nullptr;
  // Set for a warm-up or a profile, to the instance that is to run it. Such a request may give
  // hidden inputs, is a sequence by itself, and is not counted.
  std::optional<size_t> trial_instance;
};

// Borrows from the message that carried it.
struct InferRequest {
  std::vector<NamedInput> inputs;
  // Empty asks for all that are shown.
  std::vector<std::string_view> outputs;
  RequestTerms terms;
};

struct InferResponse {
  // Row-major, in the shapes that clients see. Those that a configuration lists are in order of
  // name, as in Triton, and others in the order asked for.
  std::vector<std::pair<const Port*, Output>> outputs;
  // As in RequestTerms.
  std::string parameters;
  // Whether it is known that no other follows.
  bool is_last = true;
};

// Hears what becomes of one request, on any thread and possibly before Ticket::Submit returns. Its
// calls come one at a time, and must not wait for long.
class Receiver {
 public:
  virtual ~Receiver() = default;
  // Only a decoupled model gives more responses than one, or none. A failure fails the request.
  virtual absl::Status Receive(InferResponse response) = 0;
  // Comes once, and last. From its start on, the ticket and even the model may be destroyed.
  virtual void End(const absl::Status& status) = 0;
};

}  // namespace quern
