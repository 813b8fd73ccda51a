"""Write a staged program as one CUDA module.

Only the kernels outside a graph read the frame, so one graph serves any job.
"""

from ..frames import write_copies, write_cursor, write_start
from ..stages import write_level
from ..syntax import kernel
from ..tiling import WARP
from .plan import BLOCK_WARPS, Kernel, StagedProgram

COPY_THREADS = 256


def write_module(program: StagedProgram) -> str:
    frame, thread = "*(const Frame*)frame", "blockIdx.x * blockDim.x + threadIdx.x"
    parts = write_start(program.signature) + write_copies(program.signature)
    for name in ("load", "unload"):
        copy = f"{name}_state({frame}, state, {thread}, gridDim.x * blockDim.x);"
        parts.append(_kernel(program, name, str(COPY_THREADS), "const int64* frame", copy))
    for index, plan in enumerate(program.plans):
        parts += write_cursor(program, index)
        fill = f"fill(((Cursor{index}*)cursors)[threadIdx.x], {frame}, epoch, turn + threadIdx.x);"
        parameters = "const int64* frame, int64 epoch, int64 turn"
        parts.append(_kernel(program, f"prepare{index}", str(WARP), parameters, fill))
        parts += [
            _levels(program, index, number, launch)
            for number, launch in enumerate(plan.launches)
            if isinstance(launch, Kernel)
        ]
    return "\n\n".join(parts) + "\n"


def kernel_names(program: StagedProgram) -> list[str]:
    names = ["load", "unload"]
    for index, plan in enumerate(program.plans):
        kernels = [n for n, launch in enumerate(plan.launches) if isinstance(launch, Kernel)]
        names += [f"prepare{index}", *(f"sweep{index}_{number}" for number in kernels)]
    return names


def _levels(program: StagedProgram, index: int, number: int, launch: Kernel) -> str:
    """The whole grid works as a single member of a team would, on whole stages."""
    plan, warps = program.plans[index], launch.blocks * launch.warps
    levels = ["\n".join(write_level(plan, level, warps)) for level in launch.levels]
    return _kernel(
        program,
        f"sweep{index}_{number}",
        f"{WARP * launch.warps}, {BLOCK_WARPS // launch.warps}",
        "int slot, int size",
        f"const unsigned warp = blockIdx.x * {launch.warps} + warp_in_block();",
        "const unsigned lane = threadIdx.x % 32;",
        "const int member = 0;",
        f"const Cursor{index}& cursor = ((Cursor{index}*)cursors)[slot];",
        "double total = 0;",
        "\n__syncthreads();\n".join(levels),
        "if (total != 0) add_to(cursor.totals, total);",
    )


def _kernel(program: StagedProgram, name: str, bounds: str, parameters: str, *lines: str) -> str:
    regions = [f"char* const {k} = workspace + {offset};" for k, offset in program.regions.items()]
    return kernel(name, bounds, f"char* workspace, {parameters}", *regions, *lines)
