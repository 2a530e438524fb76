"""Writes tests/fixtures/models: three tiny random models, and what PyTorch computes from them.

Each of llama/, qwen2/ and qwen3/ is a Hugging Face folder, with these beside it:

reference.json
    temperature, lr, clip_range, max_grad_norm   what every case trains with
    eos_id, tokenizer_size                       the softmax is over ids below tokenizer_size
    steps[3].groups[2]       { prompt, prompt_ids, samples[4] { ids, reward, advantage } }
                             `prompt_ids` is `prompt` as one user turn, ready for a reply.
                             The last group of step 2 has equal rewards.
    cases.NAME               { updates_per_rollout, kl_coef, entropy_coef, weight_decay, steps[3] }
    cases.NAME.steps[s].updates[u]
                             { loss, grad_norm, kl, clip_fraction, logprobs, entropies }, as they
                             are before that update. `grad_norm` is before clipping. The last two
                             hold one list for each of the step's 8 samples, group by group.

reference.safetensors        the case `default`, in f32, under the names of the model's weights:
    grad.NAME                the first update's gradient, before clipping
    final.NAME               the weight after the last update

llama/ has a second case, `regularised`, with its tensors in reference-regularised.safetensors.

The loss is TRL's default. For each token, with r = exp(logprob - old), d = ref - logprob and the
advantage A, it is

    -min(r A, clamp(r, 1 - clip, 1 + clip) A) + kl_coef r (exp(d) - d - 1) - entropy_coef entropy

and an update takes the mean over all of the step's tokens. `kl` is the mean of r (exp(d) - d - 1),
whose r has a gradient. The reference is the model before training. Weight decay spares the norms
and biases.

rope.json is a list of { name, config, inverse_frequencies, attention_factor }, where `config` is
the content of a config.json.
"""

import copy
import json
import random
import shutil
from pathlib import Path

import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
TRAINING = {"temperature": 0.7, "lr": 1e-3, "clip_range": 0.2, "max_grad_norm": 1.0}
CASES = {
    "default": {"updates_per_rollout": 1, "kl_coef": 0, "entropy_coef": 0, "weight_decay": 0},
    "regularised": {
        "updates_per_rollout": 2,
        "kl_coef": 0.1,
        "entropy_coef": 0.01,
        "weight_decay": 0.01,
    },
}
PROMPTS = [
    ["What is 2 + 3?", "Name the planet that is nearest to the sun."],
    ["Hi", "Is the sea wet or is it not?"],
    ["Count to ten, then stop.", "Why?"],
]
TOKENIZER_SIZE = 271
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL_LENGTH = "original_max_position_embeddings"
FAMILIES = {
    "llama": {
        "cases": ["default", "regularised"],
        "dtype": torch.float32,
        "shard_size": "1MB",
        "config": {
            "vocab_size": TOKENIZER_SIZE,
            "hidden_size": 32,
            "intermediate_size": 44,
            "num_attention_heads": 4,
            "tie_word_embeddings": True,
            "rms_norm_eps": 1e-5,
            # The four frequencies fall in all three of the scaling's bands.
            "rope_parameters": {**LLAMA3, "rope_theta": 500.0, ORIGINAL_LENGTH: 64},
        },
    },
    "qwen2": {
        "cases": ["default"],
        "dtype": torch.bfloat16,
        "shard_size": "30KB",
        "config": {
            "vocab_size": 280,
            "hidden_size": 36,
            "intermediate_size": 29,
            "num_attention_heads": 6,
            "tie_word_embeddings": False,
            "use_sliding_window": True,
            "sliding_window": 6,
            "max_window_layers": 1,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        },
    },
    "qwen3": {
        "cases": ["default"],
        "dtype": torch.float16,
        "shard_size": "1MB",
        "config": {
            "vocab_size": TOKENIZER_SIZE,
            "hidden_size": 34,
            "intermediate_size": 35,
            "num_attention_heads": 4,
            "head_dim": 12,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1000.0,
                "factor": 4.0,
                ORIGINAL_LENGTH: 128,
            },
        },
    },
}


