"""Behaviour that only a fresh process can show."""

import hashlib
import os
import shutil
import textwrap
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import jax_ext
from processes import run
from subjects import SUBJECTS


def test_import_starts_no_back_end_and_needs_neither_cuda_nor_flax():
    code = """
        import sys, pathlib, jax_ext
        from jax._src import xla_bridge
        libraries = pathlib.Path("/proc/self/maps").read_text()
        print(xla_bridge.backends_are_initialized(), "flax" in sys.modules)
        print("libnvrtc" in libraries, "libcuda.so" in libraries)
    """
    assert run(code).split() == ["False"] * 4


def test_an_old_jax_is_told_what_to_install():
    code = """
        import jax
        jax.__version__, jax.__version_info__ = "0.9.2", (0, 9, 2)
        try:
            import jax_ext
        except ImportError as error:
            print(error)
    """
    (requirement,) = (each for each in metadata.requires("jax_ext") if each.startswith("jax>="))
    assert f"0.9.2 is installed. Run `pip install --upgrade '{requirement}'`" in run(code)


def test_layers_without_flax_name_the_extra_that_brings_a_working_one():
    code = """
        import sys
        sys.modules["flax"] = None
        try:
            import jax_ext.nnx
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "pip install 'jax_ext[flax]'" in run(code)


@pytest.mark.parametrize("fault", ["jax.no_such_name", "from jax import no_such_name"])
def test_a_flax_that_fails_beside_this_jax_is_told_the_cure(tmp_path, fault):
    (tmp_path / "flax.py").write_text(f"import jax\n{fault}")
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from jax_ext._self_check import installation
        print(installation.versions()["flax"])
        try:
            import jax_ext.nnx
        except ImportError as error:
            print(error)
    """
    in_the_self_check, on_import = run(code).splitlines()
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    _, jax_bound = project["optional-dependencies"]["flax"]
    assert in_the_self_check == on_import
    assert f"Flax {metadata.version('flax')} cannot be imported beside jax " in on_import
    assert "no_such_name" in on_import
    assert f"`pip install --upgrade flax '{jax_bound}'`" in on_import


def test_an_unbuilt_source_folder_that_hides_the_install_says_so(tmp_path):
    source = tmp_path / "jax_ext"
    shutil.copytree(Path(jax_ext.__file__).parent, source, ignore=shutil.ignore_patterns("*.so"))
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        try:
            import jax_ext
        except ImportError as error:
            print(error)
    """
    assert f"jax_ext has not been built in {source}." in run(code)


def test_eight_threads_make_their_first_calls_at_once(tmp_path):
    code = """
        import threading, concurrent.futures, jax, problems
        cells = ["relu", "relu", "relu", "tanh", "linear", "rg_lru", "conv", "conv"]
        cases = [problems.problem(cell, (2,), 300, 5, seed=n) for n, cell in enumerate(cells)]
        barrier = threading.Barrier(len(cases))

        def check(case):
            barrier.wait()
            return case.check("kernel")

        with concurrent.futures.ThreadPoolExecutor(len(cases)) as pool:
            print(len(list(pool.map(check, cases))))
    """
    assert run(code, JAX_EXT_CACHE_DIR=str(tmp_path)).strip() == "8"


@pytest.mark.slow
def test_ten_thousand_steps_leak_no_memory():
    code = """
        import ctypes, jax, psutil, subjects

        def device_bytes():
            if jax.default_backend() != "gpu":
                return 0, 0
            driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            assert not driver.cuCtxSetCurrent(context)
            assert not driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
            return jax.devices()[0].memory_stats()["bytes_in_use"], total.value - free.value

        ops = [subjects.Subject(name) for name in ("relu", "rg_lru", "causal", "potential")]
        arrays = jax.device_put([op.draw(t=600, d=8) for op in ops])
        step = jax.jit(lambda arrays: [subjects.with_gradients(f)(x) for f, x in zip(ops, arrays)])
        for _ in range(11):
            for _ in range(1000):
                jax.block_until_ready(step(arrays))
            print(psutil.Process().memory_info().rss, *device_bytes())
    """
    used = np.int64(run(code).split()).reshape(-1, 3)
    host, by_xla, by_the_driver = np.diff(used, axis=0).T
    # A heap grows in rare jumps, but a leak is in every span: 16 bytes or more for each of 8 calls.
    assert np.median(host) < 1000 * 8 * 16
    assert np.median(by_xla) <= 0
    # The driver's count has what XLA's lacks, such as loaded modules, but also other workers'.
    assert by_the_driver.sum() <= 0 or "PYTEST_XDIST_WORKER" in os.environ


def test_cpu_bits_do_not_depend_on_the_number_of_threads():
    code = """
        import hashlib, os
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        import jax, jax_ext, numpy as np
        x = np.random.default_rng(0).normal(size=(3, 600, 700)).astype("f4")
        x[:, 100:] = 0  # so that states decay through the subnormal numbers
        y, pull_back = jax.vjp(jax_ext.indrnn, x, np.linspace(-1, 1, 700, dtype="f4"))
        print(hashlib.sha256(b"".join(a.tobytes() for a in (y, *pull_back(y)))).hexdigest())
    """
    assert len({run(code.format(cores=cores), JAX_PLATFORMS="cpu") for cores in (1, 64)}) == 1


CACHE_PROBE = """
    import jax, jax_ext, numpy as np, subjects
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))

    def probe(function, *arguments):
        events.clear()
        results = jax.tree.leaves(jax.jit(function)(*arguments))
        total = sum(np.asarray(result).sum() for result in results)
        print("hit" if "cache_hits" in events else "miss", total)
