// Uploads an image classifier, and prints what it makes of a gray picture.
#include <algorithm>
#include <iostream>

#include "absl/status/status_macros.h"
#include "client/client.h"

absl::Status Classify(const std::string& address, const std::string& model_file) {
  const quern::client::Client client(address);
  ABSL_RETURN_IF_ERROR(client.Load("classifier", model_file));
  const std::vector<float> pixels(size_t{3} * 224 * 224, 0.5F);
  auto image = quern::client::Tensor::FromFloats("image", {1, 3, 224, 224}, pixels);
  ABSL_ASSIGN_OR_RETURN(const auto outputs, client.Infer("classifier", {std::move(image)}));
  const std::span<const float> logits = outputs[0].values<float>();
  std::cout << "class " << std::ranges::max_element(logits) - logits.begin() << "\n";
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? Classify(argv[1], argv[2])
                                        : absl::InvalidArgumentError("expected HOST:PORT MODEL");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
