// Prints docs/onnx-operators.md.
#include <iostream>
#include <map>

#include "graph/onnx/importer.h"

int main() {
  constexpr size_t kColumns = 100;
  std::map<std::string, std::string> lists;
  for (const std::string& name : quern::SupportedOnnxOperators()) {
    const size_t dot = name.rfind('.');
    const std::string entry = name.substr(dot + 1);
    std::string& list = lists[dot == std::string::npos ? "ai.onnx" : name.substr(0, dot)];
    const bool fits = list.size() - list.rfind('\n') + entry.size() + 2 <= kColumns;
    list += (list.empty() ? "" : fits ? ", " : ",\n") + entry;
  }
  std::cout << "# Supported ONNX operators\n\n"
               "`./dev docs` generates this page. [ONNX models](onnx.md) has the limits.\n";
  for (const auto& [domain, list] : lists) std::cout << "\n## " << domain << "\n\n" << list << "\n";
}
