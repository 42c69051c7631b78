"""A `torch.nn.Module` with a loss. θ is its trainable parameters, in the order of `parameters()`."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PrivateAttr, ValidationInfo

from ...network.errors import InputError
from ...network.lanes import Lanes
from ...network.links import Share
from ...network.randomness import keys
from ...network.settings import NonNegative, nearest
from ..own.batch import Batch
from ..own.code import Code, Reference
from ..own.failures import preparing
from ..starts import Start
from .own_objective import Functions, OwnObjective
from .python import OwnProblem

_TASKS = {"cross_entropy": "classes", "binary_cross_entropy": "binary", "mse": "real"}
_MODULE_TASKS = {"CrossEntropyLoss": "classes", "NLLLoss": "classes", "MultiMarginLoss": "classes",
                 "BCEWithLogitsLoss": "binary", "BCELoss": "binary", "MSELoss": "real", "L1Loss": "real",
                 "HuberLoss": "real", "SmoothL1Loss": "real"}  # fmt: skip
_FUNCTION_TASKS = {"cross_entropy": "classes", "nll_loss": "classes", "binary_cross_entropy_with_logits": "binary",
                   "mse_loss": "real", "l1_loss": "real"}  # fmt: skip


def _torch() -> Any:
    try:
        import torch
    except ImportError:
        raise InputError('needs PyTorch; install it with pip install "gossiplab[torch]"', "problem.kind") from None
    return torch


class Loss(Code):
    """A function of (outputs, targets), or a class of such functions."""

    def made_from(self, maker: Any, options: dict[str, Any]) -> Any:
        if inspect.isroutine(maker):
            return (lambda outputs, targets: maker(outputs, targets, **options)) if options else maker
        return super().made_from(maker, options)


def _loss(value: Any, info: ValidationInfo) -> Any:
    if type(value) is str and value not in _TASKS:
        raise InputError(f'unknown loss {value!r}; {nearest(value, _TASKS)} Your own is {{ object = "model.py:loss" }}')
    if value is None or type(value) is str:
        return value
    return Loss.model_validate(value if isinstance(value, dict | Loss) else {"object": value}, context=info.context)


class ModuleStart(Start):
    """The module's own initialisation, for every agent and replicate."""

    kind = "module"
    _values: Any = PrivateAttr(None)

    def share(self, members: np.ndarray, agents: int, dimension: int) -> Share:
        if self._values is None:
            raise InputError('`module` is the start of a problem with kind = "torch"; remove it', "algorithm.start")
        return {"start": self._values()}

    def draw(self, lanes: Lanes, share: Share) -> np.ndarray:
        return share["start"]


class Torch(OwnProblem):
    kind = "torch"
    slowness = 0.3  # a matrix product, against the call for each agent and lane that training makes
    exact_in_metrics = True

    loss: Annotated[Any, BeforeValidator(_loss)] = None
    l2: NonNegative = 0.0

    @property
    def references(self) -> list[Reference]:
        return super().references + (self.loss.references if isinstance(self.loss, Loss) else [])

    @cached_property
    def _made(self) -> dict[int, Functions]:
        return {}

    def functions(self, seed: int, fresh: bool = False) -> Functions:
        if not fresh and seed in self._made:
            return self._made[seed]
        with _alone() as torch:
            maker, options = self.resolved(fresh)
            torch.default_generator.manual_seed(int(keys(seed, "module")))
            module = self.made_from(maker, options)
            if not isinstance(module, torch.nn.Module):
                raise InputError(f"{self.label} should be a torch.nn.Module, not {type(module).__name__}")
            loss = self.loss.make(fresh) if isinstance(self.loss, Loss) else self.loss
            with preparing(f"copying {self.label}"):  # the user's own module keeps its weights
                functions = Functions(Model(copy.deepcopy(module), loss, self.task, self.l2), self.label)
        return functions if fresh else self._made.setdefault(seed, functions)

    def initial(self, seed: int) -> np.ndarray:
        return self.functions(seed).own.initial

    def starting(self, algorithm: Any, seed: int) -> Any:
        if "start" in algorithm.model_fields_set and not isinstance(algorithm.start, ModuleStart):
            return algorithm
        start = ModuleStart()
        start._values = lambda: self.initial(seed)
        return algorithm.model_copy(update={"start": start})

    def build(self, agents: int | None, seed: int) -> OwnObjective:
        if self.data is None:
            raise InputError('is missing; add it, as in data = "digits"', "problem.data")
        objective = super().build(agents, seed)
        self.require_repeatable(lambda: np.array_equal(self.initial(seed), self.functions(seed, True).own.initial))
        return objective


@contextmanager
def _alone() -> Iterator[Any]:
    """Sums are rounded differently on each number of threads. The user's own settings and draws are left as found."""
    torch = _torch()
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(1)
    try:
        yield torch
    finally:
        torch.set_num_threads(threads)
        torch.set_rng_state(state)


