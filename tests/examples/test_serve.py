"""The example that serves requests by continuous batching."""

import pytest

import serve

pytestmark = [pytest.mark.usefixtures("standard_promotion"), pytest.mark.fastest]


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["mamba", "griffin", "qrnn"])
@pytest.mark.parametrize(("slots", "budget"), [(4, 24), (5, 3)])
@pytest.mark.pairwise
def test_each_request_gets_what_it_does_alone(cell, slots, budget, capsys, monkeypatch):
    monkeypatch.setattr(serve, "LONGEST", 40)
    sizes = f"--slots={slots}", f"--budget={budget}"
    serve.main([f"--cell={cell}", "--steps=3", "--requests=12", *sizes])
    printed = capsys.readouterr().out
    assert f"with up to {slots} at once" in printed
    assert "those that it gives alone" in printed


def test_a_count_below_one_is_refused(capsys):
    with pytest.raises(SystemExit):
        serve.main(["--slots=0"])
    assert "--slots must be at least 1" in capsys.readouterr().err
