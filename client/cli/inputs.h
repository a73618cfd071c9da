// Makes a request's inputs from the command line's files and literals.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/picture_input.h"
#include "client/tensor.h"
#include "proto/inference.pb.h"

namespace quern::cli {

using TensorMetadata = inference::ModelMetadataResponse::TensorMetadata;
using TensorList = google::protobuf::RepeatedPtrField<TensorMetadata>;

// The tensor that an argument of the form NAME=TEXT names, or null.
const TensorMetadata* NamedBy(std::string_view argument, const TensorList& tensors);
// `role` is "input" or "output".
absl::Status MatchesNothing(std::string_view argument, const TensorList& tensors,
                            std::string_view role);

// The arrays of a .npz file, each in the type of the input that it names.
absl::StatusOr<std::vector<client::Tensor>> InputsFromNpz(std::string_view content,
                                                          const TensorList& declared);

struct Inputs {
  std::vector<client::Tensor> tensors;
  bool has_picture = false;
};
// Each argument is FILE.npz, NAME=FILE, NAME=LITERAL, or a FILE for the next input that nothing
// names. A NAME= replaces a .npz file's array. Only the daemon knows which inputs are optional or
// of any rank, so missing inputs and arrays' shapes are left for it to judge.
absl::StatusOr<Inputs> ReadInputs(const std::vector<std::string>& arguments,
                                  const TensorList& declared, const PictureOptions& options);

}  // namespace quern::cli
