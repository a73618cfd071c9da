#include "server/api/http/inference_routes.h"

#include "absl/strings/numbers.h"
#include "server/api/http/json_requests.h"
#include "server/api/http/json_text.h"
#include "server/api/inference_messages.h"

namespace quern::api {
namespace {

// Counts what parsing takes, and then what it has made.
absl::StatusOr<InferMessage> ParseCounted(std::string_view json, MemoryBudget& memory,
                                          absl::FunctionRef<absl::StatusOr<InferMessage>()> parse) {
  // What the parser's tree and the message may take for each byte.
  constexpr int64_t kParsedBytes = 16;
  ABSL_RETURN_IF_ERROR(CheckStartsAsObject(json));
  ABSL_ASSIGN_OR_RETURN(Reservation tree,
                        memory.Reserve(std::ssize(json) * kParsedBytes, "the parsed JSON"));
  ABSL_ASSIGN_OR_RETURN(InferMessage message, parse());
  tree.reset();
  ABSL_ASSIGN_OR_RETURN(message.reservation,
                        ReserveParsed(message.fields, std::ssize(json), memory));
  return message;
}

absl::StatusOr<InferMessage> ReadInferBody(const Core& core, const HttpRequest& request,
                                           const ModelInPath& named) {
  const std::string_view body = request.body;
  size_t json_bytes = body.size();
  if (const std::string& header = request.json_bytes;
      !header.empty() && (!absl::SimpleAtoi(header, &json_bytes) || json_bytes > body.size())) {
    return InvalidArgument("expected an Inference-Header-Content-Length of at most ", body.size(),
                           ", got '", header, "'");
  }
  if (json_bytes > 0 || body.empty()) {
    const std::string_view json = body.substr(0, json_bytes);
    return ParseCounted(json, request.memory,
                        [&] { return ParseInferRequest(json, body.substr(json_bytes)); });
  }
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model,
                        core.models.Find(named.name, named.version));
  const bool may_copy = std::ranges::any_of(model->ports().inputs, [](const Port& port) {
    return port.type.data_type == DataType::kString;
  });
  ABSL_ASSIGN_OR_RETURN(Reservation copy,
                        request.memory.Reserve(may_copy ? std::ssize(body) : 0, "the request"));
  ABSL_ASSIGN_OR_RETURN(InferMessage message, ParseRawRequest(body, model->ports()));
  message.reservation = std::move(copy);
  return message;
}

absl::StatusOr<InferMessage> ReadGenerateBody(const Core& core, const HttpRequest& request,
                                              const ModelInPath& named) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model,
                        core.models.Find(named.name, named.version));
  ABSL_ASSIGN_OR_RETURN(InferMessage message, ParseCounted(request.body, request.memory, [&] {
                          return ParseGenerateRequest(request.body, model->ports());
                        }));
  message.fields.mutable_parameters()->erase("binary_data_output");
  return message;
}

InferCall::Manner AddressAsJson(InferMessage& message, const ModelInPath& model,
                                MemoryBudget& memory, bool takes_many) {
  message.fields.set_model_name(model.name);
  message.fields.set_model_version(model.version);
  return {.may_block = true, .takes_many = takes_many, .check = [&](InferReply& reply) {
            return HttpReply::PrepareJson(message.fields, memory, reply);
          }};
}

// It outlives the handler, and with it the request's body and budget.
class EventSource {
 public:
  EventSource(Core& core, const HttpRequest& request, InferMessage message,
              const ModelInPath& model)
      : core_(core),
        subject_(absl::StrCat(request.method, " ", request.path)),
        memory_(core.NewRequestMemory()),
        message_(std::move(message)),
        call_(core, message_, memory_, request.caller,
              AddressAsJson(message_, model, memory_, /*takes_many=*/true)),
        next_(call_.Next()),
        first_status_(next_->status) {}

  // Only a failure that comes before any response can be the reply's status.
  const absl::Status& first_status() const { return first_status_; }

  std::optional<std::string> Next() {
    if (is_over_) return std::nullopt;
    InferCall::Answer answer = next_ ? *std::exchange(next_, std::nullopt) : call_.Next();
    is_over_ = answer.is_final;
    if (answer.reply) return HttpReply::Generated(*std::move(answer.reply)).body;
    if (answer.status.ok()) return std::nullopt;
    core_.failures.Record(subject_, answer.status);
    return HttpReply::Error(answer.status).body;
  }

 private:
  const Core& core_;
  const std::string subject_;
  MemoryBudget memory_;
  InferMessage message_;
  InferCall call_;
  std::optional<InferCall::Answer> next_;
  const absl::Status first_status_;
  bool is_over_ = false;
};

absl::StatusOr<InferReply> InferOnce(Core& core, const HttpRequest& request,
                                     const ModelInPath& model, InferMessage& message) {
  InferCall::Manner manner = AddressAsJson(message, model, request.memory, /*takes_many=*/false);
  return InferCall(core, message, request.memory, request.caller, std::move(manner)).Finish();
}

}  // namespace

absl::StatusOr<HttpReply> ServeInfer(Core& core, const HttpRequest& request,
                                     const ModelInPath& model) {
  ABSL_ASSIGN_OR_RETURN(InferMessage message, ReadInferBody(core, request, model));
  ABSL_ASSIGN_OR_RETURN(InferReply reply, InferOnce(core, request, model, message));
  return HttpReply::Inferred(message.fields, std::move(reply));
}

absl::StatusOr<HttpReply> ServeGenerate(Core& core, const HttpRequest& request,
                                        const ModelInPath& model) {
  ABSL_ASSIGN_OR_RETURN(InferMessage message, ReadGenerateBody(core, request, model));
  ABSL_ASSIGN_OR_RETURN(InferReply reply, InferOnce(core, request, model, message));
  return HttpReply::Generated(std::move(reply));
}

absl::StatusOr<HttpReply> ServeGenerateStream(Core& core, const HttpRequest& request,
                                              const ModelInPath& model) {
  ABSL_ASSIGN_OR_RETURN(InferMessage message, ReadGenerateBody(core, request, model));
  const auto source = std::make_shared<EventSource>(core, request, std::move(message), model);
  ABSL_RETURN_IF_ERROR(source->first_status());
  return HttpReply{.next_event = [source] { return source->Next(); }};
}

}  // namespace quern::api
