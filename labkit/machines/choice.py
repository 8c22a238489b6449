"""Which machine runs a kernel."""

from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel
from labkit.machines import nvidia
from labkit.machines.native import Native
from labkit.machines.simulator import Simulator
from labkit.opencl import discovery
from labkit.opencl.device import Device, DeviceOrQueue
from labkit.opencl.gpu import Gpu

#: This value of `device` runs OpenCL and CUDA on the CPU, with their bounds checked.
SIMULATOR = "simulator"


def gpu_for(kernel: Kernel, device: "DeviceOrQueue | Gpu") -> Gpu:
    """Return the machine that runs a kernel in OpenCL, CUDA or C on `device`."""
    language = kernel.language
    if isinstance(device, Gpu):
        return device
    if language == "c":
        return Native()
    if isinstance(device, str) and device == SIMULATOR:
        return Simulator()
    if language != "cuda":
        return Device(device)
    if device is None:
        return nvidia.NvidiaGpu() if nvidia.gpu_count() else Simulator()
    if hasattr(device, "context"):  # the queue of pyopencl arrays
        raise Unsupported(f"{kernel.name} is CUDA, which takes NumPy's arrays and not pyopencl's")
    chosen = discovery.find_device(device)  # type: ignore[arg-type]
    nvidias = [x for x in discovery.devices() if "NVIDIA" in x.platform.name]
    if chosen in nvidias[: nvidia.gpu_count()]:
        return nvidia.NvidiaGpu(nvidias.index(chosen))
    return Simulator()
