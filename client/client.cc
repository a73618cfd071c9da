#include "client/client.h"

#include <algorithm>
#include <climits>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/model_files.h"
#include "grpcpp/create_channel.h"
#include "proto/inference.grpc.pb.h"
#include "proto/service.grpc.pb.h"

namespace quern::client {
namespace {

using InferenceStub = inference::GRPCInferenceService::Stub;
using QuernStub = v1::Quern::Stub;

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(INT_MAX);
  // gRPC sends a call again if it met a closing connection and never ran, but only if it has kept
  // the request. By default it keeps 256 KiB, which is less than one picture.
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, 64 << 20);
  const auto security =
      credentials.ca.empty()
          ? grpc::InsecureChannelCredentials()
          : grpc::SslCredentials({credentials.ca, credentials.key, credentials.certificate});
  return grpc::CreateCustomChannel(address, security, arguments);
}

}  // namespace

struct Client::Connection {
  struct Context : grpc::ClientContext {
    explicit Context(const Connection& connection) {
      const std::string& token = connection.credentials.token;
      if (!token.empty()) AddMetadata("authorization", "Bearer " + token);
    }
  };

  absl::Status FromGrpc(const grpc::Status& status) const {
    const bool unreachable = status.error_code() == grpc::UNAVAILABLE &&
                             channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY;
    // gRPC gives the two sizes, but not what sets the limit.
    const bool too_large = status.error_code() == grpc::RESOURCE_EXHAUSTED &&
                           absl::StrContains(status.error_message(), "message larger than max");
    return {static_cast<absl::StatusCode>(status.error_code()),
            absl::StrCat(unreachable ? "cannot reach quernd at " + address + ": " : "",
                         status.error_message(),
                         too_large ? "; raise quernd's --max-request-size" : "")};
  }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const std::type_identity_t<Request>& request) const {
    if (const size_t bytes = request.ByteSizeLong(); bytes > INT_MAX) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the request has ", bytes, " bytes, and one gRPC message holds 2 GiB"));
    }
    Context context(*this);
    Response response;
    Stub& stub = *std::get<std::unique_ptr<Stub>>(stubs);
    ABSL_RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &response)));
    return response;
  }

  template <typename Method, typename Request>
  absl::StatusOr<v1::Profile> Profile(Method method, const Request& request,
                                      const ProgressCallback& progress) const {
    Context context(*this);
    const auto stream = (quern().*method)(&context, request);
    v1::ProfileResponse last;
    for (v1::ProfileResponse response; stream->Read(&response); last.Swap(&response)) {
      if (response.has_progress() && progress && !progress(response.progress()))
        context.TryCancel();
    }
    ABSL_RETURN_IF_ERROR(FromGrpc(stream->Finish()));
    return std::move(*last.mutable_profile());
  }

  // Of an upload, so that each message is within the daemon's --max-request-size.
  uint64_t ChunkBytes() const {
    constexpr int64_t kUsualBytes = 1 << 20, kFramingBytes = 8;
    Context context(*this);
    inference::ServerMetadataResponse unused;
    InferenceStub& stub = *std::get<std::unique_ptr<InferenceStub>>(stubs);
    // If this fails, so will the upload, with the reason that concerns it.
    if (!stub.ServerMetadata(&context, {}, &unused).ok()) return kUsualBytes;
    const auto& headers = context.GetServerInitialMetadata();
    const auto found = headers.find("quern-max-request-bytes");
    int64_t limit = 0;
    if (found == headers.end() ||
        !absl::SimpleAtoi({found->second.data(), found->second.size()}, &limit)) {
      return kUsualBytes;
    }
    return std::clamp<int64_t>(limit - kFramingBytes, 1, kUsualBytes);
  }

  QuernStub& quern() const { return *std::get<std::unique_ptr<QuernStub>>(stubs); }

  std::string address;
  Credentials credentials;
  std::shared_ptr<grpc::Channel> channel = OpenChannel(address, credentials);
  std::tuple<std::unique_ptr<InferenceStub>, std::unique_ptr<QuernStub>> stubs{
      inference::GRPCInferenceService::NewStub(channel), v1::Quern::NewStub(channel)};
};

