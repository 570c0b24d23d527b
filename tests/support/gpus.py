"""Synthetic stand-ins for a machine with two of NVIDIA's GPUs: driver, nvidia-smi and providers.

CUDA counts the two the other way round than nvidia-smi. A process's file in `held/` is its device memory.
"""

import os
import subprocess

SLOW, FAST = (f"GPU-{d * 8}-{d * 4}-{d * 4}-{d * 4}-{d * 12}" for d in "12")

DRIVER = r"""
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return number > 1 ? 101 : 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device ? 0x11 : 0x22, 16); return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) { return strncmp(uuid, "GPU-", 4) ? 6 : 0; }
int nvmlDeviceGetMemoryInfo(void *handle, unsigned long long *memory) {
    unsigned long long used = 100;
    DIR *held = opendir(HELD);
    for (struct dirent *each; (each = readdir(held));) {
        int process, mb;
        if (sscanf(each->d_name, "%d-%d", &process, &mb) == 2 && !kill(process, 0)) used += mb;
    }
    closedir(held);
    memory[0] = 1000000000, memory[2] = used * 1000000, memory[1] = memory[0] - memory[2];
    return 0;
}
"""
SMI = f"""#!/bin/sh
case "$1" in --id=0|--id={SLOW}) echo Slow GPU;; --id=1|--id={FAST}) echo Fast GPU;; *) exit 6;; esac
"""
# Like TensorRT, it builds an engine in the first call, and another for inputs of another size.
PROVIDERS = """
import json, os, pathlib, onnxruntime
HERE = pathlib.Path(__file__).parent
onnxruntime.get_available_providers = lambda: ["TensorrtExecutionProvider", "CUDAExecutionProvider"]

def tell(**event):
    with (HERE / "diary").open("a") as diary:
        print(json.dumps(event), file=diary)

onnxruntime.preload_dlls = lambda: os.environ.update(PRELOADED="1")

class Session(onnxruntime.InferenceSession):
    def __init__(self, model, options, providers, **others):
        assert os.environ["PRELOADED"]
        self.given = dict(providers)
        if options.log_severity_level == 0:
            options.log_severity_level = 2
            for line in (
                " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1", "  Shape (s)",
                " Node(s) placed on [TensorrtExecutionProvider]. Number of nodes: 2", "  TRTKernel_0 (k)",
                "  MemcpyToHost (Memcpy)",
            ):
                os.write(2, f"[V:onnxruntime:, VerifyEachNodeIsAssignedToAnEp] {line}\\n".encode())
        if isinstance(model, str):
            (HERE / "held" / f"{os.getpid()}-{os.environ['NEEDS_MB']}").touch()
        super().__init__(model, options, providers=["CPUExecutionProvider"], **others)
        self.size = None

    def get_providers(self):
        return [*self.given, "CPUExecutionProvider"]

    def run(self, names, feed):
        if (size := str(feed["x"].shape)) != self.size:
            engine = pathlib.Path(self.given["TensorrtExecutionProvider"]["trt_engine_cache_path"], "engine")
            if not engine.exists() or engine.read_text() != size:
                engine.write_text(size)
                tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE")
                tell(built=size, options=self.given, tf32=tf32, pid=os.getpid())
            self.size = size
        return super().run(names, feed)

onnxruntime.InferenceSession = Session
"""


def install(folder):
    """Returns the variables under which a process finds the stand-ins."""
    (folder / "held").mkdir(parents=True)
    (folder / "driver.c").write_text(DRIVER)
    compiler = ["cc", "-shared", "-fPIC", f'-DHELD="{folder}/held"', "driver.c", "-o", "libcuda.so.1"]
    subprocess.run(compiler, cwd=folder, check=True)
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    (folder / "nvidia-smi").write_text(SMI)
    (folder / "nvidia-smi").chmod(0o755)
    (folder / "sitecustomize.py").write_text(PROVIDERS)
    return {"LD_LIBRARY_PATH": str(folder), "PATH": f"{folder}:{os.environ['PATH']}"}
