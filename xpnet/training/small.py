"""Which jobs end before a compiler would, so that "auto" runs them eagerly on the CPU.

Work is counted in rows times parameters. No rule here depends on timing or on what is cached.
"""

SMALL_STEPS, SMALL_WORK = 250, 10**8
TINY_STEPS, TINY_EPOCH = 500, 2 * 10**5


def is_small(work: int, steps: int = 1) -> bool:
    """Whether a job is small, given all of its work and steps."""
    return steps < SMALL_STEPS and work < SMALL_WORK


def is_tiny(epoch_work: int, steps: int = 1) -> bool:
    """The rule for an estimator's fit, which a search repeats so often that compiling soon pays.

    Only a tiny data set stays eager, though for more steps.
    """
    return steps < TINY_STEPS and epoch_work < TINY_EPOCH
