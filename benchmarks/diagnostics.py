"""The share of the engine's time that goes to diagnostics, over five epochs of each workload."""

from time import perf_counter
from unittest.mock import patch

from benchmarks import training_cases as cases
from chainrule.engine.fitting.rows import Rows
from chainrule.engine.graph import Graph
from chainrule.engine.graph.network import Network
from chainrule.engine.inspection.diagnostics import Probe
from chainrule.engine.layers import InputLayer, Layer
from chainrule.engine.runtime.threads import using_threads
from chainrule.engine.training import Recipe, Trainer
from chainrule.engine.warm_up import warm_up
from chainrule.settings import Settings
from chainrule_workers.cores import Machine


def timed(method, times):
    def run(*arguments):
        started = perf_counter()
        method(*arguments)
        times.append(perf_counter() - started)

    return run


def share(case):
    layers = map(Layer.from_keras, case.settings["layers"])
    graph = Graph.sequential([InputLayer(shape=case.x.shape[1:]), *layers])
    recipe = Recipe(loss=case.settings["loss"], batch_size=case.settings["batch_size"], epochs=5)
    threads = Machine.detect(Settings()).threads_for(graph.step_work(recipe.batch_size))
    network, times = Network.initial(graph, 0), []
    methods = {name: timed(getattr(Probe, name), times) for name in ("__init__", "look", "judge")}
    with using_threads(threads), patch.multiple(Probe, **methods):
        started = perf_counter()
        trainer = Trainer(network, recipe, Rows(case.x, case.y))
        list(trainer.run())
        trainer.finish()
        return len(trainer.snapshots), sum(times) / (perf_counter() - started)


if __name__ == "__main__":
    warm_up()
    print("| Workload | Snapshots | Share of the time |\n|---|---|---|")
    for case in cases.workloads():
        print("| {} | {} | {:.1%} |".format(case.name, *share(case)))
