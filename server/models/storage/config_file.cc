#include "server/models/storage/config_file.h"

#include "absl/strings/str_split.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"
#include "graph/ir/errors.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

namespace pb = google::protobuf;

struct Findings : pb::io::ErrorCollector {
  void RecordError(int line, pb::io::ColumnNumber, absl::string_view message) override {
    status.Update(InvalidArgument("line ", line + 1, ": ", message));
  }
  void RecordWarning(int, pb::io::ColumnNumber, absl::string_view message) override {
    // Such as: Message type "inference.ModelConfig" has no field named "instance_group".
    const std::vector<std::string> parts = absl::StrSplit(message, '"');
    if (parts.size() == 5) unknown_fields.insert(parts[3]);
  }

  absl::Status status;
  std::set<std::string> unknown_fields;
};

// Protobuf can skip an unknown list only after a colon, which `instance_group [` commonly lacks.
std::string WithColonsBeforeLists(std::string_view text, Findings& findings) {
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  pb::io::Tokenizer tokens(&stream, &findings);
  tokens.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string result;
  for (int line = 0; tokens.Next(); line = tokens.current().line) {
    const bool bare = tokens.current().text == "[" &&
                      tokens.previous().type == pb::io::Tokenizer::TYPE_IDENTIFIER;
    result.append(tokens.current().line - line, '\n');
    absl::StrAppend(&result, bare ? ": " : " ", tokens.current().text);
  }
  return result;
}

void FindUnknownFields(const pb::Value& value, const pb::Descriptor& type,
                       std::set<std::string>& names) {
  for (const pb::Value& item : value.list_value().values()) FindUnknownFields(item, type, names);
  for (const auto& [name, member] : value.struct_value().fields()) {
    const pb::FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(name);
    if (type.options().map_entry()) field = type.map_value();
    if (field == nullptr) {
      names.insert(name);
    } else if (field->message_type() != nullptr) {
      FindUnknownFields(member, *field->message_type(), names);
    }
  }
}

}  // namespace

absl::StatusOr<ConfigFile> ConfigFile::FromText(std::string_view content) {
  constexpr int kMaxNesting = 32;
  ABSL_ASSIGN_OR_RETURN(const std::string text, DecodeText(content));
  Findings findings;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&findings);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  ConfigFile file;
  if (!parser.ParseFromString(WithColonsBeforeLists(text, findings), &file.config))
    findings.status.Update(InvalidArgument("it is no model configuration"));
  ABSL_RETURN_IF_ERROR(findings.status);
  // Escapes can spell bytes that no reply could carry.
  if (!inference::ModelConfig().ParseFromString(file.config.SerializeAsString()))
    return InvalidArgument("one of its strings is not UTF-8");
  file.ignored_fields = std::move(findings.unknown_fields);
  return file;
}

absl::StatusOr<ConfigFile> ConfigFile::FromJson(std::string_view json) {
  ConfigFile file;
  pb::Value tree;
  ABSL_RETURN_IF_ERROR(pb::util::JsonStringToMessage(json, &tree));
  ABSL_RETURN_IF_ERROR(
      pb::util::JsonStringToMessage(json, &file.config, {.ignore_unknown_fields = true}));
  FindUnknownFields(tree, *inference::ModelConfig::descriptor(), file.ignored_fields);
  return file;
}

}  // namespace quern
