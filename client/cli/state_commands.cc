#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/conversion.h"
#include "client/cli/literal.h"
#include "client/cli/npy.h"
#include "client/cli/tensor_text.h"

namespace quern::cli {
namespace {

client::Tensor ToTensor(const v1::Constant& variable) {
  return {variable.name(),
          absl::StrReplaceAll(v1::DataType_Name(variable.data_type()),
                              {{"BFLOAT", "BF"}, {"FLOAT", "FP"}}),
          {variable.shape().begin(), variable.shape().end()},
          variable.data()};
}

// Splits NAME=TEXT.
absl::StatusOr<std::pair<std::string, std::string>> SplitAssignment(const std::string& argument) {
  if (argument.find('=') == std::string::npos)
    return Mistake("expected NAME=FILE.npy, got '", argument, "'");
  return std::pair<std::string, std::string>(absl::StrSplit(argument, absl::MaxSplits('=', 1)));
}

absl::Status SaveVariable(const v1::GetStateResponse& state, const std::string& name,
                          const std::string& path) {
  const auto variable = std::ranges::find(state.variables(), name, &v1::Constant::name);
  if (variable == state.variables().end()) return Mistake("the model has no variable '", name, "'");
  ABSL_ASSIGN_OR_RETURN(const std::string content, FormatNpy(ToTensor(*variable)));
  return WriteFile(path, content);
}

absl::Status AssignFile(const std::string& path, v1::Constant& variable) {
  ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  ABSL_ASSIGN_OR_RETURN(client::Tensor tensor, ParseNpy(content), _.SetPrepend() << path << ": ");
  const std::string datatype = ToTensor(variable).datatype;
  // Floats might mean either the real values or the stored ones.
  if (variable.has_quantization() && tensor.datatype != datatype) {
    return Mistake(path, ": variable '", variable.name(), "' is quantized, so expected its stored ",
                   datatype, " values, got ", tensor.datatype);
  }
  ABSL_ASSIGN_OR_RETURN(tensor, ConvertTensor(std::move(tensor), datatype),
                        _.SetPrepend() << path << ": ");
  variable.clear_quantization();
  variable.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  variable.set_data(std::move(tensor.data));
  return absl::OkStatus();
}

absl::Status AssignNumbers(std::string_view text, v1::Constant& variable) {
  ABSL_ASSIGN_OR_RETURN(client::Tensor tensor,
                        ParseLiteral(text, ToTensor(variable).datatype, variable.shape()),
                        _.SetPrepend() << "variable '" << variable.name() << "': ");
  variable.set_data(std::move(tensor.data));
  return absl::OkStatus();
}

}  // namespace

absl::Status GetState(const Session& session, const StateArguments& arguments) {
  // One call, so that what is saved and what is printed are of the same moment.
  std::vector<std::string> names = arguments.items;
  std::vector<std::pair<std::string, std::string>> saves;
  for (const std::string& output : arguments.outputs) {
    ABSL_ASSIGN_OR_RETURN(saves.emplace_back(), SplitAssignment(output));
    if (!names.empty()) names.push_back(saves.back().first);
  }
  ABSL_ASSIGN_OR_RETURN(v1::GetStateResponse state,
                        session.client.GetState(arguments.model, names, arguments.version));
  for (const auto& [name, path] : saves) ABSL_RETURN_IF_ERROR(SaveVariable(state, name, path));
  if (!names.empty())
    state.mutable_variables()->DeleteSubrange(static_cast<int>(arguments.items.size()),
                                              static_cast<int>(saves.size()));
  for (v1::Constant& variable : *state.mutable_variables()) {
    const client::Tensor tensor = ToTensor(variable);
    if (!session.json) PrintLine(Summarize(tensor));
    // Scripts want numbers, not base64.
    const Elements elements = Decode(tensor, session.json ? SIZE_MAX : 0);
    variable.clear_data();
    variable.mutable_floats()->Assign(elements.floats.begin(), elements.floats.end());
    variable.mutable_ints()->Assign(elements.ints.begin(), elements.ints.end());
  }
  return session.json ? PrintJson(state) : absl::OkStatus();
}

absl::Status SetState(const Session& session, const StateArguments& arguments) {
  std::vector<v1::Constant> variables;
  for (const std::string& item : arguments.items) {
    ABSL_ASSIGN_OR_RETURN((const auto [name, text]), SplitAssignment(item));
    ABSL_ASSIGN_OR_RETURN(const v1::GetStateResponse current,
                          session.client.GetState(arguments.model, {name}, arguments.version));
    v1::Constant& variable = variables.emplace_back(current.variables(0));
    ABSL_RETURN_IF_ERROR(text.ends_with(".npy") ? AssignFile(text, variable)
                                                : AssignNumbers(text, variable));
  }
  ABSL_RETURN_IF_ERROR(session.client.SetState(arguments.model, variables, arguments.version));
  PrintLine(session.json ? "{}" : absl::StrCat("Set the state of ", arguments.model));
  return absl::OkStatus();
}

absl::Status ResetState(const Session& session, const StateArguments& arguments) {
  ABSL_RETURN_IF_ERROR(
      session.client.ResetState(arguments.model, arguments.items, arguments.version));
  PrintLine(session.json ? "{}" : absl::StrCat("Reset the state of ", arguments.model));
  return absl::OkStatus();
}

}  // namespace quern::cli
