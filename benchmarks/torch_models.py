"""Converts a small member of each family in torchvision, timm and transformers.

    python benchmarks/torch_models.py export FOLDER [REGEX]    # needs those three libraries
    python benchmarks/torch_models.py check FOLDER [REGEX]     # needs only tensorkiln

Weights and inputs are seeded. A model matches if it converts with verification, and LiteRT is then
within 1e-3 of each output's greatest magnitude in PyTorch.
"""

import re
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

TOLERANCE = 1e-3

TORCHVISION = """alexnet convnext_tiny densenet121 efficientnet_b0 googlenet inception_v3 mnasnet0_5
mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5
squeezenet1_1 lraspp_mobilenet_v3_large deeplabv3_mobilenet_v3_large"""

# Each with the side of its image, and the options that make it small.
TIMM = {
    "beit_base_patch16_224": (32, {"img_size": 32, "depth": 2, "embed_dim": 96}),
    "cait_xxs24_224": (32, {"img_size": 32, "depth": 2}),
    "coatnet_nano_rw_224": (64, {"img_size": 64, "depths": (1, 1, 1, 1)}),
    "convmixer_768_32": (28, {}),
    "convnextv2_atto": (64, {"depths": (1, 1, 1, 1)}),
    "cs3darknet_focus_s": (64, {}),
    "davit_tiny": (64, {"depths": (1, 1, 1, 1)}),
    "deit_tiny_distilled_patch16_224": (32, {"img_size": 32, "depth": 2}),
    "dla34": (64, {}),
    "eca_nfnet_l0": (64, {"depths": (1, 1, 1, 1)}),
    "edgenext_xx_small": (64, {}),
    "efficientformerv2_s0": (64, {"img_size": 64}),
    "efficientvit_b0": (64, {}),
    "eva02_tiny_patch14_224": (28, {"img_size": 28, "depth": 2}),
    "fastvit_t8": (64, {"layers": (1, 1, 1, 1)}),
    "focalnet_tiny_srf": (64, {}),
    "ghostnet_050": (64, {}),
    "hgnetv2_b0": (64, {}),
    "hiera_tiny_224": (64, {"img_size": (64, 64), "stages": (1, 1, 1, 1)}),
    "inception_next_atto": (64, {"depths": (1, 1, 1, 1)}),
    "levit_128s": (64, {"img_size": 64, "depth": (1, 1, 1)}),
    "mixer_s16_224": (32, {"img_size": 32}),
    "mobilenetv4_conv_small": (64, {}),
    "mobilevitv2_050": (64, {}),
    "pit_ti_224": (64, {"img_size": 64, "depth": (1, 1, 1)}),
    "poolformer_s12": (64, {}),
    "pvt_v2_b0": (64, {"depths": (1, 1, 1, 1)}),
    "repvgg_a0": (64, {}),
    "res2net50_48w_2s": (64, {"layers": (1, 1, 1, 1)}),
    "resnest14d": (64, {}),
    "resnetv2_50x1_bit": (64, {}),
    "swinv2_tiny_window8_256": (64, {"img_size": 64, "depths": (2, 2), "num_heads": (3, 6)}),
    "tf_efficientnet_lite0": (65, {}),
    "tiny_vit_5m_224": (64, {"depths": (1, 1, 1, 1)}),
    "twins_svt_small": (64, {"depths": (2, 2, 2, 2)}),
    "xcit_nano_12_p16_224": (32, {"depth": 2}),
}

TEXT = """albert bert bloom convbert deberta-v2 distilbert electra falcon gemma2 gemma3_text gpt2
gpt_neox gptj llama mamba mistral mixtral mobilebert modernbert mpnet olmo2 opt phi phi3 qwen2 qwen3
roberta roformer"""
TRANSLATION = "bart m2m_100 t5"
VISION = "clip_vision_model dinov2 segformer siglip_vision_model vit yolos"
SPEECH = "hubert wav2vec2 wav2vec2-conformer wavlm"


