"""The shape of the code follows from the job and the card's limits. This needs no tools."""

import itertools

import pytest
from cuda_cases import H100, program_for, random_job, training_job

import xpnet
from xpnet.engines.cuda.plan import Card, Kernel, choose, limits_of
from xpnet.engines.graph import REDUCTIONS
from xpnet.engines.jobs import Feed, Job, Sweep, signature

T4 = Card(40, 64 * 1024)


def chosen(sizes, batch_size, card=H100, jobs=1):
    sweeps, job = training_job(sizes, batch_size, xpnet.SGD(), batch_size=batch_size)
    return choose(sweeps, [job] * jobs, signature(job), card)


def test_a_network_is_resident_where_it_fits():
    assert chosen((13, 16, 1), 64, T4).resident
    assert not chosen((13, 256, 1), 64, T4).resident
    program = chosen((13, 256, 1), 64)
    assert program.resident
    assert T4.shared_bytes < program.bytes["on_chip"] <= H100.shared_bytes
    assert not program.off_chip


def test_many_networks_get_a_block_each_even_if_they_do_not_fit():
    assert not chosen((13, 1024, 1), 64).resident
    program = chosen((13, 1024, 1), 64, jobs=100)
    assert program.resident
    assert program.off_chip


def test_only_large_products_go_to_cublas():
    (plan,) = chosen((784, 1024, 1024, 10), 256).plans
    called = [launch.shape for launch in plan.launches if not isinstance(launch, Kernel)]
    fused = [stage.shape for stage in plan.stages if stage.product and not stage.sealed]
    assert {(784, 1024), (1024, 1024), (-1, 1024)} <= set(called)
    assert (1024, 10) in fused


def test_batches_are_rounded_up_by_little():
    for rows in [*range(1, 300), 10**6 + 1]:
        (limit,) = limits_of((Sweep(print, 10**9),), [Job({}, (Feed(rows, {}),))])
        assert rows <= limit <= max(rows + 7, 1.13 * rows)


def test_a_row_adds_up_in_one_order_whatever_the_batch_and_the_shape():
    def column_tilings(batch_size, resident):
        case = training_job((300, 1), batch_size, xpnet.SGD(), batch_size=batch_size)
        (plan,) = program_for(*case, resident).plans
        return tuple(
            tiling.columns
            for stage, tiling in plan.tilings.items()
            if any(node.op in REDUCTIONS and node.value == 1 for node in stage.nodes)
        )

    (only,) = {column_tilings(*case) for case in itertools.product((1, 500), (True, False))}
    assert only


@pytest.mark.parametrize("resident", [True, False])
def test_buffers_that_are_alive_together_do_not_overlap(resident):
    for seed in range(6):
        for plan in program_for(*random_job(seed), resident).plans:
            spans = []
            for stage in plan.stages:
                for node in stage.saves:
                    _, offset, _, size, parts = plan.buffers[node]
                    last = max(reader.level for reader in plan.stages if node in reader.reads)
                    spans.append(
                        (stage.level, last, offset, offset + size * parts * node.dtype.itemsize)
                    )
            assert max(span[3] for span in spans) <= plan.size
            for a, b in itertools.combinations(spans, 2):
                assert a[1] < b[0] or b[1] < a[0] or a[3] <= b[2] or b[3] <= a[2]
