"""Writes what PyTorch gives for tensor ops, AdamW and schedules to tests/fixtures/tensors.

Run from the repository's root. In ops.safetensors, a name that starts with "=" is a Lua expression
over the other names, and its tensor is PyTorch's result for the same thing.
"""

import itertools
import math

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file

FOLDER = "tests/fixtures/tensors"
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
}

torch.manual_seed(0)
x, y, row, cube = torch.randn(3, 4), torch.randn(3, 4), torch.randn(4), torch.randn(2, 3, 4)
edge = torch.tensor([0.0, -0.0, 0.5, 1.5, 2.5, -1, 90, -110, math.inf, -math.inf, math.nan])
ints = torch.tensor([[7, -7, 0, 3], [-1, 2, 2, -9], [5, 5, 1, 2**40]])
divisors = torch.tensor([2, -2, 3, -5])
ties = torch.tensor([[1.0, 3, 3, 1], [2, 2, 2, 2], [0, math.nan, 5, math.nan]])
index = torch.tensor([[3, 0], [1, 1], [0, 2]])
halves = torch.tensor(
    [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519.9, 65520, 2**-25, 1.1 * 2**-25]
    + [3 * 2**-25, -6.1e-5, 1e-40, 3.4e38, -0.0, math.inf, math.nan]
)
small = torch.tensor([0.0, 1, 2, 3])
INPUTS = {
    "x": x,
    "y": y,
    "row": row,
    "cube": cube,
    "edge": edge,
    "ints": ints,
    "divisors": divisors,
    "ties": ties,
    "index": index,
    "halves": halves,
    "small": small,
}


def elementwise():
    unary = "neg abs sign floor ceil round exp expm1 log log1p sqrt rsqrt tanh sigmoid sin cos erf"
    for name in [*unary.split(), "isfinite", "relu"]:
        for source in ("x", "edge", "divisors"):
            yield f"{source}:{name}()", getattr(INPUTS[source], name)()
    comparisons = ["eq", "ne", "lt", "le", "gt", "ge"]
    for name in ["add", "sub", "mul", "div", "pow", "minimum", "maximum", *comparisons]:
        yield f"x:{name}(row)", getattr(x, name)(row)
        yield f"edge:unsqueeze(2):{name}(edge)", getattr(edge[:, None], name)(edge)
        if name != "pow":
            yield f"ints:{name}(divisors)", getattr(ints, name)(divisors)
    yield from {
        "ints // divisors": ints // divisors,
        "ints % divisors": ints % divisors,
        "x // row": x // row,
        "x % row": x % row,
        "2 - x": 2 - x,
        "1 / x": 1 / x,
        "2 ^ x": 2**x,
        "x ^ 2": x**2,
        "-ints * 0.5": -ints * 0.5,
        "x:gt(0) & y:gt(0)": (x > 0) & (y > 0),
        "x:gt(0) | ~y:gt(0)": (x > 0) | ~(y > 0),
        "x:where(y:gt(0), row)": x.where(y > 0, row),
        "rille.where(x:gt(0), 1, divisors)": torch.where(x > 0, 1, divisors),
        "edge:clamp(-1, 2)": edge.clamp(-1, 2),
        "ints:clamp(nil, 2)": ints.clamp(None, 2),
        "x:clamp(row)": x.clamp(row),
        "x:silu()": F.silu(x),
        "x:gelu()": F.gelu(x),
        "edge:log_sigmoid()": F.logsigmoid(edge),
    }.items()


def conversions():
    for name in ("f16", "bf16", "bool"):
        yield f'halves:to("{name}")', halves.to(DTYPES[name])
        yield f'halves:to("{name}"):to("f32")', halves.to(DTYPES[name]).float()
    for name, dtype in DTYPES.items():
        yield f'(ints * 37):to("{name}")', (ints * 37).to(dtype)
        yield f'(x:abs() * 40):to("{name}")', (x.abs() * 40).to(dtype)
        yield f'small:to("{name}") * 2', small.to(dtype) * 2
        yield f'small:to("{name}") * 0.5', small.to(dtype) * 0.5
        yield f'small:to("{name}"):sum()', small.to(dtype).sum()
    yield '(x * 3):to("i32")', (x * 3).int()
    for a, b in itertools.combinations(DTYPES, 2):
        yield f'small:to("{a}") * small:to("{b}")', small.to(DTYPES[a]) * small.to(DTYPES[b])


def reductions():
    names = ["sum", "mean", "var", "std", "logsumexp", "argmax", "argmin"]
    functions = {name: getattr(torch, name) for name in names}
    functions |= {"max": torch.amax, "min": torch.amin, "norm": torch.linalg.vector_norm}
    for name, function in functions.items():
        yield f"cube:{name}()", function(cube.flatten(), dim=0)
        yield f"cube:{name}(1)", function(cube, dim=0)
        yield f"cube:{name}(-2, true)", function(cube, dim=-2, keepdim=True)
        yield f"ties:{name}(2)", function(ties, dim=1)
    for name in ("cumsum", "softmax", "log_softmax"):
        yield f"cube:{name}(2)", getattr(cube, name)(1)
        yield f"(x * 100):{name}()", getattr(x * 100, name)(-1)
    yield from {
        "cube:sum(nil, true)": cube.sum((0, 1, 2), keepdim=True),
        "ints:cumsum(1)": ints.cumsum(0),
        "ints:max(2)": ints.amax(1),
        "ties:argsort()": ties.argsort(stable=True),
        "ints:argsort(1)": ints.argsort(dim=0, stable=True),
        "cube:topk(2, 2)": cube.topk(2, 1).values,
        "select(2, ties:topk(3))": ties.argsort(descending=True, stable=True)[:, :3],
        "ints:any()": ints.any(),
        "ints:all(2)": ints.all(1),
        "x:gt(1):any(1, true)": (x > 1).any(0, keepdim=True),
    }.items()


