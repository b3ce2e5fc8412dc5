# SPDX-License-Identifier: MIT
"""PyTorch training. For a dry run: only copies are compared."""

import json

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cases

BATCH = 8
WARM_STEPS = 10
IMAGES, LABELS = torch.randn(4 * BATCH, 3, 16, 16), torch.randint(10, (4 * BATCH,))


def make_step():
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(64, 2, 128, batch_first=True),
        nn.Flatten(),
        nn.Linear(16 * 64, 10),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

    def step(images, labels):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def upload(*tensors):
    return [tensor.cuda(non_blocking=True) for tensor in tensors]


def data_loader():
    step = make_step()
    loader = DataLoader(TensorDataset(IMAGES, LABELS), BATCH, num_workers=2, pin_memory=True)
    for _ in range(2):
        uploaded = []
        for images, labels in loader:
            assert images.is_pinned()
            batch = upload(images, labels)
            step(*batch).item()
            uploaded.append(batch[0].cpu())
        assert torch.equal(torch.cat(uploaded), IMAGES)
        torch.cuda.empty_cache()


def profiler():
    with torch.profiler.profile() as profile:
        images = IMAGES.cuda()
    assert "aten::to" in [event.name for event in profile.events()]
    assert torch.equal(images.cpu(), IMAGES)


def graph_capture():
    step, side, graph = make_step(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    pinned = IMAGES[:BATCH].pin_memory()
    images, labels = upload(pinned, LABELS[:BATCH])
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(images, labels)
    with torch.cuda.graph(graph):
        images.copy_(pinned, non_blocking=True)
        loss = step(images, labels)
    for batch in IMAGES.split(BATCH):
        pinned.copy_(batch)
        graph.replay()
        loss.item()
        assert torch.equal(images.cpu(), batch)


def out_of_memory():
    try:
        torch.empty(2 * torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        assert torch.equal(IMAGES.cuda().cpu(), IMAGES)
    else:
        raise AssertionError("twice the device's memory was allocated")


def warm_steps():
    """Prints what a step costs once warm. Each reads its loss, which takes a round trip."""
    step, batch = make_step(), (IMAGES[:BATCH].pin_memory(), LABELS[:BATCH].pin_memory())

    def usage_after(steps):
        for _ in range(steps):
            step(*upload(*batch)).item()
        return cases.usage()

    before, after = usage_after(3), usage_after(WARM_STEPS)
    print(json.dumps({name: (after[name] - before[name]) / WARM_STEPS for name in after}))


cases.run(globals())