def torchvision_models(torch):
    from torchvision import models

    def image(side):
        return {"x": torch.randn(1, 3, side, side)}

    def named(name):
        options = {"weights_backbone": None} if "mobilenet_v3_large" in name else {}
        if name in ("googlenet", "inception_v3"):
            options = {"aux_logits": False, "init_weights": False}
        return models.get_model(name, **options), image(96 if name == "inception_v3" else 64)

    def swin(**options):
        return models.SwinTransformer([4, 4], 24, [2, 2], [3, 6], [4, 4], **options), image(64)

    def detector():
        whole = models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)

        class Heads(torch.nn.Module):  # Up to the boxes and scores of every anchor.
            def forward(self, x):
                return self.head(list(self.backbone(x).values()))

        model = Heads()
        model.backbone, model.head = whole.backbone, whole.head
        return model, image(128)

    second = {"block": models.swin_transformer.SwinTransformerBlockV2}
    clip = {"x": torch.randn(1, 3, 4, 32, 32)}
    frames = {"image1": image(128)["x"], "image2": image(128)["x"], "num_flow_updates": 2}
    return {name: lambda name=name: named(name) for name in TORCHVISION.split()} | {
        "vgg11": lambda: (models.VGG(models.vgg.make_layers([8, "M", 16]), 10).features, image(32)),
        "vit": lambda: (models.VisionTransformer(32, 8, 2, 4, 64, 128), image(32)),
        "swin": swin,
        "swin_v2": lambda: swin(**second),
        "maxvit": lambda: (models.MaxVit((64, 64), 16, 4, [16, 32], [1, 1], 8, 0.0), image(64)),
        "ssdlite": detector,
        "r2plus1d_18": lambda: (models.video.r2plus1d_18(), clip),
        "raft_small": lambda: (models.optical_flow.raft_small(), frames),
    }


def timm_models(torch):
    import timm

    def named(name):
        side, options = TIMM[name]
        image = torch.randn(1, 3, side, side)
        return timm.create_model(name, num_classes=10, **options), {"x": image}

    return {name: lambda name=name: named(name) for name in TIMM}


def transformers_models(torch):
    import transformers

    def named(kind, inputs, **own):
        config = transformers.AutoConfig.for_model(kind)
        sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        sizes |= dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "hidden_dim"], 96)
        sizes |= {"vocab_size": 256, "num_key_value_heads": 2, "head_dim": 16, "rotary_dim": 8}
        sizes |= {"embedding_size": 64, "word_embed_proj_dim": 64, "sliding_window": 4}
        sizes |= {"decoder_layers": 2, "num_decoder_layers": 2, "decoder_attention_heads": 4}
        sizes |= {"pad_token_id": 0, "use_cache": False, "initializer_range": 0.15}
        computed = {key for key in sizes if isinstance(getattr(type(config), key, 0), property)}
        options = {k: n for k, n in sizes.items() if hasattr(config, k) and k not in computed}
        config = transformers.AutoConfig.for_model(
            kind, **({} if kind == "segformer" else options) | own
        )
        return transformers.AutoModel.from_config(config), inputs

    def text():
        mask = torch.ones(2, 9, dtype=torch.int64)
        mask[0, -2:] = 0
        return {"input_ids": torch.randint(5, 200, (2, 9)), "attention_mask": mask}

    def so_far(batch):
        return {"decoder_input_ids": torch.randint(5, 200, (batch, 5))}

    def vision(kind):
        side = [64, 64] if kind == "yolos" else 64
        return named(kind, {"pixel_values": torch.randn(1, 3, 64, 64)}, image_size=side)

    def speech(kind):
        return named(kind, {"input_values": torch.randn(1, 2000)}, conv_dim=[32] * 7)

    def whisper():
        inputs = {"input_features": torch.randn(1, 80, 40), **so_far(1)}
        return named("whisper", inputs, max_source_positions=20)

    return (
        {kind: lambda kind=kind: named(kind, text()) for kind in TEXT.split()}
        | {kind: lambda kind=kind: named(kind, text() | so_far(2)) for kind in TRANSLATION.split()}
        | {kind: lambda kind=kind: vision(kind) for kind in VISION.split()}
        | {kind: lambda kind=kind: speech(kind) for kind in SPEECH.split()}
        | {"whisper": whisper}
    )


