"""A WebGPU device whose compiler takes every float to be finite, as Metal's may, and makes the worst of it.

A comparison that meets an infinity or a NaN gives the wrong answer, and such a constant becomes 0.
"""

import re

from crosskern_webgpu.device import Device

_COMPARISON = re.compile(
    r" (?:[<>]=?|[=!]=) "
)  # the shaders put spaces around these, and not around a type's <>
_BEFORE = re.compile(r"(?:[,;{]|[^=!<>]= |&&|\|\||\bif|\bwhile|\breturn)$")
_AFTER = re.compile(r"[,;{]|&&|\|\|")
_VECTOR = re.compile(r"\s*(?:vec\d|Long\()")
_NOT_FINITE = re.compile(r"(?:float_of|bitcast<f32>)\(0x[7f]f[89a-f][0-9a-f]{5}u\)")

_PRELUDE = """
fn is_spoilt(x: f32) -> bool {
    return (bitcast<u32>(x) & (0x7f800000u ^ u32(p.number >> 31u))) == 0x7f800000u;
}
"""


def _operand_start(text, end):
    depth = 0
    for at in range(end, 0, -1):
        if not depth and (text[at - 1] in "([" or _BEFORE.search(text, max(at - 8, 0), at)):
            return at
        depth += (text[at - 1] in ")]") - (text[at - 1] in "([")
    return 0


def _operand_end(text, start):
    depth = 0
    for at in range(start, len(text)):
        if not depth and (text[at] in ")]" or _AFTER.match(text, at)):
            return at
        depth += (text[at] in "([") - (text[at] in ")]")
    return len(text)


def assuming_finite(source):
    text = _NOT_FINITE.sub("0.0", re.sub("//.*", "", source))
    for number in reversed(
        range(len(_COMPARISON.findall(text)))
    ):  # so that no edit moves one that is to come
        found = list(_COMPARISON.finditer(text))[number]
        start, end = _operand_start(text, found.start()), _operand_end(text, found.end())
        left, right = text[start : found.start()], text[found.end() : end]
        if not (_VECTOR.match(right) or text[:start].endswith("all(")):
            spoilt = f"(is_spoilt(f32({left})) | is_spoilt(f32({right})))"
            text = f"{text[:start]} (({text[start:end]}) != {spoilt}) {text[end:]}"
    return text + _PRELUDE


class FiniteDevice(Device):
    def source(self, kernel):
        return assuming_finite(super().source(kernel))