Client::Client(const std::string& address, const Credentials& credentials)
    : connection_(std::make_unique<Connection>(address, credentials)) {}
Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

absl::StatusOr<bool> Client::Ready() const {
  ABSL_ASSIGN_OR_RETURN(const auto response, connection_->Call(&InferenceStub::ServerReady, {}));
  return response.ready();
}

absl::Status Client::Load(const std::string& model, const std::filesystem::path& file,
                          const Options& options, const ProgressCallback& progress) const {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(file, error);
  if (error) return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot read ", file.string()));
  v1::UploadModelRequest part;
  v1::UploadModelRequest::Header& header = *part.mutable_header();
  header.set_model_name(model);
  header.set_file_name(file.filename().string());
  header.set_file_bytes(size);
  header.mutable_options()->insert(options.begin(), options.end());
  header.set_answers_data_requests(true);

  const uint64_t chunk_bytes = connection_->ChunkBytes();
  Connection::Context context(*connection_);
  const auto stream = connection_->quern().UploadModel(&context);
  // A refusal ends the writes early, and then comes back as the call's status.
  const auto send = [&](std::string chunk) {
    part.set_chunk(std::move(chunk));
    return stream->Write(part);
  };
  const auto answer = [&](const v1::UploadModelResponse::DataRequest& request) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::filesystem::path data, FindBeside(file, request.location()));
    return SendFile(data, request.offset(), request.length(), chunk_bytes, send);
  };
  absl::Status sent =
      stream->Write(part) ? SendFile(file, 0, size, chunk_bytes, send) : absl::OkStatus();
  for (v1::UploadModelResponse response; sent.ok() && stream->Read(&response);) {
    if (response.has_data_request()) sent = answer(response.data_request());
    if (response.has_progress() && progress && !progress(response.progress())) context.TryCancel();
  }
  if (!sent.ok()) context.TryCancel();
  sent.Update(connection_->FromGrpc(stream->Finish()));
  return sent;
}

absl::Status Client::Unload(const std::string& model) const {
  inference::RepositoryModelUnloadRequest request;
  request.set_model_name(model);
  (*request.mutable_parameters())["quern.must_exist"].set_bool_param(true);
  return connection_->Call(&InferenceStub::RepositoryModelUnload, request).status();
}

absl::StatusOr<inference::RepositoryIndexResponse> Client::List() const {
  return connection_->Call(&InferenceStub::RepositoryIndex, {});
}

absl::StatusOr<inference::ModelMetadataResponse> Client::Metadata(
    const std::string& model, const std::string& version) const {
  inference::ModelMetadataRequest request;
  request.set_name(model);
  request.set_version(version);
  return connection_->Call(&InferenceStub::ModelMetadata, request);
}

absl::StatusOr<v1::ListDevicesResponse> Client::Devices() const {
  return connection_->Call(&QuernStub::ListDevices, {});
}

