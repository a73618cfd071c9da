#include "client/cli/inputs.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/cli/console.h"
#include "client/cli/conversion.h"
#include "client/cli/literal.h"
#include "client/cli/npy.h"
#include "client/cli/npz.h"
#include "client/cli/zip.h"

namespace quern::cli {
namespace {

// A pipe counts, and a folder does not. A long literal is too long for a path, which is no error.
bool IsFile(const std::string& path) {
  std::error_code unused;
  const std::filesystem::file_status status = std::filesystem::status(path, unused);
  return std::filesystem::exists(status) && !std::filesystem::is_directory(status);
}

client::Tensor OneString(std::string_view text, const TensorMetadata& input) {
  return client::Tensor::FromStrings("", std::vector<int64_t>(input.shape_size(), 1),
                                     {{std::string(text)}});
}

// As an ImageDecoder does: one row of bytes, of any length.
bool TakesWholeFile(const TensorMetadata& input) {
  const int rank = input.shape_size();
  return input.datatype() == "UINT8" && (rank == 1 || rank == 2) && input.shape(rank - 1) < 0;
}

class InputReader {
 public:
  InputReader(const TensorList& declared, const PictureOptions& options)
      : declared_(declared), options_(options) {}

  absl::Status Add(const std::string& argument) {
    if (const TensorMetadata* input = NamedBy(argument, declared_)) {
      ABSL_ASSIGN_OR_RETURN(client::Tensor tensor,
                            ReadNamed(argument.substr(input->name().size() + 1), *input));
      return Put(named_, input->name(), std::move(tensor));
    }
    if (absl::StrContains(argument, '=') && !IsFile(argument))
      return MatchesNothing(argument, declared_, "input");
    ABSL_ASSIGN_OR_RETURN(std::string content, ReadFile(argument));
    if (!LooksLikeZip(content)) {
      unnamed_.emplace_back(argument, std::move(content));
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<client::Tensor> arrays, InputsFromNpz(content, declared_),
                          _.SetPrepend() << argument << ": ");
    for (client::Tensor& array : arrays) {
      const std::string name = array.name;
      ABSL_RETURN_IF_ERROR(Put(archived_, name, std::move(array)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Inputs> Finish() {
    // Merging keeps the entries that are there already.
    named_.merge(archived_);
    std::vector<client::Tensor> tensors;
    auto file = unnamed_.begin();
    for (const TensorMetadata& input : declared_) {
      if (const auto found = named_.find(input.name()); found != named_.end()) {
        tensors.push_back(std::move(found->second));
      } else if (file != unnamed_.end()) {
        ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), DecodeFile(file->second, input),
                              _.SetPrepend() << file->first << ": ");
        ++file;
      } else {
        continue;
      }
      tensors.back().name = input.name();
    }
    if (file != unnamed_.end()) return MatchesNothing(file->first, declared_, "input");
    return Inputs{std::move(tensors), has_picture_};
  }

 private:
  using ByName = std::map<std::string, client::Tensor>;

  static absl::Status Put(ByName& tensors, const std::string& name, client::Tensor tensor) {
    if (tensors.emplace(name, std::move(tensor)).second) return absl::OkStatus();
    return Mistake("input '", name, "' is given twice");
  }

  absl::StatusOr<client::Tensor> ReadNamed(const std::string& text, const TensorMetadata& input) {
    if (input.datatype() == "BYTES" && !IsFile(text)) return OneString(text, input);
    if (LooksLikeLiteral(text) && !IsFile(text)) {
      ABSL_ASSIGN_OR_RETURN(client::Tensor tensor,
                            ParseLiteral(text, input.datatype(), input.shape()),
                            _.SetPrepend() << "input '" << input.name() << "': ");
      return tensor;
    }
    ABSL_ASSIGN_OR_RETURN(
        const std::string content, ReadFile(text),
        _.SetPrepend() << "input '" << input.name() << "' takes a file or values such as 1,2,3: ");
    ABSL_ASSIGN_OR_RETURN(client::Tensor tensor, DecodeFile(content, input),
                          _.SetPrepend() << text << ": ");
    return tensor;
  }

  absl::StatusOr<client::Tensor> DecodeFile(std::string_view content, const TensorMetadata& input) {
    if (LooksLikeNpy(content)) {
      ABSL_ASSIGN_OR_RETURN(client::Tensor array, ParseNpy(content));
      return ConvertTensor(std::move(array), input.datatype());
    }
    if (input.datatype() == "BYTES") return OneString(content, input);
    if (TakesWholeFile(input)) {
      std::vector<int64_t> shape(input.shape_size(), 1);
      shape.back() = std::ssize(content);
      return client::Tensor{"", "UINT8", std::move(shape), std::string(content)};
    }
    if (LooksLikeZip(content))
      return Mistake("a .npz file names its own arrays, so give it without '", input.name(), "='");
    if (!LooksLikePicture(content)) return Mistake("it is no .npy, JPEG or PNG file, and no .npz");
    has_picture_ = true;
    ABSL_ASSIGN_OR_RETURN(const Picture picture, DecodePicture(content));
    return PictureToTensor(picture, input.shape(), options_, input.datatype());
  }

  const TensorList& declared_;
  const PictureOptions& options_;
  ByName named_, archived_;
  // Each path with its content. Their inputs are known only once every name has been seen.
  std::vector<std::pair<std::string, std::string>> unnamed_;
  bool has_picture_ = false;
};

}  // namespace

const TensorMetadata* NamedBy(std::string_view argument, const TensorList& tensors) {
  const auto named = std::ranges::find_if(tensors, [&](const TensorMetadata& tensor) {
    return argument.starts_with(tensor.name() + "=");
  });
  return named == tensors.end() ? nullptr : &*named;
}

absl::Status MatchesNothing(std::string_view argument, const TensorList& tensors,
                            std::string_view role) {
  const auto name = [](std::string* out, const TensorMetadata& tensor) { *out += tensor.name(); };
  return Mistake("'", argument, "' matches no ", role, "; the model's are ",
                 absl::StrJoin(tensors, ", ", name));
}

absl::StatusOr<std::vector<client::Tensor>> InputsFromNpz(std::string_view content,
                                                          const TensorList& declared) {
  ABSL_ASSIGN_OR_RETURN(std::vector<client::Tensor> arrays, ParseNpz(content));
  for (client::Tensor& array : arrays) {
    const auto input = std::ranges::find(declared, array.name, &TensorMetadata::name);
    if (input == declared.end()) {
      // NumPy calls the first array that has no name so.
      return Mistake("array ", MatchesNothing(array.name, declared, "input").message(),
                     array.name == "arr_0" ? "; save it as np.savez(file, NAME=array)" : "");
    }
    ABSL_ASSIGN_OR_RETURN(array, ConvertTensor(std::move(array), input->datatype()),
                          _.SetPrepend() << "array '" << input->name() << "': ");
  }
  return arrays;
}

absl::StatusOr<Inputs> ReadInputs(const std::vector<std::string>& arguments,
                                  const TensorList& declared, const PictureOptions& options) {
  InputReader reader(declared, options);
  for (const std::string& argument : arguments) ABSL_RETURN_IF_ERROR(reader.Add(argument));
  return reader.Finish();
}

}  // namespace quern::cli
