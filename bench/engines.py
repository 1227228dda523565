"""The ways to run a case: crosskern's and its peers', from the host or resident, in float32 or float16."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import crosskern as ck
from bench import networks, openvino, peers, pytorch, torch_networks
from bench.arrays import TOLERANCE, Array, Feeds, Runner, cosine_error, relative_error
from bench.cases import Case, runner
from bench.compare import Engines, Entry

# An engine that records its first runs and replays them could answer one repeated input from memory.
CHECKED_INPUTS = 3
BACKENDS = "opencl", "webgpu", "cpu"


@dataclass(frozen=True)
class Exam:
    """Inputs, and what ONNX Runtime's CPU provider makes of them in float32."""

    inputs: list[Feeds]
    expected: list[Array]
    distance: Callable[[Array, Array], float] = relative_error
    tolerance: float = TOLERANCE

    @staticmethod
    def of(feeds: Callable[[int], Feeds], referee: Runner) -> "Exam":
        inputs = list(map(feeds, range(CHECKED_INPUTS)))
        return Exam(inputs, list(map(referee, inputs)))

    def error(self, run: Runner) -> float:
        return max(map(self.distance, map(run, self.inputs), self.expected))


def on_cpu(case: Case) -> Engines:
    return _on_cpu(case, exam_for(case))


def model_on_cpu(case: Case) -> Engines:
    exam = exam_for(case)
    engines = dict(_on_cpu(case, exam))
    if not torch_networks.is_convolutional(case.model):
        engines["ORT fused"] = lambda: from_host(_referee(_upgraded(case)), exam)
    return engines | {
        "OpenVINO": lambda: from_host(openvino.cpu(case.model, exam.inputs[0], threads=case.threads), exam)
    }


def on_webgpu(case: Case) -> Engines:
    exam = exam_for(case)
    return {"webgpu": lambda: from_host(case.on_backend("webgpu"), exam), **_ort_webgpu(case, exam)}


def model_on_webgpu(case: Case, torch_device: str = "cuda") -> Engines:
    exam = exam_for(case)
    engines = {**_on_gpu(case, "webgpu", exam), **_ort_webgpu(case, exam)}
    if not torch_networks.is_convolutional(case.model):
        engines["ORT fused"] = lambda: _captured(_upgraded(case), exam)
    return engines | _in_pytorch(case, exam, pytorch.Placement(torch_device))


def model_on_every_backend(case: Case) -> Engines:
    exam = exam_for(case)
    on_cpu = {"cpu": lambda: from_host(case.on_backend("cpu"), exam)}
    return {**_on_gpu(case, "opencl", exam), **_on_gpu(case, "webgpu", exam), **on_cpu}


def half_model_on_gpu(case: Case, backends: Sequence[str], torch_device: str = "cuda") -> Engines:
    """In float16, which is checked by its cosine with float32."""
    exam, half = exam_for(case), replace(case, model=networks.half_model(case.model))
    exam = replace(exam, inputs=list(map(networks.half_feeds, exam.inputs)), distance=cosine_error)
    ours = {f"{b} resident": _on_gpu(half, b, exam)[f"{b} resident"] for b in backends}
    return ours | _in_pytorch(case, exam, pytorch.Placement(torch_device, is_half=True))


def _on_gpu(case: Case, backend: str, exam: Exam) -> dict[str, Callable[[], Entry]]:
    # Loaded by the first engine that needs it, so that a failure counts as that engine's.
    model = cache(lambda: ck.load(case.model, backend=backend))
    return {
        backend: lambda: from_host(runner(model()), exam),
        f"{backend} resident": lambda: _resident(model(), exam),
    }


def _in_pytorch(case: Case, exam: Exam, placement: pytorch.Placement) -> dict[str, Callable[[], Entry]]:
    def entry(placement: pytorch.Placement) -> Entry:
        assert case.in_pytorch
        replay = pytorch.Replay(case.in_pytorch(placement), exam.inputs[0], placement)
        return Entry(exam.error(replay.answer), replay.run)

    placements = {"PyTorch": placement}
    if any(array.ndim == 4 for array in exam.inputs[0].values()):
        placements["PyTorch channels last"] = replace(placement, channels_last=True)
    return {name: partial(entry, own) for name, own in placements.items()}


def _referee(case: Case) -> Runner:
    return peers.cpu(case.model, threads=case.threads, sizes=case.sizes)


def exam_for(case: Case) -> Exam:
    return Exam.of(case.feeds, _referee(case))


def _upgraded(case: Case) -> Case:
    return replace(case, model=peers.upgraded(case.model))


def _on_cpu(case: Case, exam: Exam) -> Engines:
    return {
        "cpu": lambda: from_host(case.on_backend("cpu"), exam),
        "ORT CPU": lambda: from_host(_referee(case), exam),
    }


def _ort_webgpu(case: Case, exam: Exam) -> Engines:
    def uncaptured() -> Entry:
        try:
            return from_host(peers.webgpu(case.model, case.sizes), exam)
        except Exception:  # it may need the CPU for some nodes; if the cause was another, it fails again
            session, with_cpu = peers.webgpu_session(case.model, case.sizes)
            return replace(from_host(peers.runner(session), exam), with_cpu=with_cpu)

    return {"ORT WebGPU": uncaptured, "ORT captured": lambda: _captured(case, exam)}


def _captured(case: Case, exam: Exam) -> Entry:
    return from_host(peers.webgpu_captured(case.model, case.sizes, exam.inputs[0], exam.expected[0]), exam)


def from_host(run: Runner, exam: Exam) -> Entry:
    return Entry(exam.error(run), partial(run, exam.inputs[0]), tolerance=exam.tolerance)


def _resident(model: ck.Model, exam: Exam) -> Entry:
    [output] = model.outputs

    def upload(feeds: Feeds) -> dict[str, ck.Tensor]:
        return {name: ck.tensor(array, backend=model.backend) for name, array in feeds.items()}

    tensors = upload(exam.inputs[0])
    error = exam.error(lambda feeds: model.run(upload(feeds))[output].numpy())
    return Entry(error, lambda: model.run(tensors)[output].wait())
