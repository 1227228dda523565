"""A token at a new length costs little Python. Calls are counted, since times are not steady."""

import cProfile
import gc

import crosskern as ck
from crosskern.gpu import host
from crosskern.gpu.host import wait_until
from crosskern.runtime.segments import Binding
from crosskern_webgpu import native
from tests.decoders import blank_cache, cache_of, decoder, step_feeds

# With two layers, and for each further one, which has 11 steps and two tensors to take and give.
# OpenCL must launch each kernel by a call of its own.
MOST_CALLS = {"cpu": (500, 22), "webgpu": (1250, 32), "opencl": (1000, 55)}


def started(backend, layers):
    """After a prompt, with room for some tokens, and far enough on that the next length is expected."""
    model = ck.load(decoder("grouped", layers), backend=backend)
    cache = blank_cache(model)
    for count in 17, 4, 1, 1, 1:
        cache = cache_of(model.run(step_feeds(cache, count)))
    return model, cache


def calls_for_a_token(backend, layers, monkeypatch):
    model, cache = started(backend, layers)
    feeds, profile = step_feeds(cache, 1), cProfile.Profile()

    def wait_uncounted(is_done, spins):
        profile.disable()
        wait_until(is_done, spins=spins)
        profile.enable()

    with monkeypatch.context() as patch:
        patch.setattr(host, "wait_until", wait_uncounted)
        gc.collect()  # or the finalizers of what earlier tests dropped might count
        with profile:
            model.run(feeds)
    return sum(entry.callcount for entry in profile.getstats())


def assert_few_calls(backend, monkeypatch):
    most, each_layer = MOST_CALLS[backend]
    shallow, deep = (calls_for_a_token(backend, layers, monkeypatch) for layers in (2, 6))
    assert shallow <= most and deep - shallow <= 4 * each_layer


def test_a_token_takes_calls_for_its_tensors_but_not_for_its_steps(monkeypatch):
    assert_few_calls("cpu", monkeypatch)


def test_a_token_takes_few_calls_on_a_gpu(gpu, monkeypatch):
    assert_few_calls(gpu, monkeypatch)


def test_webgpu_encodes_the_next_token_after_it_has_submitted_this_one(monkeypatch):
    (model, cache), events = started("webgpu", 2), []
    record, submit, bind_group = native.Pass.record, native.submit, native.bind_group
    monkeypatch.setattr(native.Pass, "record", lambda *given: events.append("record") or record(*given))
    monkeypatch.setattr(native, "submit", lambda *given: events.append("submit") or submit(*given))
    monkeypatch.setattr(native, "bind_group", lambda *given: events.append("bind") or bind_group(*given))
    for _ in range(4):
        cache = cache_of(model.run(step_feeds(cache, 1)))
    assert events == ["record", "submit", "submit", "record"] * 4  # the first two are for the lengths


def test_the_bindings_of_past_lengths_do_not_pile_up():
    def alive():
        gc.collect()
        return sum(type(thing) is Binding and bool(thing.growths) for thing in gc.get_objects())

    before, (model, cache) = alive(), started("cpu", 1)
    for _ in range(20):
        cache = cache_of(model.run(step_feeds(cache, 1)))
    assert alive() - before == 2
