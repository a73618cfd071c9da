#include "client/cli/request_choice.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "client/cli/console.h"
#include "client/cli/inputs.h"

namespace quern::cli {
namespace {

absl::StatusOr<v1::Constant> ToConstant(client::Tensor tensor) {
  v1::DataType type{};
  if (!v1::DataType_Parse(
          absl::StrReplaceAll(tensor.datatype,
                              {{"BF", "BFLOAT"}, {"FP", "FLOAT"}, {"BYTES", "STRING"}}),
          &type)) {
    return Mistake("input '", tensor.name, "' has the unknown type ", tensor.datatype);
  }
  v1::Constant constant;
  constant.set_name(tensor.name);
  constant.set_data_type(type);
  constant.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  constant.set_data(std::move(tensor.data));
  return constant;
}

}  // namespace

absl::StatusOr<v1::ProfileModelRequest> ToProfileRequest(const client::Client& client,
                                                         const std::string& model,
                                                         const RequestChoice& choice) {
  v1::ProfileModelRequest request;
  request.set_model_name(model);
  request.set_shapes(choice.shapes);
  request.set_last(choice.last);
  if (!choice.npz_file) return request;
  const std::string& path = *choice.npz_file;
  ABSL_ASSIGN_OR_RETURN(const inference::ModelMetadataResponse metadata, client.Metadata(model));
  ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  ABSL_ASSIGN_OR_RETURN(std::vector<client::Tensor> inputs,
                        InputsFromNpz(content, metadata.inputs()), _.SetPrepend() << path << ": ");
  // The daemon would take no inputs to mean made-up ones.
  if (inputs.empty()) return Mistake(path, ": it holds no arrays");
  for (client::Tensor& input : inputs) {
    ABSL_ASSIGN_OR_RETURN(*request.add_inputs(), ToConstant(std::move(input)));
  }
  return request;
}

v1::PlanModelRequest ToPlanRequest(v1::ProfileModelRequest profile) {
  v1::PlanModelRequest request;
  request.set_model_name(profile.model_name());
  request.set_shapes(profile.shapes());
  request.mutable_inputs()->Swap(profile.mutable_inputs());
  request.set_last(profile.last());
  return request;
}

std::string LaterStagesNote(uint32_t later_stages) {
  return absl::StrCat("Later stages not shown: ", later_stages,
                      ". On a loaded model, --request FILE.npz or --last reaches them.");
}

}  // namespace quern::cli
