"""Holds a user's kernels to their run as Python, and an operator's implementations to its definition."""

from collections.abc import Sequence

import numpy as np

from ...api.operators import Audit
from ...ir.code import Custom
from ...ir.dtypes import Array
from ...ir.flow import depends_on_order
from ...ir.graph import Node
from ...ir.sizes import Bound
from ...reference.hazards import Hazards
from ...reference.interpreter import interpret
from .comparison import Comparison, compare, compare_roughly, rough_tolerance
from .report import Fault, Findings
from .tolerances import of_sum


def compare_kernel(
    node: Node, operands: Sequence[Array], results: Sequence[Array], bound: Bound, findings: Findings
) -> Comparison:
    """Of the worst output. What follows from an atomic's old value may be anything."""
    assert isinstance(node.primitive, Custom)
    expected = interpret(node, operands, bound, hazards := Hazards())
    if hazard := hazards.race or hazards.unwritten:
        findings.hazard = findings.hazard or Fault("race", node.origins, f"{node.label}: {hazard}")
    open_ = depends_on_order(node.primitive.code.body)
    exempt = {memory.view - len(operands) for memory in open_ if memory.space == "output"}
    findings.depends_on_order |= bool(exempt or hazards.sums)

    def compared(number: int) -> Comparison:
        sizes, terms = np.zeros(expected[number].shape), 0
        for (output, at), (count, size) in hazards.sums.items():
            if output == number:
                sizes[at], terms = size, max(terms, int(count))
        allowed = rough_tolerance(expected[number]) + (of_sum(expected[number], sizes, terms) if terms else 0)
        return compare(results[number], expected[number], np.inf if number in exempt else allowed)

    return max(map(compared, range(len(results))), key=lambda comparison: comparison.share)


def first_departure(audit: Audit) -> Fault | None:
    for name, actual, expected in audit.pairs:
        if not isinstance(actual, np.ndarray):
            problem = f"it gives {actual} for {expected}"
        elif (comparison := compare_roughly(actual, expected)).wrong:
            problem = str(comparison)
        else:
            continue
        text = f"the implementation of {name} differs from its definition: {problem}"
        return Fault("implementation", (name,), text)
    return None
