"""The spiking network learns, and is the same model on `lax.scan`."""

import jax
import pytest

import jax_ext
import spiking
from scans import assert_same, normal

pytestmark = pytest.mark.usefixtures("standard_promotion")


@pytest.mark.slow
@pytest.mark.optimized
def test_it_learns_draws_and_times(tmp_path, capsys):
    pytest.importorskip("mlxtend")
    plot = tmp_path / "raster.png"
    assert spiking.main(["--steps", "150", "--plot", str(plot)]) > 0.6
    assert plot.read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr()
    assert "ms on lax.scan" in printed.out
    assert "150/150" in printed.err


def test_both_scans_give_the_same_spikes(x64):
    params, images = spiking.initial_params(0), abs(normal(2, 28, 28, dtype="f8"))
    ours, loop = (spiking.network(scan, params, images) for scan in (jax_ext.scan, jax.lax.scan))
    assert_same(ours, loop, 1e-6)
    assert all(fired.any() for fired in ours[1])


@pytest.mark.parametrize(
    "options", [["--steps", "0"], ["--plot", "no/such.png"], ["--data", "none"]]
)
def test_a_bad_option_stops_it_before_it_trains(options):
    with pytest.raises(SystemExit) as stop:
        spiking.main(options)
    assert stop.value.code != 0
