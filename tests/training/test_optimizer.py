import copy
import math

import pytest
import torch
from torch import nn

from speechkit.config.train import LoopConfig
from speechkit.training.optimizer import Optimizer, learning_rate


def pair():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(24, 48), nn.Tanh(), nn.Linear(48, 24), nn.Tanh(), nn.Linear(24, 48))
    return model, copy.deepcopy(model)


@pytest.mark.parametrize("name", ["adam", "adamw", "muon"])
def test_matches_torch_with_clipping(name):
    ours, theirs = pair()
    start = nn.utils.parameters_to_vector(ours.parameters()).detach()
    optimizer = Optimizer(ours, [], LoopConfig(optimizer=name, weight_decay=0.1, grad_clip=2), torch.float32)
    options = {"lr": 0.01, "weight_decay": 0.1}
    matrices = [p for p in theirs.parameters() if p.ndim == 2 and name == "muon"]
    rest = [p for p in theirs.parameters() if p.ndim == 1 or name != "muon"]
    references = [(torch.optim.Adam if name == "adam" else torch.optim.AdamW)(rest, **options)]
    references += [torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **options)] if matrices else []
    for _ in range(4):
        theirs.zero_grad()
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 2)
        assert optimizer.step(0.01).item() == pytest.approx(norm.item())
        for reference in references:
            reference.step()
    moved, expected = (nn.utils.parameters_to_vector(m.parameters()) - start for m in (ours, theirs))
    assert (moved - expected).norm() / expected.norm() < (
        0.03 if matrices else 1e-4
    )  # torch's Muon is bfloat16


@pytest.mark.parametrize("name", ["adam", "muon"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_step_changes_nothing_but_the_loss_scale(name, bad):
    model, _ = pair()
    optimizer = Optimizer(model, [], LoopConfig(optimizer=name, weight_decay=0.1), torch.float16)
    model(torch.randn(4, 24)).sum().backward()
    optimizer.step(0.01)
    before = copy.deepcopy((model.state_dict(), optimizer.state))
    scale = optimizer.loss_scale.item()
    model(torch.randn(4, 24)).sum().backward()
    model[0].weight.grad[0, 0] = bad
    assert not optimizer.step(0.01).isfinite()
    torch.testing.assert_close((model.state_dict(), optimizer.state), before, rtol=0, atol=0)
    assert optimizer.loss_scale.item() == scale / 2


def test_schedules():
    wenet = LoopConfig(lr=0.002, warmup_steps=400)
    for step in (1, 399, 400, 10000):
        assert learning_rate(wenet, step, 0) == pytest.approx(
            0.002 * 400**0.5 * min(step**-0.5, step * 400**-1.5)
        )
    linear = LoopConfig(lr=1, schedule="linear", warmup_steps=10, decay_epochs=4, final_lr_share=0.1)
    assert [learning_rate(linear, *at) for at in [(5, 0), (50, 1), (90, 3), (500, 9)]] == [
        0.5,
        0.75,
        0.25,
        0.1,
    ]
