"""Pathology encoders by short name, built as their publishers say."""

from typing import Any

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HALF = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_BIOPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_LUNIT = {
    "mean": (0.70322989, 0.53606487, 0.66096631),
    "std": (0.21716536, 0.26081574, 0.20723464),
}
_LAYER_SCALE = {"init_values": 1e-5}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}


def _virchow(repository: str, register_tokens: int) -> dict[str, Any]:
    return {
        "source": f"hf-hub:paige-ai/{repository}",
        "architecture": "vit_huge_patch14_224",
        "arguments": {
            **_LAYER_SCALE,
            **_SWIGLU,
            "mlp_ratio": 5.3375,
            "reg_tokens": register_tokens,
        },
        "pooling": "class+mean",
        **_IMAGENET,
    }


def _h_optimus(repository: str) -> dict[str, Any]:
    return {
        "source": f"hf-hub:bioptimus/{repository}",
        "architecture": "vit_giant_patch14_reg4_dinov2",
        "arguments": _LAYER_SCALE,
        **_BIOPTIMUS,
    }


def _kaiko(architecture: str) -> dict[str, Any]:
    return {
        "source": f"hf-hub:1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms",
        "architecture": architecture,
        **_HALF,
    }


# Each holds fields of a BackboneSpec. One with no `architecture` amends its repository's config.
PRESETS: dict[str, dict[str, Any]] = {
    "uni": {
        "source": "hf-hub:MahmoodLab/uni",
        "architecture": "vit_large_patch16_224",
        "arguments": _LAYER_SCALE,
        **_IMAGENET,
    },
    "uni2-h": {
        "source": "hf-hub:MahmoodLab/UNI2-h",
        "architecture": "vit_giant_patch14_224",
        "arguments": {
            **_LAYER_SCALE,
            **_SWIGLU,
            "depth": 24,
            "num_heads": 24,
            "embed_dim": 1536,
            "mlp_ratio": 5.33334,
            "reg_tokens": 8,
            "no_embed_class": True,
        },
        **_IMAGENET,
    },
    "virchow": _virchow("Virchow", register_tokens=0),
    "virchow2": _virchow("Virchow2", register_tokens=4),
    "h-optimus-0": _h_optimus("H-optimus-0"),
    "h-optimus-1": _h_optimus("H-optimus-1"),
    "h0-mini": {"source": "hf-hub:bioptimus/H0-mini", "arguments": _SWIGLU},
    "prov-gigapath": {
        "source": "hf-hub:prov-gigapath/prov-gigapath",
        "architecture": "vit_giant_patch14_dinov2",
        "arguments": {"patch_size": 16, "mlp_ratio": 5.33334},
        "crop_fraction": 224 / 256,
        **_IMAGENET,
    },
    "lunit": {
        "source": "hf-hub:1aurent/vit_small_patch8_224.lunit_dino",
        "architecture": "vit_small_patch8_224",
        **_LUNIT,
    },
    "kaiko-vits8": _kaiko("vit_small_patch8_224"),
    "kaiko-vits16": _kaiko("vit_small_patch16_224"),
    "kaiko-vitb8": _kaiko("vit_base_patch8_224"),
    "kaiko-vitb16": _kaiko("vit_base_patch16_224"),
    "kaiko-vitl14": _kaiko("vit_large_patch14_reg4_dinov2"),
    "phikon-v2": {"source": "hf-hub:owkin/phikon-v2", "input_size": (224, 224), **_IMAGENET},
    "midnight": {"source": "hf-hub:kaiko-ai/midnight", "input_size": (224, 224), **_HALF},
}


def find_preset(name: str) -> dict[str, Any] | None:
    """The preset with this name or source, in any case. A source keeps its `@revision`."""
    for short_name, preset in PRESETS.items():
        if name.lower() == short_name:
            return preset
        if name.partition("@")[0].lower() == preset["source"].lower():
            return {**preset, "source": name}
    return None
