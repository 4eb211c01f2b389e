"""WeNet's training YAML, in its old and new spellings, as our settings."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from speechkit.config.layers import Setting, read_yaml
from speechkit.errors import ConfigError

log = logging.getLogger(__name__)

# WeNet's key: (our key, WeNet's default)
MODEL_KEYS: dict[str, tuple[str, Any]] = {
    "encoder_conf.output_size": ("model.width", 256),
    "encoder_conf.attention_heads": ("model.encoder.heads", 4),
    "encoder_conf.linear_units": ("model.encoder.hidden", 2048),
    "encoder_conf.num_blocks": ("model.encoder.blocks", 6),
    "encoder_conf.cnn_module_kernel": ("model.encoder.kernel", 15),
    "encoder_conf.cnn_module_norm": ("model.encoder.conv_norm", "batch_norm"),
    "encoder_conf.causal": ("model.encoder.causal", False),
    "encoder_conf.use_dynamic_chunk": ("model.encoder.dynamic_chunk", False),
    "encoder_conf.use_dynamic_left_chunk": ("model.encoder.dynamic_left_chunk", False),
    "encoder_conf.dropout_rate": ("model.encoder.dropout", 0.1),
    "encoder_conf.positional_dropout_rate": ("model.encoder.input_dropout", 0.1),
    "encoder_conf.attention_dropout_rate": ("model.encoder.attention_dropout", 0.0),
    "encoder_conf.static_chunk_size": ("model.encoder.static_chunk", 0),
    "decoder_conf.attention_heads": ("model.decoder.heads", 4),
    "decoder_conf.linear_units": ("model.decoder.hidden", 2048),
    "decoder_conf.num_blocks": ("model.decoder.blocks", 6),
    "decoder_conf.r_num_blocks": ("model.decoder.reverse_blocks", 0),
    "decoder_conf.dropout_rate": ("model.decoder.dropout", 0.1),
    "decoder_conf.positional_dropout_rate": ("model.decoder.input_dropout", 0.1),
    "decoder_conf.self_attention_dropout_rate": ("model.decoder.self_attention_dropout", 0.0),
    "decoder_conf.src_attention_dropout_rate": ("model.decoder.source_attention_dropout", 0.0),
    "model_conf.ctc_weight": ("loss.ctc_weight", 0.5),
    "model_conf.reverse_weight": ("loss.reverse_weight", 0.0),
    "model_conf.lsm_weight": ("loss.label_smoothing", 0.0),
    "model_conf.length_normalized_loss": ("loss.length_normalized", False),
    "dataset_conf.resample_conf.resample_rate": ("features.sample_rate", 16000),
    "dataset_conf.fbank_conf.num_mel_bins": ("features.num_mel_bins", 80),
    "dataset_conf.fbank_conf.frame_length": ("features.frame_length", 25),
    "dataset_conf.fbank_conf.frame_shift": ("features.frame_shift", 10),
}
TRAINING_KEYS: dict[str, tuple[str, Any]] = {
    "max_epoch": ("train.max_epoch", 100),
    "accum_grad": ("train.accum_grad", 1),
    "grad_clip": ("train.grad_clip", 50.0),
    "optim_conf.lr": ("train.lr", 0.001),
    "scheduler_conf.warmup_steps": ("train.warmup_steps", 25000),
    "dataset_conf.filter_conf.token_min_length": ("train.min_units", 1),
    "dataset_conf.filter_conf.token_max_length": ("train.max_units", 200),
    "dataset_conf.speed_perturb": ("augment.speed_perturb", False),
    "dataset_conf.fbank_conf.dither": ("augment.dither", 0.0),
    "dataset_conf.spec_aug_conf.num_t_mask": ("augment.time_masks", 2),
    "dataset_conf.spec_aug_conf.num_f_mask": ("augment.frequency_masks", 2),
    "dataset_conf.spec_aug_conf.max_t": ("augment.time_mask_frames", 50),
    "dataset_conf.spec_aug_conf.max_f": ("augment.frequency_mask_bins", 10),
    "dataset_conf.spec_sub_conf.num_t_sub": ("augment.substitutions", 3),
    "dataset_conf.spec_sub_conf.max_t": ("augment.substitution_frames", 20),
}
# Switches of WeNet's encoders and decoders that are supported only at their default.
FIXED = {
    **dict.fromkeys(["normalize_before", "final_norm", "macaron_style", "use_cnn_module"], "true"),
    **dict.fromkeys(["use_output_layer", "src_attention", "conv_bias", "mlp_bias"], "true"),
    **{f"{where}{part}_bias": "true" for where in ("", "src_") for part in ("query", "key", "value")},
    **dict.fromkeys(["concat_after", "tie_word_embedding", "apply_non_blank_embedding"], "false"),
    **dict.fromkeys(["norm_eps", "conv_norm_eps"], "1e-05"),
    **dict.fromkeys(["n_kv_head", "head_dim"], "none"),
    "layer_norm_type": "layer_norm",
    "mlp_type": "position_wise_feed_forward",
    "conv_inner_factor": "2",
    "input_layer": "embed",
    "activation_type": "relu",
    "window_type": "povey",
}
WITHOUT_EFFECT = ("gradient_checkpointing", "use_sdpa", "positionwise_conv_kernel_size", "dither")
NETWORK_SECTIONS = ("encoder_conf.", "decoder_conf.", "model_conf.", "dataset_conf.fbank_conf.")
# Before mid-2021 the features had another section.
OLD_FEATURES = {
    f"collate_conf.feature_extraction_conf.{old}": f"dataset_conf.{new}"
    for old, new in {
        "feature_type": "feats_type",
        "mel_bins": "fbank_conf.num_mel_bins",
        "frame_length": "fbank_conf.frame_length",
        "frame_shift": "fbank_conf.frame_shift",
    }.items()
}


def _plain(value: Any) -> str:
    """One spelling for each boolean and number."""
    text = str(value).lower()
    try:
        return f"{float(text):.15g}"
    except ValueError:
        return {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(text, text)


class WenetYaml:
    """Keys are taken as they are understood, so that what is left can be refused."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.given = {OLD_FEATURES.get(key, key): setting for key, setting in read_yaml(path).items()}
        if not any(key.startswith("encoder") for key in self.given):
            raise ConfigError(f"{path}: not a WeNet training config; it has no encoder or encoder_conf")
        self.left = dict(self.given)

    def made(self, value: Any) -> Setting:
        return Setting(value, str(self.path), self.path.parent)

    def take(self, key: str, default: Any = None) -> Setting:
        self.left.pop(key, None)
        return self.given.get(key, self.made(default))

    def choice(self, key: str, *allowed: str) -> str:
        """The value of a key that must be one of `allowed`, the first of which is its default."""
        setting = self.take(key, allowed[0])
        if (value := _plain(setting.value)) not in allowed:
            raise ConfigError(
                f"{setting.place}: {key}: {setting.value} is not supported, only {' or '.join(allowed)}"
            )
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return self.choice(key, _plain(default), _plain(not default)) == "true"

    def number(self, key: str, default: float, kind: Callable[[Any], Any] = int) -> Any:
        setting = self.take(key, default)
        try:
            return kind(setting.value)
        except (TypeError, ValueError):
            raise ConfigError(f"{setting.place}: {key}: expected a number, not {setting.value}") from None

    def renamed(self, table: Mapping[str, tuple[str, Any]]) -> dict[str, Setting]:
        return {ours: self.take(theirs, default) for theirs, (ours, default) in table.items()}

    def model_settings(self) -> dict[str, Setting]:
        """The keys under model, loss and features. Anything else that shapes the network is refused."""
        self.choice("model", "asr_model")
        self.choice("ctc", "ctc")
        self.choice("ctc_conf.ctc_blank_id", "0")
        self.choice("cmvn", "global_cmvn", "none")
        self.choice("dataset_conf.feats_type", "fbank")
        self.choice("raw_wav", "true")
        if other := next((key for key in self.given if key.startswith(("predictor", "joint", "lora"))), None):
            raise ConfigError(f"{self.given[other].place}: {other} is not supported")
        kind = self.choice("encoder", "conformer", "transformer")
        conformer = kind == "conformer"
        positions = self.choice("encoder_conf.pos_enc_layer_type", *["rel_pos"] * conformer, "abs_pos")
        attention = "encoder_conf.selfattention_layer_type"
        self.given.setdefault(attention, self.made("rel_selfattn" if conformer else "selfattn"))
        self.choice(attention, "rel_selfattn" if positions == "rel_pos" else "selfattn")
        activations = ("swish", "relu", "gelu") if conformer else ("relu", "swish", "gelu")
        subsampling = self.choice("encoder_conf.input_layer", "conv2d", "conv2d6", "conv2d8")
        chosen = {
            "model.encoder.type": kind,
            "model.encoder.positions": positions,
            "model.encoder.activation": self.choice("encoder_conf.activation_type", *activations),
            "model.encoder.subsampling": subsampling.removeprefix("conv2d") or 4,
            "model.encoder.subsampling_channels": None,
            "loss.intermediate_ctc_weight": 0.0,
        }
        if self.choice("decoder", "bitransformer", "transformer") == "transformer":
            chosen["model.decoder.reverse_blocks"] = 0
        settings = self.renamed(MODEL_KEYS) | {key: self.made(value) for key, value in chosen.items()}
        for key in [key for key in self.left if key.startswith(NETWORK_SECTIONS)]:
            if (name := key.rpartition(".")[2]) in FIXED:
                self.choice(key, FIXED[name])
            elif name not in WITHOUT_EFFECT:
                raise ConfigError(f"{self.given[key].place}: {key} is not supported")
        return settings

    def tokenizer(self) -> str | None:
        """char or bpe; None for an old config, which does not say."""
        if "tokenizer" not in self.given:
            return None
        if (kind := self.choice("tokenizer", "char", "bpe")) == "char":
            self.choice("tokenizer_conf.split_with_space", "false")
            self.choice("tokenizer_conf.connect_symbol", "")
        return kind


