"""Folders that cannot be converted, the Hub, and a family from a plugin."""

import json
import random

import huggingface_hub
import numpy as np
import pytest

import tensorkiln
from support.commands import succeed
from support.commands import tensorkiln as command
from support.decoders import decoded_logits, edit_json, write_json, write_llama
from support.mutation import mutate_entry
from tensorkiln.frontends import import_model
from tensorkiln.frontends.huggingface.hub import is_hub_name

UP = "model.layers.1.mlp.up_proj.weight"


def refusal(folder):
    output = folder.parent / "out.litertlm"
    outcome = command("convert", folder, "-o", output)
    assert outcome.status == 1, outcome.err
    assert not output.exists()
    return outcome.err


@pytest.fixture
def folder(tmp_path):
    return write_llama(tmp_path / "model")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "mamba"}, "the family 'mamba' is unknown; there are llama"),
        (
            {"intermediate_size": 128},
            "gate_proj.weight' has shape [96,64], but config.json implies [128,64]",
        ),
        ({"num_hidden_layers": 1}, "does not use the tensor 'model.layers.1.input_layernorm"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is more than"),
        ({"hidden_size": "64"}, 'hidden_size must be a whole number above 0, not "64"'),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_key_value_heads": 3}, "num_key_value_heads must divide"),
        ({"hidden_act": "relu2"}, "hidden_act 'relu2' is unknown"),
        ({"rope_interleaved": True}, "rope_interleaved = true is not implemented"),
        ({"attn_logit_softcapping": 50}, "attn_logit_softcapping = 50 is not implemented"),
        ({"quantization_config": {"bits": 4}}, "quantization_config = "),
        ({"rope_scaling": {"rope_type": "mrope"}}, "rope_type 'mrope' is unknown"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "beta": 1}}, "beta = 1 is not"),
        ({"eos_token_id": 999}, "eos_token_id must name tokens below 260"),
    ],
)
def test_a_config_that_does_not_fit_is_named(folder, settings, named):
    edit_json(folder / "config.json", **settings)
    assert named in refusal(folder)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda weights: weights.pop(UP), f"the tensor '{UP}' is missing"),
        (lambda weights: weights.update({UP: weights[UP].astype("i1")}), f"'{UP}' holds I8"),
        (lambda weights: weights[UP].fill(np.nan), "not finite"),
    ],
)
def test_a_faulty_tensor_is_named(tmp_path, edit, named):
    assert named in refusal(write_llama(tmp_path / "model", edit=edit))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_or_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    assert name in refusal(folder)
    (folder / name).unlink()
    assert name in refusal(folder)


@pytest.mark.parametrize(
    ("shard", "named"),
    [("b.safetensors", "the shard b.safetensors"), ("../b.safetensors", "in the same folder")],
)
def test_a_shard_must_be_in_the_folder(folder, shard, named):
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    index = {"weight_map": {"x": "a.safetensors", "y": shard}}
    write_json(folder / "model.safetensors.index.json", index)
    assert named in refusal(folder)


def test_pickled_weights_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "pytorch_model.bin is a pickle" in refusal(folder)


def test_the_code_in_auto_map_is_never_run(folder):
    (folder / "modeling.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    printed = succeed("convert", folder, "-o", folder.parent / "a.litertlm", "--no-verify")
    assert "the code in auto_map was not run" in printed
    edit_json(folder / "config.json", model_type="own")
    assert "never run" in refusal(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for m in messages %}", "Unexpected end of template"),
        ("{{ 'a' * 100000 * 100000 }}", "a product is too large"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
    ],
)
def test_a_template_stays_in_its_sandbox(tmp_path, template, named):
    assert named in refusal(write_llama(tmp_path / "model", template))


def test_no_output_replaces_a_file_of_the_model(folder):
    before = (folder / "model.safetensors").read_bytes()
    assert command("convert", folder, "-o", folder / "model.safetensors").status == 2
    assert (folder / "model.safetensors").read_bytes() == before


def test_damaged_settings_raise_only_model_errors(folder):
    edit_json(folder / "config.json", rope_scaling={"rope_type": "yarn", "factor": 2})
    rng, refused = random.Random(0), 0
    for path in [folder / "config.json", folder / "tokenizer_config.json"] * 75:
        before = path.read_bytes()
        mutate_entry(table := json.loads(before), rng)
        write_json(path, table)
        try:
            import_model(folder)
        except tensorkiln.ModelError:
            refused += 1
        path.write_bytes(before)
    assert 20 < refused < 150


def test_a_name_on_the_hub_is_downloaded_without_code_or_pickles(folder, monkeypatch):
    asked = {}

    def download(name, allow_patterns):
        asked[name] = allow_patterns
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(folder.parent)
    result = tensorkiln.convert("owner/Tiny-0.5B", to="litertlm", verify=False)
    assert result.report["source"] == "owner/Tiny-0.5B"
    files = ["model.safetensors", "modeling.py", "pytorch_model.bin", "tokenizer.json"]
    kept = huggingface_hub.utils.filter_repo_objects(files, allow_patterns=asked["owner/Tiny-0.5B"])
    assert list(kept) == ["model.safetensors", "tokenizer.json"]
    assert not any(map(is_hub_name, ["model/typo", "absent/net.onnx", "tiny", "a/b/c"]))


def test_a_plugin_adds_a_family_for_one_conversion(folder, tmp_path):
    plugin, files = tmp_path / "scaled.py", [tmp_path / f"{x}.litertlm" for x in "ab"]
    plugin.write_text(
        "import tensorkiln\n"
        "@tensorkiln.family('scaled', logits_scaling=1.0)\n"
        "def scaled(model):\n"
        "    x = model.embed()\n"
        "    for layer in model.layers():\n"
        "        x += layer.attention(layer.norm('input_layernorm', x))\n"
        "        x += layer.mlp(layer.norm('post_attention_layernorm', x))\n"
        "    logits = model.logits(model.norm('model.norm', x))\n"
        "    return logits / model.config.get('logits_scaling', float)\n"
    )
    succeed("convert", folder, "-o", files[0], "--context", 32)
    edit_json(folder / "config.json", model_type="scaled", logits_scaling=4)
    succeed("convert", folder, "-o", files[1], "--context", 32, "--plugin", plugin)
    plain, scaled = (decoded_logits(file, [5, 6, 7]) for file in files)
    np.testing.assert_allclose(scaled * 4, plain, atol=1e-5)
    assert "the family 'scaled' is unknown" in refusal(folder)
