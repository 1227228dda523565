"""Looking at plans."""

from crosskern.runtime import selection


def recorded_plans(monkeypatch):
    """The graphs that `reference` is given to compile, from now on."""
    backend, graphs = selection.named("reference"), []
    compile_ = backend.compile

    def recording(graph, *args, **kwargs):
        graphs.append(graph)
        return compile_(graph, *args, **kwargs)

    monkeypatch.setattr(backend, "compile", recording)
    return graphs


def arithmetic(graph):
    return {e.op for node in graph.nodes for root in node.primitive.expressions for e in root.walk()}
