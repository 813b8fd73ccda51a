"""Write a program as one CUDA module.

The host describes a job in a `Frame`. From it one lane works out a step's `Cursor`: the batch, the
data's addresses and every scalar. Neighbouring lanes do the next steps' at the same time, so a
power or a hash of scalars costs a step next to nothing.
"""

import functools
import importlib.resources
import math

from ..graph import Node
from ..jobs import Signature
from ..sizes import ceil_div
from .plan import BLOCK_WARPS, Kernel, Plan, Program
from .stages import block, c_type, expression, literal, pointer, write_stage
from .tiling import WARP

COPY_THREADS = 256
_TEAM = "const unsigned warp = {}warp_in_block(), lane = threadIdx.x % 32;"


def frame_words(signature: Signature) -> list[str]:
    """A frame's 64-bit words. Rows of float64 scalars follow, `stride` apart for each epoch.

    `totals` points to a count of threads that saw a state that is not finite, then to the totals.
    """
    words = ["epochs", "stride", "totals", "result", "output"]
    words += [f"state{place}" for place in range(len(signature.state))]
    for index, feed in enumerate(signature.feeds):
        words += [f"{name}{index}" for name in ("rows", "batch", "steps")]
        words += [f"data{index}_{place}" for place in range(len(feed))]
    return words


@functools.lru_cache(maxsize=128)
def result_offsets(state: tuple) -> tuple[int, ...]:
    """Where each array of a signature's `state` starts in a job's result, and the result's size."""
    offsets = [0]
    for _, shape, dtype in state:
        offsets.append(offsets[-1] + ceil_div(math.prod(shape) * dtype.itemsize, 256) * 256)
    return tuple(offsets)


def write_module(program: Program) -> str:
    prelude = importlib.resources.files(__package__).joinpath("prelude.cuh").read_text()
    parts = [prelude, f"struct Frame {{ int64 {', '.join(frame_words(program.signature))}; }};"]
    parts += _copies(program)
    for index in range(len(program.plans)):
        parts += _cursor(program, index)
    parts += [_resident(program)] if program.resident else _staged(program)
    return "\n\n".join(parts) + "\n"


def kernel_names(program: Program) -> list[str]:
    if program.resident:
        return ["resident"]
    names = ["load", "unload"]
    for index, plan in enumerate(program.plans):
        kernels = [n for n, launch in enumerate(plan.launches) if isinstance(launch, Kernel)]
        names += [f"prepare{index}", *(f"sweep{index}_{number}" for number in kernels)]
    return names


def _copies(program: Program) -> list[str]:
    """Functions that bring the state from the caller's arrays, and leave it in the result."""
    loads, unloads, state = [], [], program.signature.state
    for place, (name, (rows, columns), dtype) in enumerate(state):
        buffer, copy = program.state[name], f"copy<{rows}, {columns}>"
        inside = f"{pointer(buffer, dtype)}, {buffer.pitch}"
        source = f"({c_type(dtype)}*)frame.state{place}, {columns}"
        result = f"({c_type(dtype)}*)(frame.result + {result_offsets(state)[place]}), {columns}"
        loads.append(f"{copy}({inside}, {source}, thread, threads);")
        unloads.append(f"finite &= {copy}({result}, {inside}, thread, threads);")
    head = "INLINE void {}(const Frame& frame, char* state, int thread, int threads)"
    report = "if (!finite) add_to((double*)frame.totals, 1.0);"
    return [
        block(head.format("load_state"), *loads),
        block(head.format("unload_state"), "bool finite = true;", *unloads, report),
    ]


def _cursor(program: Program, index: int) -> list[str]:
    """A sweep's `Cursor`, and the function that fills one in."""
    plan, signature = program.plans[index], program.signature
    names = [name for name, _, _ in signature.feeds[index]]
    sweep = f"((int64)blockIdx.y * frame.epochs + epoch) * {len(program.plans)} + {index}"
    fields = [("int", "size", "size"), ("double*", "total", f"frame.totals + 8 * (1 + {sweep})")]
    if plan.output:
        width = plan.output.shape[1] * plan.output.dtype.itemsize
        fields.append(
            (f"{c_type(plan.output.dtype)}*", "output", f"frame.output + start * {width}")
        )
    for node in plan.cursor:
        type, name = c_type(node.dtype), f"v{node.number}"
        if node.op == "data":
            fields.append((f"const {type}*", name, f"frame.data{index}_{names.index(node.value)}"))
        else:
            fields.append((type, name, name))
    return [
        block(f"struct Cursor{index}", *(f"{type} {name};" for type, name, _ in fields)) + ";",
        f'static_assert(sizeof(Cursor{index}) <= {program.cursor_bytes}, "room for a cursor");',
        block(
            f"INLINE void fill(Cursor{index}& cursor, const Frame& frame, int64 epoch, int64 turn)",
            "const double* scalars = (const double*)(&frame + 1) + epoch * frame.stride;",
            f"const int64 rows = frame.rows{index}, start = turn * frame.batch{index};",
            f"const int64 size = minimum(frame.batch{index}, rows - start);",
            f"const int64 step = epoch * frame.steps{index} + turn;",
            *(
                f"const {c_type(n.dtype)} v{n.number} = {_scalar(n, signature)};"
                for n in plan.scalars
            ),
            *(f"cursor.{name} = ({type})({value});" for type, name, value in fields),
        ),
    ]


