#include "server/api/grpc/inference_stream.h"

#include <list>
#include <thread>

#include "server/api/inference_messages.h"
#include "server/api/parameters.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

// Beyond this it stops reading, so a client that never reads cannot pile up answers.
constexpr size_t kMaxUnanswered = 128;

// Wakes one thread. It has a lock of its own, so it may be rung with any other held.
class Bell {
 public:
  void Ring() {
    const absl::MutexLock lock(mutex_);
    has_rung_ = true;
  }
  void Await() {
    const absl::MutexLock lock(mutex_, absl::Condition(&has_rung_));
    has_rung_ = false;
  }

 private:
  absl::Mutex mutex_;
  bool has_rung_ ABSL_GUARDED_BY(mutex_) = false;
};

// gRPC's threads must not block, so one of its own sends the answers. Those of ordinary models keep
// the order of their requests, and those of decoupled ones go as they come.
class InferenceStream final : public StreamReactor {
 public:
  InferenceStream(Core& core, Intake& intake, grpc::CallbackServerContext& context)
      : core_(core),
        intake_(intake),
        context_(context),
        caller_{[this, &context] { return abandoned_ || context.IsCancelled(); },
                CallerOf(context).deadline},
        ends_on_error_(HeaderOf(context, "triton_grpc_error") == "true"),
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
    Item(const Core& core, const grpc::CallbackServerContext& context, grpc::ByteBuffer& bytes)
        : trace(OpenTrace(core, context)),
          memory(core.NewRequestMemory()),
          message(DecodeInferMessage(bytes, memory)) {
      Trace::Mark(trace.get(), Trace::Moment::kReceiveEnd);
    }
    const std::string& model() const { return message.fields.model_name(); }

    const std::shared_ptr<Trace> trace;
    MemoryBudget memory;
    InferMessage message;
    std::optional<InferCall> call;
  };

  // Takes no more requests. The stream ends with the first such status, once the rest is answered.
  void Close(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!end_) end_ = status;
    news_.Ring();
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
    if (end_) return news_.Ring();
    Item& item = items_.emplace_back(core_, context_, incoming_);
    if (!core_.models.IsAwaited(item.model())) Submit(item);
    if (!item.call || item.call->HasAnswer()) news_.Ring();
  }

  // Nothing more is read until then, which keeps the requests in order.
  void Submit(Item& item) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    item.call.emplace(core_, item.message, item.memory,
                      Caller{caller_.has_left, caller_.deadline, item.trace},
                      InferCall::Manner{.takes_many = true, .on_news = [this] { news_.Ring(); }});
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
    news_.Ring();
  }

  // The first that has an answer to send, or that has yet to be submitted.
  std::list<Item>::iterator NextDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bool must_keep_order = false;
    return std::ranges::find_if(items_, [&](const Item& item) {
      if (!item.call) return !must_keep_order;
      if (!item.call->is_decoupled() && std::exchange(must_keep_order, true)) return false;
      return item.call->HasAnswer();
    });
  }

  void AnswerAll() {
    absl::ReleasableMutexLock lock(mutex_);
    while (!end_ || !items_.empty()) {
      const auto due = NextDue();
      const bool is_any_due = due != items_.end();
      mutex_.unlock();
      if (!is_any_due) news_.Await();
      const bool is_over = is_any_due && Serve(*due);
      mutex_.lock();
      if (!is_over) continue;
      std::list<Item> over;
      over.splice(over.end(), items_, due);
      ReadIfThereIsRoom();
      // It may be the last to hold a model that has been unloaded.
      mutex_.unlock();
      over.clear();
      mutex_.lock();
    }
    const grpc::Status status = ToGrpc(*end_);
    lock.Release();
    Finish(status);
  }

  // Returns whether the request is over.
  bool Serve(Item& item) {
    if (!item.call) {
      core_.AwaitModel(item.model(), caller_, item.memory.request_bytes());
      const absl::MutexLock lock(mutex_);
      Submit(item);
      return false;
    }
    InferCall::Answer answer = item.call->Next();
    const bool is_final = answer.is_final;
    if (!answer.status.ok())
      core_.failures.Record(absl::StrCat("a streamed request for model '", item.model(), "'"),
                            answer.status);
    Trace* const trace = is_final ? item.trace.get() : nullptr;
    Trace::Mark(trace, Trace::Moment::kSendStart);
    if (!abandoned_) Send(item.message.fields, std::move(answer));
    Trace::Mark(trace, Trace::Moment::kSendEnd);
    return is_final;
  }

  void Send(const inference::ModelInferRequest& request, InferCall::Answer answer) {
    if (!answer.status.ok() && ends_on_error_) return Abandon(answer.status);
    if (answer.status.ok() && !answer.reply &&
        !ReadSwitch(request.parameters(), "triton_enable_empty_final_response"))
      return;
    InferReply reply = answer.reply ? *std::move(answer.reply) : InferReply();
    reply.message.set_id(request.id());
    if (answer.status.ok()) reply.message.set_model_name(request.model_name());
    (*reply.message.mutable_parameters())["triton_final_response"].set_bool_param(answer.is_final);
    // An empty message would pass for a success.
    const std::string_view error = answer.status.message();
    const grpc::ByteBuffer message = EncodeForStream(
        std::move(reply),
        error.empty() && !answer.status.ok() ? answer.status.ToString() : AsUtf8(error));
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
  Bell news_;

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
