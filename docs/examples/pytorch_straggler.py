"""Data-parallel training that reports its timings to fabrun. See pytorch_straggler.yaml."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


@contextmanager
def timed(section: str, device: torch.device) -> Iterator[None]:
    # Kernels run behind the Python code, so the clock is read only when the device is idle.
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    began = now()
    yield
    print("@fabrun", json.dumps({"sample": section, "seconds": now() - began}))


def main() -> None:
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
    dist.init_process_group("nccl" if has_gpu else "gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(200):
        # DistributedDataParallel would mix the all-reduce into the backward pass, and hide a slow rank.
        with timed("compute", device):
            optimizer.zero_grad()
            model(torch.randn(128, 256, device=device)).square().mean().backward()
        with timed("all_reduce", device):
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
