#include "server/models/python/model_calls.h"

#include "server/models/servable/ticket.h"

namespace quern {

class ModelCalls::Call final : public Receiver {
 public:
  Call(std::shared_ptr<ModelCalls> owner, uint64_t number)
      : owner_(std::move(owner)),
        number_(number),
        memory_(owner_->host_.engine.cpu().memory().ForRequest()) {}

  void Start(const IncomingParcel& parcel, const python::Request& given) {
    absl::StatusOr<std::shared_ptr<Model>> model =
        owner_->host_.find(given.model_name(), given.model_version());
    if (!model.ok() || given.asks_readiness())
      return End(model.ok() ? (*model)->Health() : model.status());
    if ((*model)->is_decoupled() && !given.takes_many_responses())
      return End(InvalidArgument("model '", given.model_name(),
                                 "' is decoupled, so call it with decoupled=True"));
    ticket_.emplace(*std::move(model), *this).Submit(Decode(parcel, given), /*may_block=*/false);
  }

  std::atomic<bool> is_cancelled = false;

 private:
  // The request needs its names only while it is checked.
  absl::StatusOr<InferRequest> Decode(const IncomingParcel& parcel, const python::Request& given) {
    InferRequest request{
        .outputs = {given.outputs().begin(), given.outputs().end()},
        .terms = {.id = given.id(),
                  .sequence = {given.sequence_number(), given.starts(), given.ends()},
                  .parameters = given.parameters(),
                  .has_left = [this] { return is_cancelled || owner_->process_->has_ended(); },
                  .memory = &memory_}};
    if (!given.sequence_name().empty()) request.terms.sequence.id = given.sequence_name();
    if (given.timeout_microseconds() > 0)
      request.terms.timeout = absl::Microseconds(static_cast<double>(given.timeout_microseconds()));
    inputs_.resize(given.inputs_size());
    for (Output* input = inputs_.data(); const python::Tensor& entry : given.inputs()) {
      ABSL_ASSIGN_OR_RETURN(*input, parcel.ReadTensor(entry, memory_),
                            _.SetPrepend() << "input '" << entry.name() << "': ");
      request.inputs.push_back({entry.name(), input->type, input->data});
      ++input;
    }
    return request;
  }

  absl::Status Send(const InferResponse* response, const absl::Status* end) const {
    OutgoingParcel parcel;
    python::Response& message = *parcel.message.add_responses();
    message.set_number(number_);
    message.set_is_last(end != nullptr);
    if (end != nullptr) SetStatus(*end, message);
    if (response != nullptr) {
      message.set_has_outputs(true);
      message.set_parameters(response->parameters);
      for (const auto& [port, output] : response->outputs)
        parcel.AddTensor(port->name, output.type, output.data, *message.add_outputs());
    }
    return owner_->process_->Notify(parcel);
  }

  absl::Status Receive(InferResponse response) override {
    if (!response.is_last) return Send(&response, nullptr);
    last_ = std::move(response);
    return absl::OkStatus();
  }

  void End(const absl::Status& status) override {
    const absl::Status sent = Send(last_ && status.ok() ? &*last_ : nullptr, &status);
    // The outputs may have been too much, and the worker must still hear of the end.
    if (!sent.ok() && last_) Send(nullptr, &sent).IgnoreError();
    const std::shared_ptr<ModelCalls> owner = owner_;
    std::shared_ptr<Call> self;
    const absl::MutexLock lock(owner->mutex_);
    self = std::move(owner->calls_.extract(number_).mapped());
  }

  const std::shared_ptr<ModelCalls> owner_;
  const uint64_t number_;
  MemoryBudget memory_;
  std::vector<Output> inputs_;
  std::optional<Ticket> ticket_;
  std::optional<InferResponse> last_;
};

void ModelCalls::Start(const IncomingParcel& parcel, const python::Request& given) {
  const auto call = std::make_shared<Call>(shared_from_this(), given.number());
  if (const absl::MutexLock lock(mutex_); !calls_.try_emplace(given.number(), call).second) return;
  call->Start(parcel, given);
}

void ModelCalls::Cancel(uint64_t number) {
  const absl::MutexLock lock(mutex_);
  if (const auto found = calls_.find(number); found != calls_.end())
    found->second->is_cancelled = true;
}

void ModelCalls::AwaitAll() {
  const auto are_over = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return calls_.empty(); };
  const absl::MutexLock lock(mutex_, absl::Condition(&are_over));
}

}  // namespace quern
