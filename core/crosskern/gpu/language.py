"""A kernel language: how its templates are rendered, and how a formula is printed in it."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jinja2

from ..ir.dtypes import FLOAT32, INT32, DType
from ..ir.formulas import Formula, Instruction
from .dispatch import Kernel

_ROUTINES = ("pow", "mod", "exact_div")  # operations that take many instructions


class Language(ABC):
    """Templates know it by its `name`, which is also their suffix. They read parameters from `p`."""

    name: ClassVar[str]
    statement_prefix: ClassVar[str]  # of a line that is Jinja's

    # Its syntax, as format strings.
    declaration: ClassVar[str]  # of a `name` and a `type`
    binding: ClassVar[str]  # of those and a `value`
    signature: ClassVar[str]  # of a `name`, its `parameters` and the `type` that it returns
    selection: ClassVar[str]  # of a condition, the value if it holds, and the other
    integer: ClassVar[str]  # a literal of the parameters' type
    implicit: ClassVar[dict[str, str]] = {}  # what every function must be handed, and its type

    def __init__(self, package: str, folder: str) -> None:
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(package, folder),
            undefined=jinja2.StrictUndefined,
            line_statement_prefix=self.statement_prefix,
        )
        self._templates.globals[self.name] = self

    @abstractmethod
    def type(self, dtype: DType) -> str:
        """What a value of `dtype` is computed in."""

    @abstractmethod
    def operation(self, op: str, dtype: DType, *arguments: str) -> str:
        """`op` on arguments of `dtype`."""

    @abstractmethod
    def neutral(self, kind: str, dtype: DType) -> str:
        """What a sum, a product or a maximum starts from."""

    @abstractmethod
    def constant(self, number: int, dtype: DType) -> str:
        """From its bits in the parameters."""

    @abstractmethod
    def cast(self, text: str, source: DType, target: DType) -> str: ...

    @abstractmethod
    def bitcast(self, text: str, source: DType, target: DType) -> str: ...

    def source(self, kernel: Kernel, **facts: Any) -> str:
        """`facts` are about the device."""
        template = self._templates.get_template(f"{kernel.template}.{self.name}")
        text = template.render(vars(kernel) | dict(kernel.options), THREADS=kernel.threads, **facts)
        literals = {f"p.{name}": self.integer.format(value) for name, value in kernel.baked}
        return re.sub(r"\bp\.\w+", lambda match: literals.get(match[0], match[0]), text)

    def instruction(self, instruction: Instruction, formula: Formula) -> str:
        arguments = [f"v{position}" for position in instruction.arguments]
        match instruction.op:
            case "constant":
                return self.constant(instruction.number, instruction.dtype)
            case "operand" | "total":
                return f"{instruction.op}{instruction.number}"
            case "count":
                return self.cast("count", INT32, FLOAT32)
            case "select":
                return self.selection.format(*arguments)
        source = formula[instruction.arguments[0]].dtype
        if instruction.op == "cast":
            return self.cast(arguments[0], source, instruction.dtype)
        if instruction.op == "bitcast":
            return self.bitcast(arguments[0], source, instruction.dtype)
        return self.operation(instruction.op, source, *arguments)

    def fold(self, kind: str, dtype: DType, total: str, term: str) -> str:
        """One step of a sum, a product or a maximum."""
        return self.operation({"sum": "add", "product": "mul"}.get(kind, "max"), dtype, total, term)

    @staticmethod
    def leaves(formula: Formula, op: str) -> dict[int, DType]:
        """The numbers and types of the operands, or of the totals, that the formula reads."""
        return dict(sorted((step.number, step.dtype) for step in formula if step.op == op))

    @staticmethod
    def is_long(formula: Formula) -> bool:
        """Whether its code is too long for a `compact` kernel to repeat."""
        return len(formula) > 12 or any(step.op in _ROUTINES or step.dtype.itemsize == 8 for step in formula)

    def function(self, formula: Formula, name: str) -> str:
        """A function of the operands that it reads, then the totals that it reads, then any count."""
        types = dict(self.implicit)
        for op in "operand", "total":
            types |= {f"{op}{n}": self.type(dtype) for n, dtype in self.leaves(formula, op).items()}
        if self.leaves(formula, "count"):
            types["count"] = self.type(INT32)
        parameters = ", ".join(self.declaration.format(name=n, type=type) for n, type in types.items())
        lines = [
            self.binding.format(
                name=f"v{n}", type=self.type(step.dtype), value=self.instruction(step, formula)
            )
            for n, step in enumerate(formula)
        ]
        head = self.signature.format(name=name, parameters=parameters, type=self.type(formula[-1].dtype))
        return "\n    ".join([head + " {", *lines, f"return v{len(formula) - 1};"]) + "\n}"

    def call(
        self, formula: Formula, name: str, lane: int | str, total: str = "total{}", count: str = "count"
    ) -> str:
        """A call of `function`, on a lane of the arrays `operand0` and so on."""
        operands = [f"operand{number}[{lane}]" for number in self.leaves(formula, "operand")]
        totals = [total.format(number) for number in self.leaves(formula, "total")]
        counts = [count for _ in self.leaves(formula, "count")]
        return f"{name}({', '.join([*self.implicit, *operands, *totals, *counts])})"
