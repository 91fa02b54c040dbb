"""The notebooks run at a small size, and are committed with the outputs of a clean run."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
MAX_BYTES = 400_000
ABSOLUTE_PATH = re.compile(r"(?<![\w./])(/[\w.-]+){2,}|\b[A-Z]:\\")

# For each notebook, the constants that make it small, and what must hold once it has run.
SMALL_RUNS = {
    "denoiser": (
        {"PATCH": 6, "COMPONENTS": 6, "UPDATES": 150, "BATCH": 64, "CROP": 96},
        "psnr(denoised) > psnr(denoise(untrained, noisy, NOISE)) + 1 > psnr(noisy) + 5",
    ),
    "long_memory": (
        {"LENGTH": 50, "UPDATES": 600, "UNITS": 16, "LOW_BOUND": 0.8},
        "errors['long'] < 0.03 and errors['short'] > 0.08",
    ),
    "quick_start": ({"UPDATES": 250, "BATCH": 16}, "test_error < 0.02"),
    "your_own_cell": (
        {"STEPS": 60, "ROWS": 2, "NEURONS": 32},
        "abs(params['pitch'] - 0.5) < 0.01 and abs(params['damping'] - 2.5) < 0.1",
    ),
    "speed": (
        {
            "CPU_SHAPE": (8, 2, 16),
            "GPU_SHAPE": (8, 2, 16),
            "CPU_UNROLLS": (1,),
            "GPU_UNROLLS": (1,),
            "REPEATS": 1,
        },
        "all(0 < seconds < np.inf for row in times.values() for seconds in row.values())",
    ),
}


@pytest.fixture(params=sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture
def notebook(path):
    return nbformat.read(path, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def parameters_cell(notebook):
    (cell,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    return cell


def assert_each_plot_is_shown(notebook):
    plotting = [cell for cell in code_cells(notebook) if "plt.show()" in cell.source]
    assert plotting
    for cell in plotting:
        assert any("image/png" in output.get("data", {}) for output in cell.outputs), cell.source


def test_every_notebook_has_a_small_run():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(SMALL_RUNS)


def test_a_small_run_overrides_plain_constants(path, notebook):
    lines = ast.parse(parameters_cell(notebook).source).body
    constants = {line.targets[0].id: ast.literal_eval(line.value) for line in lines}
    overrides, _ = SMALL_RUNS[path.stem]
    assert overrides.keys() <= constants.keys()


@pytest.mark.slow
def test_a_notebook_runs_at_a_small_size(path, notebook, tmp_path, monkeypatch):
    overrides, claim = SMALL_RUNS[path.stem]
    for cell in code_cells(notebook):
        cell.outputs = []
    notebook.cells.insert(
        notebook.cells.index(parameters_cell(notebook)) + 1,
        nbformat.v4.new_code_cell("\n".join(f"{k} = {v!r}" for k, v in overrides.items())),
    )
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {claim}"))

    monkeypatch.delenv("MPLBACKEND", raising=False)  # It would replace the inline back end.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    client = NotebookClient(notebook, kernel_name="python3", timeout=300)
    # With no installed kernelspec in sight, "python3" is the running interpreter.
    client.create_kernel_manager().kernel_spec_manager.kernel_dirs = []
    client.execute(cwd=tmp_path)  # An error in any cell raises.

    assert_each_plot_is_shown(notebook)


def test_a_committed_notebook_was_run_from_top_to_bottom(notebook):
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert_each_plot_is_shown(notebook)
    for output in outputs(notebook):
        assert output.output_type != "error", output
        assert output.get("name") != "stderr", output


def test_a_committed_notebook_is_small_and_holds_no_trace_of_its_machine(path, notebook):
    assert path.stat().st_size < MAX_BYTES
    assert notebook.metadata.keys() <= {"kernelspec", "language_info"}
    for cell in notebook.cells:
        assert cell.metadata.keys() <= {"tags"}  # Timestamps would be here.
    for output in outputs(notebook):
        output.get("data", {}).pop("image/png", None)  # Base64 is full of slashes.
    text = nbformat.writes(notebook).replace("\\n", " ")
    assert not ABSOLUTE_PATH.search(text)
