// Has each quantization in a chain take over the links that feed only it. In an 8-bit network these
// would otherwise take as long as the products between them.
#include <algorithm>
#include <bit>

#include "plugins/cpu/elemwise/chain_program.h"

namespace quern::cpu {

class ChainProgram::QuantizationFuser {
 public:
  explicit QuantizationFuser(std::vector<Link>& links) : links_(links), uses_(links.size()) {
    for (Link& link : links_) {
      for (const Source& source : LinkInputs(link)) {
        if (source.kind == Source::Kind::kLink) ++uses_[source.index];
      }
    }
  }

  void Fuse(Link& quantization) {
    if (Link* clamp = Feeder(quantization.inputs[0], Role::kClamp)) {
      quantization.requantization.clamp = clamp->requantization.clamp;
      quantization.inputs[0] = clamp->inputs[0];
      clamp->function = nullptr;
    }
    if (!FuseBytes(quantization)) FuseSums(quantization);
    quantization.function = FindQuantization(quantization.requantization.formula);
  }

  void DropFusedLinks() {
    std::vector<uint8_t> places;
    places.reserve(links_.size());
    for (uint8_t kept = 0; Link& link : links_) {
      places.push_back(link.function != nullptr ? kept++ : 0);
      for (Source& source : LinkInputs(link)) {
        if (source.kind == Source::Kind::kLink) source.index = places[source.index];
      }
    }
    std::erase_if(links_, [](const Link& link) { return link.function == nullptr; });
  }

 private:
  using Formula = Requantization::Formula;

  static std::span<Source> LinkInputs(Link& link) { return {link.inputs.data(), link.input_count}; }

  // Null unless it is a link in this role, whose result has no other reader.
  Link* Feeder(Source source, Role role) {
    const bool is_own = source.kind == Source::Kind::kLink && uses_[source.index] == 1;
    return is_own && links_[source.index].role == role ? &links_[source.index] : nullptr;
  }

  bool FuseBytes(Link& quantization) {
    Link* sum = Feeder(quantization.inputs[0], Role::kAdd);
    Link* both = sum != nullptr ? sum : Feeder(quantization.inputs[0], Role::kMultiply);
    if (both == nullptr) return false;
    Link *left = Feeder(both->inputs[0], Role::kFromBytes),
         *right = Feeder(both->inputs[1], Role::kFromBytes);
    if (left == nullptr || right == nullptr) return false;
    quantization.requantization.formula = sum != nullptr ? Formula::kSum : Formula::kProduct;
    quantization.requantization.left = left->requantization.left;
    quantization.requantization.right = right->requantization.left;
    quantization.inputs = {left->inputs[0], right->inputs[0]};
    quantization.input_count = 2;
    both->function = left->function = right->function = nullptr;
    return true;
  }

  void FuseSums(Link& quantization) {
    Link* shift = Feeder(quantization.inputs[0], Role::kAdd);
    const Source scaled = shift != nullptr ? shift->inputs[0] : quantization.inputs[0];
    Link* product = Feeder(scaled, Role::kMultiply);
    Link* conversion = Feeder(product != nullptr ? product->inputs[0] : scaled, Role::kFromInt32);
    if (conversion == nullptr) return;
    const float scale = conversion->requantization.left.scale;
    if (product != nullptr && scale != 1) return;
    quantization.requantization.formula = Formula::kScaledSums;
    quantization.typed_parameters = {std::bit_cast<uint32_t>(scale), 0};
    quantization.inputs = {
        conversion->inputs[0],
        product != nullptr ? product->inputs[1] : Source{Source::Kind::kParameter, 0},
        shift != nullptr ? shift->inputs[1] : Source{Source::Kind::kParameter, 1}};
    quantization.input_count = 3;
    for (Link* link : {shift, product, conversion}) {
      if (link != nullptr) link->function = nullptr;
    }
  }

  std::vector<Link>& links_;
  std::vector<int> uses_;
};

void ChainProgram::FuseQuantizations() {
  if (std::ranges::count(links_, Role::kQuantize, &Link::role) == 0) return;
  QuantizationFuser fuser(links_);
  for (Link& link : links_) {
    if (link.role == Role::kQuantize) fuser.Fuse(link);
  }
  fuser.DropFusedLinks();
}

}  // namespace quern::cpu
