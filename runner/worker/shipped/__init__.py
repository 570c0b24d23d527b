"""The transforms and back ends that come with Fusewatch. Their packages come from the build."""

ONNX_RUNTIME = "onnxruntime"

BACKENDS = {
    ONNX_RUNTIME: "..onnx_runtime:OnnxRuntime",
    "openvino": ".open_vino:OpenVino",
    "iree": ".iree_cpu:Iree",
}
TRANSFORMS = {"onnxslim": ".onnx_slim:slim"}

NVIDIA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
AMD_PROVIDERS = ("MIGraphXExecutionProvider", "ROCMExecutionProvider")
