"""The suite runs on JAX's default device: a GPU if there is one, unless JAX_PLATFORMS=cpu."""

import collections
import os

# Test workers and their subprocesses share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import hypothesis
import jax
import pytest

import pairwise
from jax_ext._core import primitive
from problems import CELLS
from subjects import SUBJECTS, Subject

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

QUICK_CASES = 3


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=["quick", "rest", "all"],
        default="all",
        help=f"quick is {QUICK_CASES} cases of each test that is not slow, and rest is the others",
    )
    parser.addoption(
        "--cases",
        type=int,
        help="at most this many of the part's cases of each test. Each JAX series picks its own",
    )
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run every case, whatever the part, with XLA's compiler at its defaults",
    )
    parser.addoption(
        "--examples",
        type=int,
        default=240,
        help="how many calls the drawn tests make in all",
    )
    parser.addoption("--fastest", action="store_true", help="mark every test as `fastest`")
    parser.addoption("--steps", type=int, default=96, help="how many steps are drawn for `scan`")


def pytest_configure(config):
    hypothesis.settings.register_profile(
        "seeded",
        max_examples=config.option.examples,
        derandomize=False,  # It would override --hypothesis-seed.
        database=None,
        print_blob=True,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.settings.load_profile("seeded")
    if config.option.exhaustive:
        return
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")  # The older ones compile faster.
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


@pytest.hookimpl(trylast=True)  # after -k and -m, so that it thins only what they leave
def pytest_collection_modifyitems(config, items):
    if config.option.exhaustive:
        return
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.function].append(item)
    kept = {case for cases in tests.values() for case in cases_to_run(cases, config.option)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def cases_to_run(cases, options):
    def picked(cases, pick, *arguments):
        parameters = [case.callspec.params if hasattr(case, "callspec") else {} for case in cases]
        return [cases[index] for index in sorted(pick(parameters, *arguments))]

    if cases[0].get_closest_marker("pairwise"):
        cases = picked(cases, pairwise.covering)
    name = cases[0].originalname
    if options.part != "all":
        fast = [case for case in cases if not case.get_closest_marker("slow")]
        quick = picked(fast, pairwise.varied, QUICK_CASES, name)
        cases = [case for case in cases if (case in quick) == (options.part == "quick")]
    if options.cases is None:
        return cases
    return picked(cases, pairwise.varied, options.cases, f"{name} {jax.__version_info__[:2]}")


def pytest_runtest_setup(item):
    on_a_gpu = jax.default_backend() == "gpu"
    if item.get_closest_marker("gpu") and not on_a_gpu:
        pytest.skip("needs a GPU")
    # Most tests run a program once on small arrays, so compiling it is what takes the time.
    optimizes = on_a_gpu or item.config.option.exhaustive or item.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not optimizes)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("transforms"):
        report.outcome, report.longrepr = "failed", "The transform tests must never be skipped."
    return report


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    """Thousands of them take gigabytes, and slow down every later compilation."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def default_to_the_kernels(request, monkeypatch):
    """Tests' arrays are small, and most tests are about the kernels."""
    if not (request.node.get_closest_marker("fastest") or request.config.option.fastest):
        monkeypatch.setattr(primitive, "prefers_plain_jax", lambda *_: False)


@pytest.fixture(params=["kernel", "xla"])
def implementation(request):
    return request.param


@pytest.fixture(params=["relu", "tanh"])
def activation(request):
    return request.param


@pytest.fixture(params=CELLS)
def cell(request):
    return request.param


@pytest.fixture(params=SUBJECTS)
def subject(request):
    return Subject(request.param)


@pytest.fixture
def on_the_cpu():
    """Meshes are of CPU devices, and a GPU's results would differ from theirs in their rounding."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(scope="session")
def both_compilers():
    for package in ("nvidia.cu13", "nvidia.cuda_nvrtc"):
        pytest.importorskip(package, reason="needs the wheels of NVRTC 12 and 13")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def standard_promotion():
    """For code that runs Flax's own layers, which promote dtypes and ranks."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield
