"""Where each tool that a measure needs comes from."""

_PACKAGED = {"fio": "fio", "iperf3": "iperf3", "ping": "iputils-ping", "mpirun": "openmpi-bin"}
_ELSEWHERE = {
    "nvidia-smi": "it comes with the GPU's driver, and a container gets it by being started with the GPUs",
    "gdsio": "install NVIDIA's gds-tools package",
    "gdscheck": "install NVIDIA's gds-tools package",
    "dcgmi": "install NVIDIA's datacenter-gpu-manager package",
    "srun": "run this clause from a host that has Slurm's client",
}
_NAME_IT = "name its folder under `path` in the hosts file"


def how_to_get(tool: str) -> str:
    package = "perftest" if tool.startswith("ib_") else _PACKAGED.get(tool)
    if package:
        return f"`apt install {package}`; without root, name a folder with it on this machine under `tools`"
    if tool.endswith("_perf"):
        return f"build nccl-tests or rccl-tests, and {_NAME_IT}"
    return f"{_ELSEWHERE.get(tool, 'install it')}; if it is there already, {_NAME_IT}"
