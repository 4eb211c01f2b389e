"""Converting a WeNet experiment folder into a model."""

import logging
import pickle
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from speechkit.asr.model.file import Model
from speechkit.config.asr import AsrConfig
from speechkit.config.corpus import TextConfig
from speechkit.config.load import build
from speechkit.config.wenet import WenetYaml
from speechkit.data.cmvn import read_cmvn
from speechkit.data.tokens import SPACE, Tokenizer, read_units
from speechkit.errors import SpeechkitError

log = logging.getLogger(__name__)

# From our names of tensors to WeNet's, applied in order. {q,k,v} stands for tensors that we hold as one.
RENAMES = [
    (r"^ctc\.", "ctc.ctc_lo."),
    (r"^encoder\.(mean|istd)", r"encoder.global_cmvn.\1"),
    (r"^(encoder|\w*decoder)\.norm\.", r"\1.after_norm."),
    (r"^encoder\.blocks", "encoder.encoders"),
    (r"decoder\.blocks", "decoder.decoders"),
    (r"decoder\.embedding", "decoder.embed.0"),
    (r"decoder\.output", "decoder.output_layer"),
    (r"subsampling\.convolutions\.(\d)", lambda found: f"embed.conv.{2 * int(found[1])}"),
    (r"(decoders.*)feed_forward\.norm", r"\1norm3"),
    (r"\.self_norm", ".norm1"),
    (r"\.source_norm", ".norm2"),
    (r"\.macaron\.norm", ".norm_ff_macaron"),
    (r"\.macaron\.", ".feed_forward_macaron."),
    (r"\.up\.", ".w_1."),
    (r"\.down\.", ".w_2."),
    (r"\.qkv", ".self_attn.linear_{q,k,v}"),
    (r"\.(self_)?attend\.project", ".self_attn.linear_out"),
    (r"\.source_q", ".src_attn.linear_q"),
    (r"\.source_kv", ".src_attn.linear_{k,v}"),
    (r"\.source_attend\.project", ".src_attn.linear_out"),
    (r"\.positions\.project", ".self_attn.linear_pos"),
    (r"\.positions\.([uv])", r".self_attn.pos_bias_\1"),
    (r"\.convolution\.norm", ".norm_conv"),
    (r"\.convolution\.gate", ".conv_module.pointwise_conv1"),
    (r"\.convolution\.depthwise", ".conv_module.depthwise_conv"),
    (r"\.convolution\.inner_norm", ".conv_module.norm"),
    (r"\.convolution\.project", ".conv_module.pointwise_conv2"),
    (r"\.final_norm", ".norm_final"),
]
UNUSED = re.compile(r"\.pe$|num_batches_tracked$|\.concat_linear\d?\.")
"""Position tables, counters, and layers that old versions built and never called."""


def import_wenet(
    folder: Path, checkpoint: Path | None = None, units: Path | None = None, pieces: Path | None = None
) -> Model:
    """Read train.yaml, a checkpoint, the units, the SentencePiece model if any, and the CMVN."""
    if not (folder / "train.yaml").is_file():
        raise SpeechkitError(f"{folder} has no train.yaml; name the experiment's folder")
    yaml = WenetYaml(folder / "train.yaml")
    config = build(AsrConfig, yaml.model_settings())
    checkpoint = checkpoint or _find(folder, "checkpoint", None, ["final.pt", "avg_*.pt", "*.pt"])
    weights = _read_weights(checkpoint)
    if "encoder.global_cmvn.mean" not in weights:
        mean, istd = _cmvn(yaml, config.features.num_mel_bins)
        weights |= {"encoder.global_cmvn.mean": mean, "encoder.global_cmvn.istd": istd}
    tokenizer = _tokenizer(yaml, units, pieces, weights.get("ctc.ctc_lo.bias"))
    model = Model.new(config.model, config.features, tokenizer, config.loss)
    model.network.load_state_dict(_converted(weights, model, checkpoint))
    model.network.eval()
    log.info("read %s: a %s with %d units", checkpoint, config.model.encoder.type, len(tokenizer))
    return model


def _candidates(folder: Path, named: object, patterns: Sequence[str]) -> list[Path]:
    """The file that train.yaml names if it is in the folder, else the first pattern's matches, else that file
    from the recipe's folder, two above exp/NAME."""
    own = [folder / Path(str(named)).name] if named else []
    far = [base / str(named) for base in (folder, folder.absolute().parent.parent)] if named else []
    groups = [own, *(sorted(folder.glob(pattern)) for pattern in patterns), *([path] for path in far)]
    return next(filter(None, ([path for path in group if path.is_file()] for group in groups)), [])


def _find(folder: Path, option: str, named: object, patterns: Sequence[str]) -> Path:
    found = _candidates(folder, named, patterns)
    if len(found) == 1:
        return found[0]
    seen = ", ".join(path.name for path in found[:8]) or f"none of {', '.join(patterns)}"
    raise SpeechkitError(f"{folder} holds {seen}; name the file to use with --{option}")


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, KeyError, IndexError):
        content = None
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise SpeechkitError(f"{path} is damaged, or is not a WeNet checkpoint (a state_dict of tensors)")
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}


