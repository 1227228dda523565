"""What a user's kernel can get wrong, and how it is told."""

import linecache
import math
import sys
import textwrap

import numpy as np
import pytest

import crosskern as ck
from crosskern import lang
from crosskern.runtime import selection
from tests.arrays import assert_equal, values

X = values(8)
OUT = ck.Spec((8,), "float32")


def halved(value):
    return value / 2


def written(body):
    """A kernel of `x` and `y`. The line that is marked `#!` is at fault."""
    text = "def faulty(x, y):\n    (i,) = lang.index()\n" + textwrap.indent(
        textwrap.dedent(body).strip(), "    "
    )
    name = f"<kernel {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    names = {"lang": lang, "math": math, "np": np, "TABLE": np.eye(2), "GAINS": {0: 1}, "halved": halved}
    exec(compile(text, name, "exec"), names)
    [(number, line)] = [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if "#!" in line] or [
        (0, "")
    ]
    return ck.kernel(names["faulty"]), f"{name}, line {number}: `{line}`"


OUT_OF_RANGE = {
    "a load past the end": "y[i] = x[i + 1] #!",
    "a negative index": "y[i] = 1\ny[i] = x[i - 1] #!",
    "a constant one": "y[i] = x[-1] #!",
    "a store": "y[i * 100_000_000] = 1 #!",
    "one that only int64 holds": "y[i] = x[np.int64(i) << 32] #!",
    "an atomic": "lang.atomic_add(y, i + 7, 1) #!",
    "an unused load": "x[i + 8] #!",
    "a private array": "a = lang.array(4, 'int32')\na[i] = 1 #!",
    "one axis of two": "a = lang.array((4, 4), 'int32')\ny[i] = a[0, i] #!",
    "a tuple": "y[i] = (1, 2, 3)[i - 1] #!",
    "a search that runs off": "while x[i] < 100: #!\n    i += 1",
    "before a barrier": "s = lang.shared(7, 'f4')\ns[i] = 1 #!\nlang.barrier()\ny[i] = s[0]",
    "the first of two lines": "a = x[i + 1] #!\ny[i] = a + x[i - 1]",
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range(name, backend):
    kernel, line = written(OUT_OF_RANGE[name])
    with pytest.raises(ck.InvalidArgument) as caught:
        kernel(X, out=OUT, workgroup=(8,), backend=backend)
    assert str(caught.value) == f"faulty: an index is out of range in {line}"


def test_a_bad_index_corrupts_nothing_and_is_raised_when_the_result_is_read(backend):
    @ck.kernel
    def poke(where, y):
        y[where[lang.index()]] = 7

    bystander = ck.tensor(np.zeros(64, "f4"), backend=backend)
    with pytest.raises(ck.InvalidArgument, match=r"^poke: an index"):
        (
            poke(ck.tensor(np.arange(-999, 999, dtype="i4"), backend=backend), out=OUT, grid=(1998,)) + 1
        ).numpy()
    assert not bystander.numpy().any()
    assert_equal(poke(np.int32([1]), out=OUT, grid=(1,), backend=backend), np.eye(8, dtype="f4")[1] * 7)


REFUSED = {
    "if i < 4:\n    lang.barrier() #!": "may miss a barrier",
    "if x[0] > 0:\n    lang.barrier() #!": "may miss a barrier",
    "if i > 3:\n    return\nlang.barrier() #!": "may miss a barrier",
    "for k in range(i):\n    lang.barrier() #!": "may miss a barrier",
    "for k in range(4):\n    lang.barrier() #!\n    if i == k:\n        break": "may miss a barrier",
    "n = 1\nif i:\n    n = 2\nwhile n > 0:\n    lang.barrier() #!\n    n -= 1": "may miss a barrier",
    "try: #!\n    pass\nfinally:\n    pass": "`try`",
    "y[i] = sum([x[i], 1]) #!": "a list",
    "if False:\n    import os #!": "`import`",
    "assert i < 8 #!": "`assert`",
    "y[i] = (lambda: 1)() #!": "`lambda`",
    "y[i] = np.sum(x) #!": "cannot call sum",
    "y[i] = x.sum() #!": "has no .sum",
    "y[i] = x[1:3] #!": "expected a number",
    "for value in x: #!\n    pass": "is an array",
    "x[i] = 1 #!": "read-only",
    "y[i, i] = 1 #!": "1 axes and gets 2",
    "y[i] = x[i / 2] #!": "an index is float32",
    "y[i] = np.uint32(i) + i #!": "mixes int32 and uint32",
    "y[i] = i * 2654435761 #!": "does not fit int32",
    "y[i] = np.float64(i) #!": "no float64",
    "y[i] = x[i] & 1 #!": "bitwise",
    "a = i\na = x[i] #!\ny[i] = a": "one type",
    "if i:\n    a = 1\ny[i] = a #!": "may have no value",
    "y[i] = nothing #!": "not defined",
    "y[i] = 1 / 0 #!": "division by zero",
    "s = lang.shared(4097, 'f4') #!": "16,384",
    "s = lang.shared(x.shape, 'f4') #!": "at compile time",
    "lang.atomic_add(x, i, 1) #!": "an output or a shared array",
}


@pytest.mark.parametrize("body", REFUSED)
def test_a_refusal_quotes_the_line(body, backend):
    kernel, line = written(body)
    with pytest.raises(ck.Error, match=f"^faulty: .*{REFUSED[body]}") as caught:
        kernel(X, out=OUT, workgroup=(8,), backend=backend)
    assert str(caught.value).endswith(line)


# Python would run each of these, and mean something else.
MISLEADING = {
    "return x[i] * 2 #!": "expected a store in an output",
    "y = x[i] * 2 #!": "y is an output and gets a number",
    "lang.barrier #!": "does nothing",
    "y[i] == 1 #!": "does nothing",
    "y[i] = (i > 0) is True #!": "expected `==`",
    "y[i] = lang.index() == 0 #!": "two numbers, or two tuples",
    "y[i] = i != 'one' #!": "two numbers, or two tuples",
    "y[i] = i in range(2) #!": "expected a tuple",
    "y[i] = x[i] * x #!": "gets the array x",
    "y[i] = (TABLE[0] * 2)[0] #!": "gets the table",
    "y[i] = (TABLE[0][:1] + TABLE[1][:1])[0] #!": "gets the table",
    "y[i] = TABLE[:, 1][0] #!": "expected a number",
    "y[i] = 1 if TABLE[0] else 2 #!": "tests a table",
    "y[i] = np.random == np.linalg #!": "gets an object",
    "y[i] = 1 if np.random else 2 #!": "cannot test an object",
    "y[i] = math.sqr(2) #!": ".sqr is not defined",
    "y[i] = max(i, 1, key=abs) #!": "max gets key",
    "for k in reversed(range(i)): #!\n    pass": "known only at run time",
    "if range(i): #!\n    y[i] = 1": "known only at run time",
    "y[i] = range(i) == range(0) #!": "gets a range",
    "if i == 2:\n    GAINS[0] = 5 #!\ny[i] = GAINS[0]": "expected an output, lang.array",
    "gains = GAINS\ngains[0] += i #!": "expected an output, lang.array",
    "y[i] = GAINS[i] #!": "expected a tuple to index",
    "y[i] = x[lang.index() + 1] #!": "expected one of its items",
    "a = i\na = 0.5 #!\ny[i] = a": "such as float",
    "y[i] = np.finfo(x.dtype).min #!": "cannot call np.finfo",
    "y[i] = round(x[i]) #!": "cannot call round",
    "print(np.round(x[i])) #!": "cannot call round",
    "y[i] = math.lgamma(x[i]) #!": "math.lgamma gets a run-time number",
    "print(x[i + 8]) #!": "out of range",
}


@pytest.mark.parametrize("body", MISLEADING)
def test_what_would_mislead_is_refused(body):
    kernel, line = written(body)
    with pytest.raises(ck.Error, match=f"^faulty: .*{MISLEADING[body]}") as caught:
        kernel(X, out=OUT, backend="reference")
    assert str(caught.value).endswith(line)


def test_shared_memory_needs_a_workgroup():
    with pytest.raises(ck.InvalidArgument, match="workgroup is missing"):
        written("lang.barrier()")[0](X, out=OUT)


def test_threads_may_leave_after_the_last_barrier(backend):
    body = """
        s = lang.shared(4, "f4")
        if lang.group_index()[0] == 1:
            return
        s[i] = x[i]
        lang.barrier()
        if i > 1:
            return
        y[i] = s[3 - i]
    """
    assert_equal(written(body)[0](X, out=OUT, workgroup=(4,), backend=backend), np.pad(X[3:1:-1], (0, 6)))


def test_names_of_the_target_languages(backend):
    @ck.kernel
    def main(kernel, float4, *, p):
        (local,) = lang.index()
        fn, var, select, M_PI, __x, größe, fn_1 = (
            local,
            local + 1,
            local + 2,
            local + 3,
            local + 4,
            local + 5,
            local + 6,
        )
        float4[local] = kernel[local] * 0 + fn + var + select + M_PI + __x + größe + fn_1 + p

    assert_equal(main(X, out=OUT, p=1, backend=backend), np.arange(8, dtype="f4") * 7 + 22)


def test_a_long_loop_is_right_or_an_error(compiling_backend):
    @ck.kernel
    def collatz(y, *, rounds):
        n = np.uint32(27)
        for _ in range(rounds):
            n = n * 3 + 1 if n & 1 else n >> 1
            y[0] += 1

    def run(rounds):
        return collatz(out=ck.Spec((1,), "int32"), rounds=rounds, backend=compiling_backend).item()

    assert run(60_000) == 60_000
    try:
        assert run(70_000) == 70_000
    except ck.Unsupported as error:  # only some releases of Mesa's software driver cut this loop short
        assert "llvmpipe" in selection.named(compiling_backend).device
        assert str(error).startswith("collatz: ") and "65,535 rounds" in str(error)


def report_on(body, backends=("cpu",)):
    kernel, line = written(body)
    return ck.check(lambda x: kernel(x, out=OUT, workgroup=(4,)), [X], backends=backends), line


@pytest.mark.parametrize(
    ("body", "hazard"),
    [
        ("y[i // 2] += x[i] #!", "data race on y[0]"),
        ("y[i] = 1\nlang.barrier()\nif i == 4:\n    y[0] = 2 #!", "data race on y[0]"),
        ("lang.atomic_add(y, 0, 1)\nif i == 7:\n    y[1] = y[0] #!", "data race on y[0]"),
        ("s = lang.shared(4, 'f4')\ns[i % 4] = x[i]\ny[i] = s[3 - i % 4] #!", "data race on the shared"),
        ("s = lang.shared(5, 'f4')\ns[i % 4] = 1\nlang.barrier()\ny[i] = s[4] #!", "before it is written"),
    ],
)
def test_check_names_a_hazard_by_its_line(body, hazard):
    report, line = report_on(body)
    assert not report.ok
    assert hazard in str(report) and line in str(report)


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i]\nlang.barrier()\nt = y[i ^ 1]\nlang.barrier()\ny[i] = t",
        "lang.atomic_add(y, 0, x[i] + 1e6 * (i % 2 - 0.5))",
        "if i < 7:\n    y[int(lang.atomic_add(y, 7, 1))] = 0 if i < 0 else x[i]",
    ],
    ids=["barriers", "a sum that cancels", "compaction"],
)
def test_check_allows_for_the_order_of_threads(body, compiling_backend):
    report, _ = report_on(body, [compiling_backend])
    assert report.ok, report


def test_reference_can_be_debugged(capsys, monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(int(sys._getframe(1).f_locals["twice"])))
    kernel, _ = written("twice = 2 * i\nif i == 3:\n    print(f'at {i}:', twice / 4)\n    breakpoint()")
    for backend in "cpu", "reference":
        kernel(X, out=OUT, backend=backend)
    assert (capsys.readouterr().out, seen) == ("at 3: 1.5\n", [6])


@pytest.mark.parametrize("ending", ["", "lang.barrier()"])
def test_a_print_may_call_helpers_and_pythons_own_functions(ending, capsys):
    shown = "halved(i), str(i) + '!', round(i / 7, 2), sorted(halved(-k) for k in range(i))"
    written(f"if i == 3:\n    print({shown})\n{ending}")[0](X, out=OUT, workgroup=4, backend="reference")
    assert capsys.readouterr().out == "1.5 3! 0.43 [-1.0, -0.5, 0.0]\n"