class Model:
    """The module as a NumPy problem. One copy serves every agent and lane in turn."""

    def __init__(self, module: Any, loss: Any, task: str | None, l2: float) -> None:
        torch = self._torch = _torch()
        self.module, self.l2 = module, l2
        self._criterion, self.task = _criterion(module, loss, task)
        if self.task == "real":
            self.predict = None  # pyright: ignore[reportAttributeAccessIssue]
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if any(map(torch.nn.parameter.is_lazy, self._parameters)):
            raise InputError("the module has lazy layers, whose sizes are not known; give each layer its sizes")
        kinds = {(parameter.dtype, parameter.device.type) for parameter in self._parameters}
        if kinds not in ({(torch.float32, "cpu")}, {(torch.float64, "cpu")}):
            raise InputError("the module needs trainable parameters on the CPU, all in float32 or all in float64")
        self._flat = torch.nn.utils.parameters_to_vector([p.detach().contiguous() for p in self._parameters])
        torch.nn.utils.vector_to_parameters(self._flat, self._parameters)  # they become views of the flat vector
        self._values = self._flat.numpy()
        self.initial, self.dimension = self._values.astype(float), len(self._values)
        if not module.training:
            module.train()
        self._trained = [(part, part.training) for part in module.modules()]  # a part that was frozen stays so
        self._buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}

    def in_double_precision(self) -> "Model":
        self._set_mode(True)
        criterion = copy.deepcopy(self._criterion) if isinstance(self._criterion, self._torch.nn.Module) else None
        module = copy.deepcopy(self.module).double()
        own = getattr(self._criterion, "__self__", None) is self.module
        return Model(module, None if own else criterion.double() if criterion else self._criterion, self.task, self.l2)

    def _set_mode(self, training: bool) -> None:
        if self.module.training != training:
            for part, trained in self._trained:
                part.training = training and trained

    def _outputs(self, theta: np.ndarray, batch: Batch) -> Iterator[tuple[Any, Any]]:
        torch, seeds = self._torch, batch.integers(2**53).tolist()
        self._set_mode(batch.training)
        for point, features, targets, seed in zip(theta, batch.features, batch.targets, seeds, strict=True):
            self._values[:] = point
            torch.default_generator.manual_seed(seed)  # for dropout
            # Each lane's rows are copied, since their alignment in memory can change how a product is rounded.
            outputs = self.module(torch.tensor(features, dtype=self._flat.dtype))
            if self.task == "classes":
                yield outputs, torch.tensor(targets)
            else:
                wanted = torch.tensor(targets > 0 if self.task == "binary" else targets, dtype=self._flat.dtype)
                yield outputs, wanted[:, None] if outputs.shape[1:] == (1,) else wanted

    def _loss(self, outputs: Any, targets: Any) -> Any:
        if self.task != "classes" and _is_torchs(self._criterion) and outputs.shape != targets.shape:
            raise ValueError(f"the module gives the shape {tuple(outputs.shape)}; this loss needs one output a row")
        return self._criterion(outputs, targets).mean()

    def gradient(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        out = np.empty(theta.shape)
        with _alone() as torch, torch.enable_grad():
            for row, pair in zip(out, self._outputs(theta, batch), strict=True):
                parts = torch.autograd.grad(self._loss(*pair), self._parameters, materialize_grads=True)
                row[:] = torch.cat([part.reshape(-1) for part in parts]).numpy()
        for name, buffer in self.module.named_buffers() if self._buffers else ():
            if not torch.equal(buffer, self._buffers[name]):
                raise InputError(
                    f"the module's buffer `{name}` changes in training, and agents keep and exchange parameters only; "
                    "use GroupNorm or LayerNorm, or BatchNorm with track_running_stats=False"
                )
        return out + self.l2 * theta if self.l2 else out

    def loss(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        with _alone() as torch, torch.no_grad():
            losses = [self._loss(*pair).item() for pair in self._outputs(theta, batch)]
        return np.array(losses) + self.l2 / 2 * (theta**2).sum(axis=1)

    def predict(self, theta: np.ndarray, batch: Batch) -> np.ndarray:
        with _alone() as torch, torch.no_grad():
            outputs = np.array([outputs.numpy().copy() for outputs, _ in self._outputs(theta, batch)])
        if self.task == "classes":
            return outputs.argmax(axis=2)
        probabilities = _name(self._criterion) in ("BCELoss", "binary_cross_entropy")
        return np.where(outputs.reshape(batch.targets.shape) > 0.5 * probabilities, 1, -1)


def _name(loss: Any) -> str:
    return getattr(loss, "__name__", type(loss).__name__)


def _is_torchs(loss: Any) -> bool:
    return (getattr(loss, "__module__", None) or "").startswith("torch.")


def _criterion(module: Any, loss: Any, task: str | None) -> tuple[Any, str]:
    """The loss as a function, and the targets that it takes."""
    functional = _torch().nn.functional
    if isinstance(loss, str):
        if task not in (None, _TASKS[loss]):
            raise InputError(f'the loss `{loss}` is for task = "{_TASKS[loss]}"; remove `task`', "problem.task")
        name = {"mse": "mse_loss", "binary_cross_entropy": "binary_cross_entropy_with_logits"}.get(loss, loss)
        return getattr(functional, name), _TASKS[loss]
    loss = getattr(module, "loss", None) if loss is None else loss
    if not callable(loss):
        raise InputError(
            f"is missing; choose from {', '.join(_TASKS)}, or give the module `loss(self, outputs, targets)`",
            "problem.loss",
        )
    known = (_MODULE_TASKS | _FUNCTION_TASKS).get(_name(loss)) if _is_torchs(loss) else None
    if (task := task or getattr(module, "task", None) or known) is None:
        raise InputError(
            'is missing; say what the loss takes as targets: "classes", "binary" or "real"', "problem.task"
        )
    return loss, task