def _cmvn(yaml: WenetYaml, bins: int) -> tuple[Tensor, Tensor]:
    """For a checkpoint that does not carry its own."""
    named = yaml.take("cmvn_file").value or (
        yaml.take("cmvn").value and yaml.take("cmvn_conf.cmvn_file").value
    )
    if not named:
        return torch.zeros(bins), torch.ones(bins)
    if not (found := _candidates(yaml.path.parent, named, ["global_cmvn"])):
        raise SpeechkitError(f"{yaml.path} names the CMVN file {named}; copy it into {yaml.path.parent}")
    mean, istd = read_cmvn(found[0])
    return torch.from_numpy(mean), torch.from_numpy(istd)


def _tokenizer(yaml: WenetYaml, units: Path | None, pieces: Path | None, outputs: Tensor | None) -> Tokenizer:
    folder, named = yaml.path.parent, yaml.take("tokenizer_conf.symbol_table_path").value
    units = units or _find(folder, "units", named, ["units.txt", "lang_char.txt", "words.txt"])
    table = read_units(units)
    if outputs is not None and len(outputs) != len(table):
        raise SpeechkitError(
            f"{units} has {len(table)} units, but the checkpoint has {len(outputs)}; see --units"
        )
    # Training took these ids from the config, whatever the table calls them.
    ends = [yaml.number(f"tokenizer_conf.special_tokens.<{name}>", len(table) - 1) for name in ("sos", "eos")]
    if not all(0 < index < len(table) for index in ends):
        raise SpeechkitError(f"{yaml.path}: the ids of <sos> and <eos> are not among those of {units}")
    has_pieces = any(unit.startswith(SPACE) and unit != SPACE for unit in table)
    if (yaml.tokenizer() or ("bpe" if has_pieces else "char")) == "char":
        return Tokenizer.read(units, None, "char", TextConfig(), *ends)
    named = yaml.take("tokenizer_conf.bpe_path").value
    if not pieces and _candidates(folder, named, ["*.model"]):
        pieces = _find(folder, "bpe-model", named, ["*.model"])
    if not pieces:
        log.warning("no SentencePiece model found: without --bpe-model the result cannot fine-tune or align")
    return Tokenizer.read(units, pieces, "mixed", TextConfig(case="upper"), *ends)


def _wenet_names(name: str, model: Model, two_sided: bool) -> list[str]:
    encoder = model.config.encoder
    conformer = encoder.type == "conformer"
    for pattern, replacement in [
        *RENAMES,
        (r"subsampling\.project", "embed.out.0" if encoder.subsampling == 4 else "embed.linear"),
        (r"attention_norm", "norm_mha" if conformer else "norm1"),
        (r"feed_forward\.norm", "norm_ff" if conformer else "norm2"),
        (r"^decoder", "decoder.left_decoder" if two_sided else "decoder"),
        (r"^reverse_decoder", "decoder.right_decoder"),
    ]:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    head, *rest = re.split("[{}]", name)
    return [head + part + rest[1] for part in rest[0].split(",")] if rest else [name]


def _converted(weights: dict[str, Tensor], model: Model, path: Path) -> dict[str, Tensor]:
    """Every tensor of our network from WeNet's, none of which may be left over."""
    two_sided = any(name.startswith("decoder.left_decoder") for name in weights)
    wanted = model.network.state_dict()
    sources = {name: _wenet_names(name, model, two_sided) for name in wanted}
    needed = {source for group in sources.values() for source in group}
    spare = {name for name in weights.keys() - needed if not UNUSED.search(name)}
    if not model.config.decoder.reverse_blocks:  # a bitransformer with no right blocks still builds the ends
        spare = {name for name in spare if not re.match(r"decoder\.right_decoder\.(?!decoders)", name)}
    for problem, names in ("lacks", needed - weights.keys()), ("has no place for", spare):
        if names:
            subject = path if problem == "lacks" else f"the model that train.yaml describes, unlike {path},"
            raise SpeechkitError(f"{subject} {problem} {len(names)} tensors: {', '.join(sorted(names)[:5])}")
    converted = {}
    for name, group in sources.items():
        shape = wanted[name].shape
        for source in group:
            expected = [size for size in (shape[0] // len(group), *shape[1:]) if size != 1]
            if list(weights[source].squeeze().shape) != expected:
                raise SpeechkitError(
                    f"{path}: {source} has the shape {list(weights[source].shape)}, "
                    f"but train.yaml implies {expected}"
                )
            if not weights[source].isfinite().all():
                raise SpeechkitError(f"{path}: {source} holds NaN or infinity")
        converted[name] = torch.cat([weights[source] for source in group]).float().reshape(shape)
    name, width = "encoder.subsampling.project.weight", model.config.width
    converted[name] = converted[name].view(width, width, -1).transpose(1, 2).flatten(1)  # channels innermost
    return converted
