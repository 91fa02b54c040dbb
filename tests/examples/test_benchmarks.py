"""The benchmark's report has what it promises. No time is asserted."""

import functools
import json
import types

import pytest

import chart
import run
from cases import decoding, model_rows, scan_cases, selective_cases, stacked_cache
from harness import contender, timing, workers
from harness.case import SHAPES


@pytest.mark.parametrize(
    "op", [*scan_cases.OPS, "scan_lif", "scan_wkv", "selective_scan", "row_conv", "potential_broad"]
)
@pytest.mark.slow
def test_a_row_has_its_floor_peers_and_target(monkeypatch, tmp_path, capsys, op):
    for name in SHAPES:
        monkeypatch.setitem(SHAPES, name, (9, 3, 1, 1) if "potential" in op else (2, 40, 8))
    monkeypatch.setitem(SHAPES, selective_cases.USUAL, (2, 40, 8))
    name = next(case.name for case in run.all_cases() if case.op == op)
    # Other libraries take long to compile.
    options = ["--only", f"^{name}$", "--peers", "scan|adds|dilated|loop|column"]
    monkeypatch.setattr(timing, "ROTATION_BYTES", 5000)
    monkeypatch.setattr(timing, "WALL_SECONDS", {"cpu": 0, "gpu": 0})
    run.main([*options, "--json", str(tmp_path / "report.json")])
    (row,) = json.loads((tmp_path / "report.json").read_text())["rows"]
    assert row["times_floor"] == pytest.approx(row["both_us"] / row["floor_us"])
    assert row["peers"]
    assert row["peak_mb"] > 0
    assert all("skipped" in peer or peer["both_us"] > 0 for peer in row["peers"].values())
    assert row["target"] in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "scan_lif/8x4x16/float32/time_major",
        "linear_scan/8x4x16/float32/time_major",
        "selective_scan/8x4x16/float32",
        "potential_broad/1x48x1x1/float32",
    ],
)
def test_the_sweep_sets_the_default_beside_plain_jax(monkeypatch, name):
    monkeypatch.setattr(timing, "ROTATION_BYTES", 5000)
    monkeypatch.setattr(timing, "WALL_SECONDS", {"cpu": 0, "gpu": 0})
    row = run.all_rows(bool)[f"sweep/{name}"]()()
    assert row["speed_up"] > 0
    assert all(peer["both_us"] > 0 for peer in row["peers"].values())


@pytest.mark.slow
@pytest.mark.usefixtures("standard_promotion")
def test_a_layer_is_timed_beside_the_peers_that_can_run(monkeypatch):
    def no_module(name):
        raise contender.Skipped(f"no {name}")

    monkeypatch.setattr(model_rows, "gpu_module", no_module)
    row = model_rows.qrnn_layer((2, 9, 4), lambda _: True)()
    assert row["peers"].pop("cuDNN LSTM") == {"skipped": "no torch"}
    assert min(row["both_us"], row["peers"]["Flax LSTM"]["both_us"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["decoding/selective", "prefill/rg_lru", "jvp/linear", "hvp/row"])
def test_serving_and_derivatives_are_timed_beside_plain_jax(monkeypatch, name):
    for shape in SHAPES:
        monkeypatch.setitem(SHAPES, shape, (2, 40, 8))
    monkeypatch.setattr(decoding, "TOKENS", 3)
    monkeypatch.setattr(timing, "ROTATION_BYTES", 5000)
    monkeypatch.setattr(timing, "WALL_SECONDS", {"cpu": 0, "gpu": 0})
    row = next(x for own, x in run.all_rows(bool).items() if own.startswith(name))()()
    assert row["both_us"] > 0
    assert "plain JAX" in run.describe({"name": name} | row)


def test_a_stacked_cache_is_timed_beside_separate_arrays(monkeypatch):
    for name in ("LAYERS", "TOKENS", "ROUNDS"):
        monkeypatch.setattr(stacked_cache, name, 2)
    row = stacked_cache.prepare(stacked_cache.CASES[0])()
    assert row["met"] == (row["both_us"] / row["baseline_us"] <= 1.05)


def test_a_peer_that_its_compiler_fails_on_is_skipped(monkeypatch):
    class InductorError(RuntimeError):
        pass

    def run_peer(error):
        def op():
            raise error

        return contender.ready(lambda _: contender.of_torch(op).both((), None), ["peer"])

    torch = types.SimpleNamespace(InductorError=InductorError)
    monkeypatch.setattr(contender, "gpu_module", lambda _: torch)
    skipped = {"peer": {"skipped": "torch.compile failed: a pass failed"}}
    assert run_peer(InductorError("a pass failed\nmore")) == ({}, skipped)
    with pytest.raises(RuntimeError, match="another fault"):
        run_peer(RuntimeError("another fault"))


@pytest.mark.parametrize("jobs", [1, 2])
def test_every_row_is_reported_though_one_fails(monkeypatch, jobs):
    monkeypatch.setattr(workers, "ROUND_SECONDS", 0)
    rows = {name: functools.partial(functools.partial, dict, value=name) for name in "abcd"}
    reports = dict(workers.measured({"bad": functools.partial(int, "x")} | rows, jobs))
    assert "ValueError" in reports.pop("bad")["failure"]
    assert reports == {name: {"value": name} for name in rows}


def test_the_chart_shows_the_best_peer_of_each_kind():
    times = {"lax.scan": 90, "associative_scan": 40, "accelerated-scan": 11}
    peers = {name: {"both_us": time} for name, time in times.items()} | {"fla": {"skipped": ""}}
    row = {"name": "linear_scan/wide/float32", "floor_us": 10, "both_us": 12, "peers": peers}
    left_out = {"name": "x", "failure": ""}, row | {"name": "jvp/linear_scan/wide/float32"}
    (axes,) = chart.draw({"device": "a GPU", "rows": [row, *left_out]}).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["linear_scan, wide"]
    assert [dots.get_offsets()[0, 0] for dots in axes.collections] == [1.2, 4, 1.1]
