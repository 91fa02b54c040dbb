"""The generating example, on a random model that transformers saved: see record_tiny_mamba.py."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import pytest
from safetensors.flax import load_file, save_file

import mamba_generate
import mamba_model

pytestmark = pytest.mark.usefixtures("standard_promotion")

SAVED = Path(__file__).parent / "tiny_mamba"
GENERATED = json.loads((SAVED / "generated.json").read_text())
PROMPT = "the cat sat on the mat"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "my model")


def printed(capsys, folder, *options):
    mamba_generate.main([str(folder), PROMPT, "--tokens", "20", *options])
    return capsys.readouterr().out


def configure(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


@pytest.mark.parametrize("prompt", GENERATED, ids=len)
def test_it_gives_the_tokens_that_transformers_gave(prompt):
    model, tokenizer = mamba_model.load(SAVED)
    tokens = list(mamba_generate.generate(model, tokenizer.encode(prompt).ids, 60))
    assert tokens == [token for token in GENERATED[prompt] if token != 0]
    assert len(set(tokens)) > 4


def test_it_prints_the_prompt_and_samples_by_its_seed(capsys):
    texts = [printed(capsys, SAVED, "--temperature", "2", "--seed", seed) for seed in "001"]
    assert texts[0] == texts[1] != texts[2]
    assert texts[0].startswith(PROMPT)


def test_it_stops_where_the_text_ends(folder, capsys):
    configure(folder, "generation_config.json", eos_token_id=[31, GENERATED[PROMPT][0]])
    assert printed(capsys, folder) == PROMPT + "\n"


def test_what_makes_no_difference(folder, capsys):
    configure(folder, hidden_act="swish", expand=7)  # intermediate_size overrules it.
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert printed(capsys, folder, "--temperature", "1e-40") == printed(capsys, SAVED)


@pytest.mark.parametrize("arguments", [["caf\udce9"], [""], ["a", "--seed", str(2**64)]], ids=ascii)
def test_a_bad_argument_is_named(arguments, capsys):
    with pytest.raises(SystemExit):
        mamba_generate.main([str(SAVED), *arguments])
    assert "must" in capsys.readouterr().err


def test_weights_in_several_files(folder, capsys):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"part{at % 2}.safetensors" for at, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: x for name, x in weights.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert printed(capsys, folder) == printed(capsys, SAVED)


def test_weights_in_bfloat16(folder, capsys):
    weights, texts = load_file(folder / "model.safetensors"), []
    for dtype in (jnp.bfloat16, jnp.float32):
        rounded = {name: x.astype(jnp.bfloat16).astype(dtype) for name, x in weights.items()}
        save_file(rounded, folder / "model.safetensors")
        texts.append(printed(capsys, folder))
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba2"}, "must be mamba and silu"),
        ({"intermediate_size": 20}, "must be a multiple of 12"),
        ({"num_hidden_layers": 1}, "no place for the weights"),
        ({"num_hidden_layers": 3}, r"must have backbone.layers.2.norm.weight"),
        ({"state_size": 16}, r"A_log' must have shape \(24, 16\)"),
        ({"tie_word_embeddings": False}, "must have lm_head.weight"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, changes, message):
    configure(folder, **changes)
    with pytest.raises(SystemExit, match=message):
        mamba_generate.main([str(folder), PROMPT])


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(SystemExit, match=f"cannot load .*{name}"):
        mamba_generate.main([str(folder), PROMPT])
    (folder / name).unlink()
    with pytest.raises(SystemExit, match=f"has no {name}"):
        mamba_generate.main([str(folder), PROMPT])
