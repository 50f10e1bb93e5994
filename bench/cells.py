"""Benchmarks of cells in a running session."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean, median

from clients import Kernel, WrongResult, expect
from report import Row, cost, interleave, percentile, speedup, timed
from servers import Bench, Server

JUPYTER, FLOOR = "jupyter_server", "bare ZeroMQ"


def round_trip(kernel: Kernel) -> float:
    return timed(lambda: kernel.check("1+1", 2))


def compare_round_trips(bench: Bench, *turns: Callable[[], float]) -> list[list[float]]:
    interleave(1, *turns, block=bench.size(20, 3))  # warm-up
    bench.await_quiet()
    return interleave(bench.size(20, 2), *turns, block=25)


def latency(bench: Bench) -> Iterator[Row]:
    with bench.cellblock.kernel() as boxed, bench.jupyter.kernel() as plain, bench.floor() as bare:
        turns = (partial(round_trip, kernel) for kernel in (boxed, plain, bare))
        samples = compare_round_trips(bench, *turns)
    for percent, most in (50, 1.5), (99, None):
        ours, jupyter, floor = (percentile(times, percent) for times in samples)
        yield speedup(f"`1+1` round trip, p{percent}", ours, JUPYTER, jupyter, 1)
        yield cost(f"`1+1` round trip, p{percent}", ours, FLOOR, floor, most)


def variables(bench: Bench) -> Iterator[Row]:
    values = ["{}", "'text {}'", "[{}, 1, 2]", "{{'key': {}}}", "{} / 7"]
    with bench.cellblock.kernel() as full, bench.cellblock.kernel() as empty:
        full.run("\n".join(f"v{n} = {values[n % len(values)].format(n)}" for n in range(1000)))
        stored = bench.cellblock.call("GET", f"/v1/sessions/{full.id}/variables")
        expect(len(stored["variables"]), 1000)
        samples = compare_round_trips(bench, partial(round_trip, full), partial(round_trip, empty))
    many, none = map(median, samples)
    yield cost("`1+1` with 1,000 variables, p50", many, "none defined", none, 1.5)


def output(bench: Bench) -> Iterator[Row]:
    lines, flushes, size = bench.size((100_000, 20_000, 50), (5000, 500, 2))
    cases = [
        (
            f"{lines:,} prints of 100 bytes",
            f"for n in range({lines}): print(f'{{n:99}}')",
            "".join(f"{n:99}\n" for n in range(lines)),
            None,
        ),
        (
            f"{flushes:,} flushed prints",
            f"for n in range({flushes}): print(n, flush=True)",
            "".join(f"{n}\n" for n in range(flushes)),
            10,
        ),
        (
            f"A {size} MB output",
            f"print(('x' * 99 + '\\n') * {size * 10_000}, end='')",
            ("x" * 99 + "\n") * size * 10_000,
            1,
        ),
    ]

    def turn(kernel: Kernel, code: str, wanted: str) -> float:
        printed: list[str] = []
        bench.await_quiet()
        seconds = timed(lambda: printed.append(kernel.run(code).stdout))
        expect(len(printed[0]), len(wanted))
        expect(printed[0], wanted)
        return seconds

    with bench.cellblock.kernel() as boxed, bench.jupyter.kernel() as plain:
        for kernel in boxed, plain:
            round_trip(kernel)
        for measure, code, wanted, least in cases:
            turns = (partial(turn, kernel, code, wanted) for kernel in (boxed, plain))
            ours, theirs = map(median, interleave(bench.size(3, 1), *turns))
            yield speedup(measure, ours, JUPYTER, theirs, least)


WORKLOAD_SETUP = """
import io, matplotlib.pyplot as plt, numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
rng = np.random.default_rng(1)
facts = pd.DataFrame({"key": rng.integers(0, rows // 20, rows), "value": rng.integers(0, 99, rows)})
names = pd.DataFrame({"key": rng.permutation(rows // 20), "weight": rng.integers(0, 9, rows // 20)})
features = rng.normal(size=(rows // 10, 20))
labels = features[:, 0] + rng.normal(size=rows // 10) > 0

def plot():
    figure, axes = plt.subplots()
    axes.scatter(features[:5000, 0], features[:5000, 1])
    figure.savefig(png := io.BytesIO(), format="png")
    plt.close(figure)
    return len(png.getvalue())
"""
WORKLOADS = {
    "Group-by": "int(facts.groupby('key')['value'].agg(['sum', 'max', 'mean'])['max'].sum())",
    "Join": "int(facts.merge(names, on='key')['weight'].sum())",
    "Array allocation": "sum(int((np.ones(rows * 4) * n).sum()) for n in range(5))",
    "Model fit": "round(LogisticRegression().fit(features, labels).score(features, labels), 3)",
    "Plot": "plot()",
}


def workloads(bench: Bench) -> Iterator[Row]:
    def turn(kernel: Kernel, code: str, wanted: str | None) -> float:
        bench.await_quiet()
        return timed(lambda: expect(kernel.run(code).value, wanted))

    def after_step(code: str, wanted: str | None) -> float:
        bench.cellblock.await_step(stepped.id)
        return turn(stepped, code, wanted)

    medians = []
    with (
        bench.stepless.kernel() as boxed,
        bench.cellblock.kernel() as stepped,
        bench.floor() as bare,
    ):
        for kernel in boxed, stepped, bare:
            kernel.run(f"rows = {bench.size(2_000_000, 50_000)}{WORKLOAD_SETUP}")
        for measure, code in WORKLOADS.items():
            wanted = bare.run(code).value
            if wanted is None:
                raise WrongResult(f"{code} has no value to compare")
            for kernel in boxed, stepped:
                turn(kernel, code, wanted)
            turns = [partial(turn, kernel, code, wanted) for kernel in (boxed, bare)]
            samples = interleave(bench.size(5, 1), *turns)
            samples += interleave(bench.size(5, 1), partial(after_step, code, wanted))
            ours, theirs, after = map(median, samples)
            medians.append((ours, theirs, after))
            yield cost(measure, ours, FLOOR, theirs, None)
            yield cost("The same, just after an undo step", after, FLOOR, theirs, None)
    ours, theirs, after = map(geometric_mean, zip(*medians, strict=True))
    yield cost("Geometric mean of these five", ours, FLOOR, theirs, 1.25)
    yield cost("The same, just after an undo step", after, FLOOR, theirs, 1.25)


def post_cell(server: Server, session: str, **options: bool) -> None:
    reply = server.post(session, "execute", code="1+1", **options)
    expect(reply["status"], "ok")
    expect([item["data"]["text/plain"] for item in reply["outputs"]], ["2"])


def execute(bench: Bench) -> Iterator[Row]:
    server = bench.cellblock
    post = partial(post_cell, server)
    with server.kernel() as kernel, server.kernel() as agent:
        # The agent's session has no WebSocket to feed.
        agent.socket.close()
        over_http = partial(timed, partial(post, agent.id))
        samples = compare_round_trips(bench, over_http, partial(round_trip, kernel))
        http, socket = map(median, samples)
        yield cost("`execute` over HTTP, p50", http, "the WebSocket", socket, 1.2)
        atomic = [timed(partial(post, agent.id, atomic=True)) for _ in range(bench.size(15, 2))]
        yield cost("The same with `atomic`", median(atomic), "without", http, None)
