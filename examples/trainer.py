"""A trainer that updates its inference workers. It needs PyTorch.

    python trainer.py                  a trainer and three workers, on this host
    python trainer.py train WORKERS    on one host, and
    python trainer.py serve            on each of the others, with VERBCAST_INTERFACE set at all
"""

import multiprocessing
import sys

import torch

from verbcast import tensors

GROUP = "239.1.2.3"
LAST_VERSION = 3


def new_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(8, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))


def error_of(model: torch.nn.Module) -> torch.Tensor:
    """How badly the model adds eight numbers."""
    inputs = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))


def say(text: str) -> None:
    print(f"{text}\n", end="", flush=True)  # In one write, since processes share the terminal.


def train(workers: int) -> None:
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
    with tensors.Publisher(GROUP, min_receivers=workers) as out:
        for version in range(1, LAST_VERSION + 1):
            for _ in range(10):
                optimizer.zero_grad()
                error_of(model).backward()
                optimizer.step()
            receipt = out.publish(model.state_dict(), version, timeout=60)
            say(f"trainer: version {version} has error {error_of(model):.4f}, "
                f"and reached {len(receipt.receivers)} workers")


def serve() -> None:
    model, version = new_model().requires_grad_(False), 0
    with tensors.Subscriber(GROUP) as feed:
        while version < LAST_VERSION:
            model(torch.randn(1, 8))  # Answers a request.
            # Between two requests, so that none sees a mix of two versions.
            if feed.poll(timeout=0.01) is not None:
                version = feed.receive(timeout=60, into=model.state_dict()).version
                say(f"worker: version {version} has error {error_of(model):.4f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            for _ in range(3):
                multiprocessing.get_context("fork").Process(target=serve).start()
            train(3)
        case ["train", count] if count.isdigit():
            train(int(count))
        case ["serve"]:
            serve()
        case _:
            sys.exit(__doc__)