def views_and_products():
    yield from {
        "cube:reshape(4, -1)": cube.reshape(4, -1),
        "cube:permute(3, 1, 2):reshape({ -1, 2 })": cube.permute(2, 0, 1).reshape(-1, 2),
        "cube:transpose(1, 3)": cube.transpose(0, 2),
        "cube:flatten(2)": cube.flatten(1),
        "cube:flatten(1, 2)": cube.flatten(0, 1),
        "cube:narrow(3, 2, 2)": cube.narrow(2, 1, 2),
        "cube:select(2, -1)": cube.select(1, -1),
        "cube[2][3]": cube[1][2],
        "cube[{ {}, 2, { 2, -2 } }]": cube[:, 1, 1:-1],
        "cube[{ { 2 }, { 1, 1 } }]:squeeze()": cube[1:, :1].squeeze(),
        "cube:flip(2)": cube.flip(1),
        "row:unsqueeze(2):expand(2, -1, 3)": row[:, None].expand(2, -1, 3),
        "x:gather(2, index)": x.gather(1, index),
        "ints:t():index_select(1, index:t()[2])": ints.T.index_select(0, index.T[1]),
        "cube:index_select(3, { 3, 3, 0 })": cube[:, :, [3, 3, 0]],
        "x:scatter_add(2, index, y:narrow(2, 1, 2))": x.scatter_add(1, index, y[:, :2]),
        "ints:index_add(1, { 2, 0, 2 }, ints)": ints.index_add(0, torch.tensor([2, 0, 2]), ints),
        "rille.cat({ x, y:narrow(2, 1, 1), x }, 2)": torch.cat([x, y[:, :1], x], 1),
        "rille.stack({ x, y }, -1)": torch.stack([x, y], -1),
        "rille.arange(7, -3, -4)": torch.arange(7, -3, -4),
        "rille.arange(0, 1, 0.3)": torch.arange(0, 1, 0.3),
        "rille.eye(3)": torch.eye(3),
        "x:matmul(y:t())": x @ y.T,
        "x:matmul(row)": x @ row,
        "row:matmul(row)": row @ row,
        "row:matmul(cube:t())": row @ cube.mT,
        "cube:matmul(row)": cube @ row,
        "x:matmul(cube:t())": x @ cube.mT,
        "cube:unsqueeze(2):matmul(cube:t())": cube[:, None] @ cube.mT,
        "x:narrow(2, 1, 0):matmul(y:narrow(1, 1, 0))": x[:, :0] @ y[:0],
        "F.linear(cube, x, y:t()[1])": F.linear(cube, x, y.T[0]),
        "F.rms_norm(cube, row, 0.01)": F.rms_norm(cube, [4], row, 0.01),
        "F.layer_norm(cube, row, y[1])": F.layer_norm(cube, [4], row, y[0]),
        "F.cross_entropy(x, { 3, 0, 1 })": F.cross_entropy(x, torch.tensor([3, 0, 1])),
    }.items()


def schedule_of(name, optimizer):
    name = "constant_with_warmup" if name == "constant" else name
    return transformers.get_scheduler(name, optimizer, num_warmup_steps=3, num_training_steps=12)


def training():
    """A small network after twelve updates, and each update's loss, gradient norm and rate."""
    results = {"inputs": torch.randn(9, 5), "targets": torch.randint(3, (9,))}
    for name in ("linear", "cosine", "constant"):
        torch.manual_seed(1)
        layers = [torch.nn.Linear(5, 18), torch.nn.LayerNorm(18), torch.nn.GELU()]
        net = torch.nn.Sequential(*layers, torch.nn.Linear(18, 3))
        results |= {f"start.{key}": value.clone() for key, value in net.state_dict().items()}
        groups = [
            {"params": [p for p in net.parameters() if p.dim() > 1], "weight_decay": 0.3},
            {"params": [p for p in net.parameters() if p.dim() == 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=0.02, betas=(0.8, 0.95), eps=1e-6)
        schedule, steps = schedule_of(name, optimizer), []
        for _ in range(12):
            loss = F.cross_entropy(net(results["inputs"]), results["targets"])
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            steps.append([loss.item(), norm.item(), schedule.get_last_lr()[0]])
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        results[f"{name}.steps"] = torch.tensor(steps)
        results |= {f"{name}.{key}": value for key, value in net.state_dict().items()}
    return results


def save(name, tensors):
    own = {key: t.clone(memory_format=torch.contiguous_format) for key, t in tensors.items()}
    save_file(own, f"{FOLDER}/{name}.safetensors")


cases = itertools.chain(elementwise(), conversions(), reductions(), views_and_products())
save("ops", INPUTS | {"=" + code: result for code, result in cases})
save("training", training())
