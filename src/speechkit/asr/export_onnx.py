"""The encoder and CTC head as ONNX, in the form of sherpa-onnx's offline wenet_ctc models."""

import io
import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from speechkit.asr.export_script import Exported, quietly
from speechkit.asr.export_weights import export_header
from speechkit.asr.model.file import Model


class _Ctc(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.whole = Exported(model)

    def forward(self, x: Tensor, x_lens: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.whole(x, x_lens)
        return self.whole.ctc_activation(frames), lengths


def write_onnx(model: Model, path: Path) -> None:
    """From (N, T, bins) log-mels before CMVN, and their lengths, to log-probabilities and theirs."""
    import onnx

    example = torch.zeros(2, 100, model.features.num_mel_bins), torch.tensor([100, 70])
    axes = {
        "x": {0: "N", 1: "T"},
        "x_lens": {0: "N"},
        "log_probs": {0: "N", 1: "U"},
        "log_probs_lens": {0: "N"},
    }
    content = io.BytesIO()
    with quietly():
        torch.onnx.export(
            _Ctc(model).eval(),
            example,
            content,  # type: ignore[arg-type]
            input_names=list(axes)[:2],
            output_names=list(axes)[2:],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,  # tracing is ten times as fast, and the result is checked
        )
    graph = onnx.load_from_string(content.getvalue())
    metadata = {
        "model_type": "wenet_ctc",
        "version": 1,
        "vocab_size": len(model.tokenizer),
        "subsampling_factor": model.config.encoder.subsampling,
        "speechkit": json.dumps(export_header(model)),
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    path.write_bytes(graph.SerializeToString())


def load_onnx(path: Path) -> Callable[[Tensor, Tensor], Tensor]:
    """The file as a function from features and lengths to log-probabilities."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    return lambda x, lengths: torch.from_numpy(
        session.run(None, {"x": x.numpy(), "x_lens": lengths.numpy()})[0]
    )