absl::StatusOr<std::vector<Tensor>> Client::Infer(const std::string& model,
                                                  std::vector<Tensor> inputs,
                                                  const std::vector<std::string>& outputs,
                                                  SequenceStep step) const {
  inference::ModelInferRequest request;
  if (step.id != 0) {
    auto& parameters = *request.mutable_parameters();
    parameters["sequence_id"].set_uint64_param(step.id);
    parameters["sequence_start"].set_bool_param(step.starts);
    parameters["sequence_end"].set_bool_param(step.ends);
  }
  request.set_model_name(model);
  for (Tensor& input : inputs) {
    inference::ModelInferRequest::InferInputTensor& tensor = *request.add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(input.datatype);
    tensor.mutable_shape()->Assign(input.shape.begin(), input.shape.end());
    request.add_raw_input_contents(std::move(input.data));
  }
  for (const std::string& name : outputs) request.add_outputs()->set_name(name);
  ABSL_ASSIGN_OR_RETURN(inference::ModelInferResponse response,
                        connection_->Call(&InferenceStub::ModelInfer, request));
  if (response.raw_output_contents_size() != response.outputs_size()) {
    return absl::InternalError("the server did not answer with raw_output_contents");
  }
  std::vector<Tensor> results;
  for (int i = 0; i < response.outputs_size(); ++i) {
    const auto& tensor = response.outputs(i);
    results.push_back({tensor.name(),
                       tensor.datatype(),
                       {tensor.shape().begin(), tensor.shape().end()},
                       std::move(*response.mutable_raw_output_contents(i))});
  }
  // The daemon may answer in an order of its own.
  std::ranges::stable_sort(results, {}, [&](const Tensor& result) {
    return std::ranges::find(outputs, result.name) - outputs.begin();
  });
  return results;
}

absl::StatusOr<v1::Profile> Client::Profile(const v1::ProfileModelRequest& request,
                                            const ProgressCallback& progress) const {
  return connection_->Profile(&QuernStub::ProfileModel, request, progress);
}

absl::StatusOr<v1::Profile> Client::Profile(const v1::ProfileOperatorRequest& request,
                                            const ProgressCallback& progress) const {
  return connection_->Profile(&QuernStub::ProfileOperator, request, progress);
}

absl::StatusOr<v1::PlanModelResponse> Client::Plan(const v1::PlanModelRequest& request) const {
  return connection_->Call(&QuernStub::PlanModel, request);
}

absl::StatusOr<std::string> Client::Export(const std::string& model) const {
  v1::ExportModelRequest request;
  request.set_model_name(model);
  ABSL_ASSIGN_OR_RETURN(v1::ExportModelResponse response,
                        connection_->Call(&QuernStub::ExportModel, request));
  return std::move(*response.mutable_file());
}

absl::StatusOr<v1::GetStateResponse> Client::GetState(const std::string& model,
                                                      const std::vector<std::string>& names,
                                                      const std::string& version) const {
  v1::GetStateRequest request;
  request.set_model_name(model);
  request.set_model_version(version);
  request.mutable_names()->Assign(names.begin(), names.end());
  return connection_->Call(&QuernStub::GetState, request);
}

absl::Status Client::ResetState(const std::string& model, const std::vector<std::string>& names,
                                const std::string& version) const {
  v1::ResetStateRequest request;
  request.set_model_name(model);
  request.set_model_version(version);
  request.mutable_names()->Assign(names.begin(), names.end());
  return connection_->Call(&QuernStub::ResetState, request).status();
}

absl::Status Client::SetState(const std::string& model, const std::vector<v1::Constant>& variables,
                              const std::string& version) const {
  v1::SetStateRequest request;
  request.set_model_name(model);
  request.set_model_version(version);
  request.mutable_variables()->Assign(variables.begin(), variables.end());
  return connection_->Call(&QuernStub::SetState, request).status();
}

absl::StatusOr<v1::ListCacheResponse> Client::ListCache() const {
  return connection_->Call(&QuernStub::ListCache, {});
}

absl::StatusOr<std::string> Client::ExportCache() const {
  ABSL_ASSIGN_OR_RETURN(v1::ExportCacheResponse response,
                        connection_->Call(&QuernStub::ExportCache, {}));
  return std::move(*response.mutable_file());
}

absl::StatusOr<v1::ImportCacheResponse> Client::ImportCache(std::string file) const {
  v1::ImportCacheRequest request;
  request.set_file(std::move(file));
  return connection_->Call(&QuernStub::ImportCache, request);
}

absl::Status Client::ClearCache() const {
  return connection_->Call(&QuernStub::ClearCache, {}).status();
}

}  // namespace quern::client
