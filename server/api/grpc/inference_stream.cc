#include "server/api/grpc/inference_stream.h"

#include <list>
#include <thread>

#include "server/api/inference_messages.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

// Beyond this it stops reading, so a client that never reads cannot pile up answers.
constexpr size_t kMaxUnanswered = 128;

// gRPC's threads must not block, so one of its own waits for each answer in turn.
class InferenceStream final : public StreamReactor {
 public:
  InferenceStream(Core& core, Intake& intake, grpc::CallbackServerContext& context)
      : core_(core),
        intake_(intake),
        context_(context),
        caller_{[this, &context] { return abandoned_ || context.IsCancelled(); },
                CallerOf(context).deadline},
        ends_on_error_(WantsStatuses(context)),
        on_stop_(core.stopping.get_token(),
                 [this] { Close(absl::UnavailableError("the server is stopping")); }) {
    if (const absl::Status allowed = CheckAccess(core, context, Role::kUser); !allowed.ok()) {
      core.failures.Record("a gRPC stream", allowed);
      Close(allowed);
    }
    const absl::MutexLock lock(mutex_);
    ReadIfThereIsRoom();
    answerer_ = std::jthread([this] { AnswerAll(); });
  }

 private:
  struct Item {
    Item(const Core& core, grpc::ByteBuffer& bytes)
        : memory(core.NewRequestMemory()), message(DecodeInferMessage(bytes, memory)) {}
    const std::string& model() const { return message.fields.model_name(); }

    MemoryBudget memory;
    InferMessage message;
    std::optional<InferCall> call;
  };

  static bool WantsStatuses(const grpc::CallbackServerContext& context) {
    const auto found = context.client_metadata().find("triton_grpc_error");
    return found != context.client_metadata().end() && found->second == "true";
  }

  // Takes no more requests. The stream ends with the first such status, once the rest is answered.
  void Close(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!end_) end_ = status;
  }

  void ReadIfThereIsRoom() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (end_ || items_.size() >= kMaxUnanswered || std::exchange(reading_, true)) return;
    arrival_.emplace(intake_, context_, Intake::Sender::kStream);
    StartRead(&incoming_);
  }

  void OnReadDone(bool ok) override {
    const absl::MutexLock lock(mutex_);
    const absl::Status refusal = arrival_->refusal();
    arrival_.reset();
    if (!refusal.ok()) core_.failures.Record("a gRPC stream", refusal);
    if (!end_ && (!ok || !refusal.ok())) end_ = refusal;
    if (end_) return;
    Item& item = items_.emplace_back(core_, incoming_);
    if (!core_.models.IsAwaited(item.model())) Submit(item);
  }

  // Nothing more is read until then, which keeps the requests in order.
  void Submit(Item& item) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    item.call.emplace(core_, item.message, item.memory, caller_, /*may_block=*/false);
    reading_ = false;
    ReadIfThereIsRoom();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) Abandon(absl::CancelledError("cancelled"));
    const absl::MutexLock lock(mutex_);
    written_ = true;
  }

  void OnCancel() override { Abandon(absl::CancelledError("cancelled")); }
  void OnDone() override { delete this; }

  void Abandon(const absl::Status& status) {
    abandoned_ = true;
    const absl::MutexLock lock(mutex_);
    end_ = status;
  }

  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return end_ || !items_.empty(); }

  void AnswerAll() {
    absl::ReleasableMutexLock lock(mutex_);
    for (;;) {
      mutex_.Await(absl::Condition(this, &InferenceStream::HasNews));
      if (items_.empty()) break;
      std::list<Item> first;
      first.splice(first.end(), items_, items_.begin());
      ReadIfThereIsRoom();
      mutex_.unlock();
      Answer(first.front());
      first.clear();
      mutex_.lock();
    }
    const grpc::Status status = ToGrpc(*end_);
    lock.Release();
    Finish(status);
  }

  void Answer(Item& item) {
    if (!item.call) {
      core_.AwaitModel(item.model(), caller_, item.memory.request_bytes());
      const absl::MutexLock lock(mutex_);
      Submit(item);
    }
    absl::StatusOr<InferReply> answer = item.call->Finish();
    if (!answer.ok()) {
      core_.failures.Record(absl::StrCat("a streamed request for model '", item.model(), "'"),
                            answer.status());
    }
    if (abandoned_) return;
    if (!answer.ok() && ends_on_error_) return Abandon(answer.status());
    const std::string error = AsUtf8(answer.status().message());
    InferReply reply = answer.ok() ? *std::move(answer) : InferReply();
    reply.message.set_id(item.message.fields.id());
    (*reply.message.mutable_parameters())["triton_final_response"].set_bool_param(true);
    const grpc::ByteBuffer message = EncodeForStream(std::move(reply), error);
    StartWrite(&message);
    const absl::MutexLock lock(mutex_, absl::Condition(&written_));
    written_ = false;
  }

  Core& core_;
  Intake& intake_;
  grpc::CallbackServerContext& context_;
  const Caller caller_;
  const bool ends_on_error_;
  std::atomic<bool> abandoned_ = false;
  grpc::ByteBuffer incoming_;

  absl::Mutex mutex_;
  std::list<Item> items_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  std::optional<Intake::Reading> arrival_ ABSL_GUARDED_BY(mutex_);
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool written_ ABSL_GUARDED_BY(mutex_) = false;

  const std::stop_callback<std::function<void()>> on_stop_;
  std::jthread answerer_;
};

}  // namespace

StreamReactor* NewInferenceStream(Core& core, Intake& intake,
                                  grpc::CallbackServerContext& context) {
  return new InferenceStream(core, intake, context);
}

}  // namespace quern::api
