// MegEngine's layouts of images and filters. Quern's operators take [N, C, H, W] whatever the order
// in memory, and its planner chooses that order, so a file's layouts are undone here.
#pragma once

#include "graph/mge/mge_node.h"

namespace quern::mge {

class ImageLayout {
 public:
  // For the `format` of a layer's parameters.
  ImageLayout(MgeNode& node, uint32_t format);
  // [N, C/lanes, H, W, lanes].
  static ImageLayout Blocked(MgeNode& node, int64_t lanes);

  bool is_nchw() const { return name_ == "NCHW"; }

  // To [N, C, H, W]. It costs nothing for an image that FromPlain has given.
  Expression ToPlain(Expression image) const;
  Expression FromPlain(Expression image) const;

  struct Filter {
    // [K, C/groups, R, S].
    Expression weights;
    int64_t groups = 1;
  };
  Filter PlainFilter(Expression filter, bool is_grouped) const;

 private:
  ImageLayout(MgeNode& node, std::string name, int64_t lanes)
      : node_(node), name_(std::move(name)), lanes_(lanes) {}

  MgeNode& node_;
  std::string name_;
  // 0 unless it is blocked.
  int64_t lanes_;
};

// Applies an element-wise formula. Between two blocked layers it works on their plain images, so
// that it can fuse with them and no image has to be rearranged.
Expression BetweenLayers(MgeNode& node,
                         absl::FunctionRef<Expression(const std::vector<Expression>&)> formula);

}  // namespace quern::mge