"""


def probe_cache(folder, code, **environment):
    """Whether each compilation hit the persistent cache in a new process, and its results' sum."""
    environment["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    printed = run(textwrap.dedent(CACHE_PROBE) + textwrap.dedent(code), **environment).split()
    return printed[::2], printed[1::2]


@pytest.mark.transforms
@pytest.mark.slow
def test_a_second_process_hits_the_persistent_cache(tmp_path):
    code = """
        for subject in map(subjects.Subject, subjects.SUBJECTS):
            probe(subjects.with_gradients(subject), subject.draw())
    """
    (first, computed), (second, cached) = (probe_cache(tmp_path, code) for _ in range(2))
    assert (first, second) == (["miss"] * len(SUBJECTS), ["hit"] * len(SUBJECTS))
    assert cached == computed


@pytest.mark.transforms
def test_sharded_calls_that_differ_only_in_an_option_do_not_share_a_cache_entry(tmp_path):
    code = """
        with jax.set_mesh(subjects.cpu_mesh("Auto", t=2)):
            b = jax.device_put(np.float32([[1], [0]]), jax.P("t"))
            for reverse in (False, True):
                probe(lambda b: jax_ext.linear_scan(0.5, b, reverse=reverse), b)
    """
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "1",
    }
    for outcome in ("miss", "hit"):
        assert probe_cache(tmp_path, code, **environment) == ([outcome] * 2, ["1.5", "1.0"])