def make_tokenizer():
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = byte_level(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([f"user\n{p}\nassistant" for pair in PROMPTS for p in pair], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|im_end|>", chat_template=CHATML
    )


def write_model(folder, family, tokenizer):
    config = transformers.AutoConfig.for_model(
        folder.name,
        num_hidden_layers=2,
        num_key_value_heads=2,
        max_position_embeddings=512,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        **copy.deepcopy(family["config"]),
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            torch.nn.init.normal_(weight, 0, 1.2 / weight.shape[1] ** 0.5)
        else:
            torch.nn.init.normal_(weight, 0 if name.endswith("bias") else 1, 0.3)
    model.to(family["dtype"]).save_pretrained(folder, max_shard_size=family["shard_size"])
    tokenizer.save_pretrained(folder)


def make_group(prompt, tokenizer, draw, rewards):
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
    )
    scores = torch.tensor(rewards, dtype=torch.float64)
    advantages = ((scores - scores.mean()) / (scores.std() + 1e-4)).tolist()
    samples = []
    lengths = draw.sample(range(1, 11), len(rewards))
    for length, reward, advantage in zip(lengths, rewards, advantages, strict=True):
        ids = [draw.randrange(3, TOKENIZER_SIZE) for _ in range(length)]
        if length < 9:
            ids[-1] = tokenizer.eos_token_id
        samples.append({"ids": ids, "reward": reward, "advantage": advantage})
    prompt_ids = tokenizer.encode(text, add_special_tokens=False)
    return {"prompt": prompt, "prompt_ids": prompt_ids, "samples": samples}


def make_steps(tokenizer):
    draw = random.Random(2)
    rewards = [
        [[1, 0, 0, 0], [0.25, 1, 0.5, -1]],
        [[0, 1, 1, 0], [0.5, 0.5, 0.5, 0.5]],
        [[2, 0.125, 0, 1], [1, 1, 0, 1]],
    ]
    return [
        {"groups": [make_group(p, tokenizer, draw, r) for p, r in zip(*step, strict=True)]}
        for step in zip(PROMPTS, rewards, strict=True)
    ]


def score(model, groups):
    """Flat log-probs and entropies of every sample's tokens, each sample in a row of its own."""
    logprobs, entropies = [], []
    for group in groups:
        for sample in group["samples"]:
            ids = torch.tensor(sample["ids"])
            logits = model(torch.tensor([group["prompt_ids"] + sample["ids"]])).logits[0]
            logits = logits[-len(ids) - 1 : -1, :TOKENIZER_SIZE]
            table = torch.log_softmax(logits / TRAINING["temperature"], -1)
            logprobs.append(table[torch.arange(len(ids)), ids])
            entropies.append(-(table.exp() * table).sum(-1))
    return torch.cat(logprobs), torch.cat(entropies)


def grpo_loss(case, logprobs, entropies, old, ref, advantages):
    ratio = (logprobs - old).exp()
    clip = TRAINING["clip_range"]
    plain, clipped = ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages
    kl = ratio * ((ref - logprobs).exp() - (ref - logprobs) - 1)
    terms = -torch.min(plain, clipped) + case["kl_coef"] * kl - case["entropy_coef"] * entropies
    return terms.mean(), kl.mean(), (clipped < plain).float().mean()


def short(tensor):
    """A tensor's numbers, with the fewest digits that name each f32."""
    return [float(str(value)) for value in tensor.detach().reshape(-1).numpy()]


def make_optimizer(model, weight_decay):
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if w.dim() == 2], "weight_decay": weight_decay},
        {"params": [w for w in weights if w.dim() == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, lr=TRAINING["lr"], betas=(0.9, 0.999), eps=1e-8)


def train(folder, steps, case):
    """Runs one case from the stored weights. Gives its steps' records, and its tensors."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    reference = copy.deepcopy(model)
    optimizer = make_optimizer(model, case["weight_decay"])
    records, tensors = [], {}
    for step in steps:
        samples = [sample for group in step["groups"] for sample in group["samples"]]
        lengths = [len(sample["ids"]) for sample in samples]
        advantages = torch.tensor([s["advantage"] for s in samples for _ in s["ids"]])
        with torch.no_grad():
            old, ref = score(model, step["groups"])[0], score(reference, step["groups"])[0]
        updates = []
        for _ in range(case["updates_per_rollout"]):
            logprobs, entropies = score(model, step["groups"])
            loss, kl, clip_fraction = grpo_loss(case, logprobs, entropies, old, ref, advantages)
            optimizer.zero_grad()
            loss.backward()
            tensors = tensors or {f"grad.{n}": w.grad.clone() for n, w in model.named_parameters()}
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), TRAINING["max_grad_norm"])
            optimizer.step()
            scalars = {"loss": loss, "grad_norm": norm, "kl": kl, "clip_fraction": clip_fraction}
            update = {name: short(value)[0] for name, value in scalars.items()}
            update["logprobs"] = [short(part) for part in logprobs.split(lengths)]
            update["entropies"] = [short(part) for part in entropies.split(lengths)]
            updates.append(update)
        records.append({"updates": updates})
    tensors.update({f"final.{name}": w.detach() for name, w in model.named_parameters()})
    return records, tensors


def write_references(folder, case_names, steps, tokenizer):
    cases = {}
    for name in case_names:
        records, tensors = train(folder, steps, CASES[name])
        cases[name] = {**CASES[name], "steps": records}
        stem = "reference" if name == "default" else f"reference-{name}"
        save_file(tensors, folder / f"{stem}.safetensors", metadata={"format": "pt"})
    tokens = {"eos_id": tokenizer.eos_token_id, "tokenizer_size": len(tokenizer)}
    content = {**TRAINING, **tokens, "steps": steps, "cases": cases}
    (folder / "reference.json").write_text(json.dumps(content) + "\n")


def rope_settings():
    def yarn(**keys):
        return {"rope_scaling": {"rope_type": "yarn", "factor": 64, ORIGINAL_LENGTH: 2048, **keys}}

    llama3 = {**LLAMA3, ORIGINAL_LENGTH: 8192}
    inner_theta = {"rope_parameters": {"rope_type": "default", "rope_theta": 500000}}
    return {
        "nothing given": {},
        "theta at the top": {"rope_theta": 100000, "rope_scaling": None},
        "theta in rope_parameters": inner_theta,
        "inner theta beats outer": {"rope_theta": 20000, **inner_theta},
        "rope_parameters without a kind": {"rope_parameters": {"rope_theta": 1e6}},
        "head_dim given": {"head_dim": 20, "rope_theta": 1e6},
        "linear": {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        "linear, under type": {"rope_theta": 5e4, "rope_scaling": {"type": "linear", "factor": 2}},
        "rope_scaling replaces rope_parameters": {
            "rope_theta": 30000,
            "rope_scaling": {"rope_type": "linear", "factor": 8},
            **inner_theta,
        },
        "llama3, old spelling": {"rope_theta": 500000.0, "rope_scaling": llama3},
        "llama3, new spelling": {"rope_parameters": {**llama3, "rope_theta": 500000.0}},
        "yarn": yarn(),
        "yarn, new spelling": {"rope_parameters": yarn(rope_theta=1e6)["rope_scaling"]},
        "yarn, under type": {"rope_scaling": {"type": "yarn", "factor": 4, ORIGINAL_LENGTH: 32768}},
        "yarn, attention_factor 1": yarn(attention_factor=1.0),
        "yarn, betas": yarn(beta_fast=16, beta_slow=2),
        "yarn, equal ends": yarn(beta_fast=8, beta_slow=8, truncate=False),
        "yarn, not truncated": {"rope_theta": 150000, **yarn(truncate=False)},
        "yarn, both mscales": yarn(mscale=1.0, mscale_all_dim=0.707),
        "yarn, one mscale": yarn(mscale=0.707),
        "yarn, factor 1": yarn(factor=1),
        "yarn, null factor": yarn(factor=None),
        "yarn, no original length": {"rope_scaling": {"rope_type": "yarn", "factor": 4}},
        "yarn, original length at the top": {ORIGINAL_LENGTH: 512, **yarn()},
    }


def write_rope(path):
    shape = {"model_type": "llama", "hidden_size": 128, "num_attention_heads": 4}
    lines = []
    for name, settings in rope_settings().items():
        config = {**shape, "max_position_embeddings": 131072, **settings}
        rope = LlamaRotaryEmbedding(transformers.LlamaConfig.from_dict(copy.deepcopy(config)))
        values = {
            "inverse_frequencies": short(rope.inv_freq),
            "attention_factor": rope.attention_scaling,
        }
        lines.append(json.dumps({"name": name, "config": config, **values}))
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main():
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    tokenizer = make_tokenizer()
    steps = make_steps(tokenizer)
    for name, family in FAMILIES.items():
        folder = FIXTURES / name
        shutil.rmtree(folder, ignore_errors=True)
        write_model(folder, family, tokenizer)
        write_references(folder, family["cases"], steps, tokenizer)
    write_rope(FIXTURES / "rope.json")


if __name__ == "__main__":
    main()
