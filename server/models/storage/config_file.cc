#include "server/models/storage/config_file.h"

#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"
#include "graph/ir/errors.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

struct FirstError : google::protobuf::io::ErrorCollector {
  void RecordError(int line, google::protobuf::io::ColumnNumber,
                   absl::string_view message) override {
    status.Update(InvalidArgument("line ", line + 1, ": ", message));
  }

  absl::Status status;
};

}  // namespace

absl::StatusOr<inference::ModelConfig> ParseTextConfig(std::string_view content) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, DecodeText(content));
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  inference::ModelConfig config;
  if (!parser.ParseFromString(text, &config))
    error.status.Update(InvalidArgument("it is no model configuration"));
  ABSL_RETURN_IF_ERROR(error.status);
  // Escapes can spell bytes that no reply could carry.
  if (!inference::ModelConfig().ParseFromString(config.SerializeAsString()))
    return InvalidArgument("one of its strings is not UTF-8");
  return config;
}

absl::StatusOr<inference::ModelConfig> ParseJsonConfig(std::string_view content) {
  ABSL_ASSIGN_OR_RETURN(const std::string json, DecodeText(content));
  inference::ModelConfig config;
  // Triton takes "kind_cpu" too.
  ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(
      json, &config, {.case_insensitive_enum_parsing = true}));
  return config;
}

}  // namespace quern
