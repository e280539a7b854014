#include "formats/containers/torch_names.h"

#include <vector>

namespace linocut {
namespace {

constexpr TorchType kTypes[] = {
    {"torch.float32", "torch.FloatStorage", "F32", 4, DType::kF32},
    {"torch.bfloat16", "torch.BFloat16Storage", "BF16", 2, DType::kBf16},
    {"torch.float16", "torch.HalfStorage", "F16", 2, DType::kF16},
    {"torch.float64", "torch.DoubleStorage", "F64", 8},
    {"torch.complex64", "torch.ComplexFloatStorage", "C64", 8},
    {"torch.int64", "torch.LongStorage", "I64", 8},
    {"torch.int32", "torch.IntStorage", "I32", 4},
    {"torch.int16", "torch.ShortStorage", "I16", 2},
    {"torch.int8", "torch.CharStorage", "I8", 1, DType::kInt8},
    {"torch.uint8", "torch.ByteStorage", "U8", 1, DType::kU8},
    {"torch.bool", "torch.BoolStorage", "BOOL", 1},
    {"torch.float8_e4m3fn", "", "F8_E4M3", 1, DType::kFp8},
    {"torch.float8_e5m2", "", "F8_E5M2", 1, DType::kE5m2},
    {"torch.float8_e8m0fnu", "", "F8_E8M0", 1},
    {"torch.float8_e4m3fnuz", "", "F8_E4M3FNUZ", 1},
    {"torch.float8_e5m2fnuz", "", "F8_E5M2FNUZ", 1},
    // These two count bytes.
    {"torch.float4_e2m1fn_x2", "", "U8", 1, DType::kU8},
    {"", "torch.storage.UntypedStorage", "U8", 1, DType::kU8}};

constexpr std::string_view kOthers[] = {
    "collections.OrderedDict",
    "torch.Size",
    "torch.Tensor",
    "torch.device",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.serialization._get_layout",
    "torch.torch_version.TorchVersion",
    "torchao.dtypes.affine_quantized_tensor.AffineQuantizedTensor",
    "torchao.dtypes.floatx.float8_layout.Float8AQTTensorImpl",
    "torchao.dtypes.floatx.float8_layout.Float8Layout",
    "torchao.dtypes.uintx.plain_layout.PlainAQTTensorImpl",
    "torchao.dtypes.utils.PlainLayout",
    "torchao.float8.inference.Float8MMConfig",
    "torchao.prototype.mx_formats.config.MXGemmKernelChoice",
    "torchao.prototype.mx_formats.config.ScaleCalculationMode",
    "torchao.prototype.mx_formats.mx_tensor.MXTensor",
    "torchao.prototype.mx_formats.mx_tensor.QuantizeTensorToMXKwargs",
    "torchao.prototype.mx_formats.nvfp4_tensor.NVFP4Tensor",
    "torchao.prototype.mx_formats.nvfp4_tensor.QuantizeTensorToNVFP4Kwargs",
    "torchao.quantization.Float8Tensor",
    "torchao.quantization.Int8Tensor",
    "torchao.quantization.granularity.PerGroup",
    "torchao.quantization.granularity.PerRow",
    "torchao.quantization.granularity.PerTensor",
    "torchao.quantization.linear_activation_quantized_tensor.LinearActivationQuantizedTensor",
    "torchao.quantization.quant_api._input_activation_quant_func_fp8",
    "torchao.quantization.quant_api._int8_asymm_per_token_quant",
    "torchao.quantization.quant_api._int8_symm_per_token_reduced_range_quant",
    "torchao.quantization.quant_api._int8_symm_per_token_reduced_range_quant_noop_decode",
    "torchao.quantization.quant_primitives.MappingType",
    "torchao.quantization.quant_primitives.ZeroPointDomain",
    "torchao.quantization.quantize_.common.kernel_preference.KernelPreference",
    "torchao.quantization.quantize_.workflows.float8.float8_tensor.QuantizeTensorToFloat8Kwargs",
    "torchao.quantization.quantize_.workflows.int8.int8_tensor.QuantizeTensorToInt8Kwargs"};

}  // namespace

const TorchType* find_torch_type(std::string_view global) {
  for (const TorchType& type : kTypes) {
    if (!global.empty() && (global == type.dtype || global == type.storage)) return &type;
  }
  return nullptr;
}

std::span<const std::string_view> torch_globals() {
  static const auto names = [] {
    std::vector<std::string_view> all(std::begin(kOthers), std::end(kOthers));
    for (const TorchType& type : kTypes) all.insert(all.end(), {type.dtype, type.storage});
    return all;
  }();
  return names;
}

}  // namespace linocut