def _scalar(node: Node, signature: Signature) -> str:
    if node.op == "const":
        return literal(node.value, node.dtype)
    if node.op == "cursor":
        return node.value
    if node.op == "scalar":
        return f"scalars[{[name for name, _ in signature.scalars].index(node.value)}]"
    return expression(node, [f"v{arg.number}" for arg in node.args])


def _levels(program: Program, plan: Plan, kernel: Kernel) -> str:
    """Stages of one level start on different warps, so that small ones run side by side."""
    levels = []
    for level in kernel.levels:
        stages, first = [], 0
        for stage in level:
            stages.append(write_stage(program, plan, stage, first, kernel.blocks * kernel.warps))
            first += plan.tilings[stage].items
        levels.append("\n".join(stages))
    return "\n__syncthreads();\n".join(levels)


def _kernel(program: Program, name: str, bounds: str, parameters: str, *lines: str) -> str:
    head = f'extern "C" __global__ void __launch_bounds__({bounds})\n'
    start = ["extern __shared__ __align__(16) char on_chip[];"] * program.resident
    if program.resident and program.off_chip:
        number = "((int64)blockIdx.y * gridDim.x + blockIdx.x)"
        start.append(f"workspace += {number} * {program.bytes['workspace']};")
    start += [f"char* const {k} = {memory} + {at};" for k, (memory, at) in program.regions.items()]
    return block(f"{head}{name}(char* workspace, {parameters})", *start, *lines)


def _resident(program: Program) -> str:
    """Blocks along x take different jobs. Along y they share the batches of one without updates."""
    sweeps = []
    for index, plan in enumerate(program.plans):
        (kernel,) = plan.launches
        assert isinstance(kernel, Kernel)
        steps, ahead = f"frame.steps{index}", program.ahead
        sweeps.append(
            block(
                f"for (int64 turn = blockIdx.y, steps = {steps}; turn < steps;)",
                f"Cursor{index}* const next = (Cursor{index}*)cursors;",
                f"if (threadIdx.x < {ahead})",
                "  fill(next[threadIdx.x], frame, epoch, turn + threadIdx.x * gridDim.y);",
                "__syncthreads();",
                block(
                    f'_Pragma("unroll 1") for (int slot = 0; slot < {ahead} && turn < steps; '
                    "++slot, turn += gridDim.y)",
                    f"const Cursor{index}& cursor = next[slot];",
                    "const int size = cursor.size;",
                    _levels(program, plan, kernel),
                    "__syncthreads();",
                ),
            )
        )
    assert isinstance(kernel, Kernel)
    return _kernel(
        program,
        "resident",
        f"{WARP * kernel.warps}, {BLOCK_WARPS // kernel.warps}",
        "const int64* frames, int64 words, int jobs",
        _TEAM.format(""),
        block(
            "for (int job = blockIdx.x; job < jobs; job += gridDim.x)",
            "const Frame& frame = *(const Frame*)(frames + job * words);",
            "load_state(frame, state, threadIdx.x, blockDim.x);",
            block("for (int64 epoch = 0; epoch < frame.epochs; ++epoch)", *sweeps),
            "// A thread unloads the elements that it loads, so the next job needs no barrier.",
            "if (frame.result && blockIdx.y == 0)",
            "  unload_state(frame, state, threadIdx.x, blockDim.x);",
        ),
    )


def _staged(program: Program) -> list[str]:
    """Only the kernels outside a graph read the frame, so that one graph serves any job."""
    frame, thread = "*(const Frame*)frame", "blockIdx.x * blockDim.x + threadIdx.x"
    kernels = [
        _kernel(
            program,
            name,
            str(COPY_THREADS),
            "const int64* frame",
            f"{name}_state({frame}, state, {thread}, gridDim.x * blockDim.x);",
        )
        for name in ("load", "unload")
    ]
    for index, plan in enumerate(program.plans):
        cursors = f"((Cursor{index}*)cursors)"
        fill = f"fill({cursors}[threadIdx.x], {frame}, epoch, turn + threadIdx.x);"
        parameters = "const int64* frame, int64 epoch, int64 turn"
        kernels.append(_kernel(program, f"prepare{index}", str(WARP), parameters, fill))
        kernels += [
            _kernel(
                program,
                f"sweep{index}_{number}",
                f"{WARP * kernel.warps}, {BLOCK_WARPS // kernel.warps}",
                "int slot, int size",
                _TEAM.format(f"blockIdx.x * {kernel.warps} + "),
                f"const Cursor{index}& cursor = {cursors}[slot];",
                _levels(program, plan, kernel),
            )
            for number, kernel in enumerate(plan.launches)
            if isinstance(kernel, Kernel)
        ]
    return kernels