def enliven(torch, model, inputs):
    """Makes every layer count: no weight stays constant, and batch norms fit their inputs."""
    for weight in model.parameters():
        if weight.numel() and weight.min() == weight.max():
            weight.add_(torch.randn_like(weight) * 0.1)
    norms = [
        x for x in model.eval().modules() if isinstance(x, torch.nn.modules.batchnorm._BatchNorm)
    ]
    if norms and "x" in inputs:
        for norm in norms:
            norm.train().momentum = 1.0
        model(torch.randn(8, *inputs["x"].shape[1:]))
        for norm in norms:
            norm.eval().running_var.clamp_(min=0.1 * norm.running_var.mean())


def export(folder, pattern):
    import torch

    torch.set_grad_enabled(False)
    for library in (torchvision_models, timm_models, transformers_models):
        for name, build in library(torch).items():
            path = folder / f"{library.__name__.removesuffix('_models')}-{name}.pt2"
            if path.exists() or not re.search(pattern, path.stem):
                continue
            torch.manual_seed(0)
            try:
                model, inputs = build()
                enliven(torch, model, inputs)
                image = (inputs["x"],) if "x" in inputs else ()
                named = {} if image else inputs
                torch.export.save(torch.export.export(model, image, named), path)
                results = torch.utils._pytree.tree_leaves(model(*image, **named))
            except Exception as error:
                print(f"{path.stem}: PyTorch cannot export it: {str(error)[:200]!r}", flush=True)
                continue
            fed = {key: x.numpy() for key, x in inputs.items() if torch.is_tensor(x)}
            np.savez(
                path.with_suffix(".npz"), *(x.numpy() for x in results if x is not None), **fed
            )


def relative_error(path):
    import tensorkiln
    from tensorkiln.runtime.litert import LiteRT

    conversion, arrays = tensorkiln.convert(path), dict(np.load(path.with_suffix(".npz")))
    engine = LiteRT(conversion.to_bytes())
    interpreter = engine.interpreter
    (first, *_) = interpreter.get_signature_runner().get_input_details()
    inputs = {first if key == "x" else key: x for key, x in arrays.items() if key[:4] != "arr_"}
    outputs = engine(inputs)
    order = [detail["index"] for detail in interpreter.get_output_details()]
    details = interpreter.get_signature_runner().get_output_details()
    names = sorted(outputs, key=lambda name: order.index(details[name]["index"]))
    pairs = [(outputs[name], arrays[f"arr_{n}"]) for n, name in enumerate(names)]
    assert all(got.shape == right.shape for got, right in pairs)
    return np.max([np.abs(got - right).max() / np.abs(right).max() for got, right in pairs])


def check(folder, pattern):
    from tensorkiln.errors import TensorkilnError

    tried, matched = Counter(), Counter()
    for path in sorted(folder.glob("*.pt2")):
        if not re.search(pattern, path.stem):
            continue
        library, started = path.stem.partition("-")[0], time.process_time()
        tried[library] += 1
        try:
            error = relative_error(path)
        except TensorkilnError as refusal:
            print(f"REFUSED {refusal}", flush=True)
            continue
        matched[library] += bool(error <= TOLERANCE)
        verdict, seconds = "ok" if error <= TOLERANCE else "WRONG", time.process_time() - started
        print(f"{verdict} {path.stem}: off by {error:.1e}, {seconds:.1f} s", flush=True)
    for library, count in tried.items():
        print(f"{library}: {matched[library]} of {count} match")


if __name__ == "__main__":
    command, folder, *pattern = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    if command == "export":
        warnings.simplefilter("ignore")
    {"export": export, "check": check}[command](Path(folder), "".join(pattern))