def training_settings(path: Path) -> dict[str, Setting]:
    """Settings that train what WeNet would train from this file."""
    yaml = WenetYaml(path)
    settings = yaml.model_settings() | yaml.renamed(TRAINING_KEYS)
    if old := next((key for key in yaml.given if key.startswith("collate_conf.")), None):
        raise ConfigError(f"{yaml.given[old].place}: collate_conf is not supported; use dataset_conf")
    optimizer = yaml.choice("optim", "adam", "adamw")
    settings["train.weight_decay"] = yaml.take("optim_conf.weight_decay", 0.01 * (optimizer == "adamw"))
    longest = yaml.number("dataset_conf.filter_conf.max_length", 10240)
    chosen: dict[str, Any] = {
        "train.adapt": False,
        "train.optimizer": optimizer,
        "train.schedule": yaml.choice("scheduler", "warmuplr"),
        "train.min_seconds": yaml.number("dataset_conf.filter_conf.min_length", 10) / 100,
        "train.max_seconds": longest / 100,
        "augment.mask_value": "zero",
        "augment.time_mask_share": 1.0,
        **dict.fromkeys(["augment.gain_db", "augment.frequency_warp", "augment.tempo"], 0.0),
    }
    batch = "dataset_conf.batch_conf"
    size, frames = yaml.number(f"{batch}.batch_size", 16), yaml.number(f"{batch}.max_frames_in_batch", 12000)
    static = yaml.choice(f"{batch}.batch_type", "static", "dynamic") == "static"
    chosen["train.batch_size"], chosen["train.batch_frames"] = (
        (size, size * longest) if static else (None, frames)
    )
    if not yaml.flag("dataset_conf.spec_aug", True):
        chosen["augment.time_masks"] = chosen["augment.frequency_masks"] = 0
    if not yaml.flag("dataset_conf.spec_sub"):
        chosen["augment.substitutions"] = 0
    if kind := yaml.tokenizer():
        chosen |= {"tokens.type": "mixed", "text.case": "upper"} if kind == "bpe" else {"tokens.type": "char"}
    unused = [key for key in yaml.left if key.startswith(("optim_conf.", "scheduler_conf."))]
    unused += ["dataset_conf.spec_trim"] * yaml.flag("dataset_conf.spec_trim")
    if unused:
        log.warning("%s: speechkit has no counterpart of %s and trains without", path, ", ".join(unused))
    return settings | {key: yaml.made(value) for key, value in chosen.items()}