@pytest.mark.transforms
@pytest.mark.slow
def test_four_devices_left_by_a_shard_map_may_hold_their_shards_in_any_order():
    code = """
        import warnings, jax, jax_ext, numpy as np, problems, subjects
        from jax import P

        def zigzag(x):
            return x.reshape(2, 2, -1, 4).swapaxes(0, 1).reshape(x.shape)

        def check(sizes, spec, reorder=lambda x: x):
            def op(x, w):
                return jax_ext.causal_conv(jax_ext.linear_scan(0.9, reorder(x)), w)

            def gradients(op):
                return jax.jit(jax.grad(lambda *both: (op(*both) ** 2).sum(), (0, 1)))

            rng = np.random.default_rng(0)
            x, w = rng.normal(size=(8, 8, 4)).astype("f4"), rng.normal(size=(3, 4)).astype("f4")
            halves = lambda x, w: jax.vmap(op, (0, None))(x.reshape(2, 4, 8, 4), w)
            expected = gradients(halves)(x, w)
            with jax.set_mesh(subjects.cpu_mesh("Auto", m=2, **sizes)):
                specs = {"in_specs": (P("m"), P()), "out_specs": P("m")}
                mapped = gradients(jax.shard_map(op, axis_names={"m"}, **specs))
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    problems.assert_trees_close(mapped(jax.device_put(x, spec), w), expected)
            print(any("jax_ext gathers" in str(each.message) for each in caught))

        square = {"p": 2, "q": 2}
        for spec in (P("m", "q"), P("m", ("q", "p")), P(("m", "q")), P(("m", "q"), None, "p")):
            check(square, spec)
        check({"p": 4}, P(("m", "p")), lambda x: zigzag(x).reshape(1, -1, 4))
        check(square, P(("m", "q", "p")))
        check(square, P("m", None, ("q", "p")))
    """
    gathered = run(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8").split()
    assert gathered == ["True"] * 5 + ["False"] * 2


@pytest.mark.gpu
def test_the_first_call_can_be_captured_in_a_graph(tmp_path):
    code = """
        import jax, jax.numpy as jnp, jax_ext

        def step(carry, x):
            def loss(u):
                new, y = jax_ext.indrnn(
                    x, u, initial_carry=carry, return_carry=True, implementation="kernel"
                )
                return y.sum(), new
            d_u, carry = jax.grad(loss, has_aux=True)(jnp.full(2, 0.5))
            return carry, d_u

        run = jax.jit(lambda carry, xs: jax.lax.scan(step, carry, xs), donate_argnums=0)
        for scale in (1.0, 2.0, 1.0):
            carry, d_u = run(jnp.zeros((3, 2)), jnp.full((2, 3, 2, 2), scale))
            print(carry[0, 0], *d_u[:, 0])
    """
    on = "--xla_gpu_enable_command_buffer=FUSION,CUSTOM_CALL,WHILE --xla_gpu_graph_min_graph_size=1"
    for name, flags in (("on", on), ("off", "--xla_gpu_enable_command_buffer=")):
        printed = run(code, XLA_FLAGS=flags, JAX_EXT_CACHE_DIR=str(tmp_path / name))
        assert printed.splitlines() == ["1.875 3.0 12.0", "3.75 6.0 24.0", "1.875 3.0 12.0"]
        assert len(list((tmp_path / name).iterdir())) == 2


TWO_OPS = """
    import functools, jax, jax.numpy as jnp, jax_ext
    x, u = jnp.ones((3, 2)), jnp.zeros(2)
    ops = [functools.partial(jax_ext.indrnn, activation=name) for name in ("relu", "tanh")]
"""


def run_with_two_ops(code, cache):
    settings = {"JAX_EXT_CACHE_DIR": str(cache), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return run(textwrap.dedent(TWO_OPS) + textwrap.dedent(code), **settings)


@pytest.mark.gpu
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a core to spare")
def test_the_first_kernel_that_is_needed_has_the_next_compiled_beside_it(tmp_path):
    code = f"""
        import os
        programs = [jax.jit(op).lower(x, u).compile() for op in ops]
        print(len(os.listdir({str(tmp_path)!r})))
        for program in programs:
            print(f"{{program(x, u)[-1, 0]:.2f}}", len(os.listdir({str(tmp_path)!r})))
    """
    assert run_with_two_ops(code, tmp_path).splitlines() == ["0", "1.00 2", "0.76 2"]


@pytest.mark.gpu
def test_a_kernel_that_does_not_load_fails_only_the_call_that_needs_it(tmp_path):
    run_with_two_ops("print(ops[1](x, u))", tmp_path)
    (entry,) = tmp_path.iterdir()
    no_cubin = bytes(64)
    entry.write_bytes(hashlib.sha256(entry.name.encode() + no_cubin).digest() + no_cubin)
    code = """
        import pytest
        relu, tanh = (jax.jit(op).lower(x, u).compile() for op in ops)
        print(relu(x, u)[-1, 0])
        with pytest.raises(jax.errors.JaxRuntimeError, match="could not load a compiled kernel"):
            tanh(x, u).block_until_ready()
    """
    assert run_with_two_ops(code, tmp_path).strip() == "1.0"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("#error injected", "NVRTC could not compile scan/forward.cu.*injected"),
        (
            "#undef __launch_bounds__\n"
            "#define __launch_bounds__(...) __attribute__((launch_bounds(1)))",
            "CUDA could not launch scan_forward.*CUDA_ERROR",
        ),
    ],
    ids=["compile", "launch"],
)
def test_a_cuda_failure_is_an_exception(tmp_path, sabotage, message):
    header = tmp_path / "sabotage.h"
    header.write_text(sabotage + "\n")
    code = f"""
        import jax, jax.numpy as jnp, jax_ext, pytest
        with pytest.raises(jax.errors.JaxRuntimeError, match={"(?s)" + message!r}):
            jax_ext.indrnn(jnp.ones((3, 2)), jnp.ones(2)).block_until_ready()
        print(jnp.arange(4).sum())
    """
    flags = f"--pre-include={header}"
    assert run(code, JAX_EXT_NVRTC_FLAGS=flags, JAX_EXT_CACHE_DIR=str(tmp_path)).strip() == "6"
