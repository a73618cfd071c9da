// Each feeds any bytes to one part of Quern, which may refuse them but must survive.
#pragma once

#include <string_view>

namespace quern::fuzz {

// These three load the graph and run it.
void OnnxModel(std::string_view bytes);
void MgeModel(std::string_view bytes);
void NativeGraph(std::string_view bytes);

// A ModelInferRequest.
void GrpcRequest(std::string_view bytes);
// Lines with the method, the path, the shapes and the JSON's length, and then the body.
void RestRequest(std::string_view bytes);
// A ProfileOperatorRequest. Every candidate must also agree with the reference.
void OperatorProfile(std::string_view bytes);

// In these three, the first byte picks the parser.
void DaemonText(std::string_view bytes);
void StoredFile(std::string_view bytes);
void ClientFile(std::string_view bytes);

}  // namespace quern::fuzz
