"""Prints what transformers computes in f32 for some rows, a JSON line for each.

A row has `prompt_ids`, and may have `ids`. Its line has:

    greedy_ids, greedy_logprobs, greedy_text   the greedy continuation, with its stop token; the
                                               text leaves out special tokens
    logprobs                                   of `ids`, if the row has them

Log-probs are taken over the tokenizer's real tokens. The temperature applies only to `logprobs`.
Fails if the folder lacks a weight, or has one that the model does not use.
"""

import argparse
import json
import sys

import torch
import transformers


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    faults = {kind: names for kind, names in report.items() if names}
    if faults:
        sys.exit(f"{folder} does not load cleanly: {faults}")
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def score(model, size, prompt_ids, ids, temperature):
    logits = model(torch.tensor([prompt_ids + ids]), logits_to_keep=len(ids) + 1).logits[0]
    table = torch.log_softmax(logits[:-1, :size] / temperature, -1)
    return table[range(len(ids)), ids].tolist()


def greedy(model, size, prompt_ids, limit):
    """A plain loop, since `generate` would apply the penalties of generation_config.json."""
    stops = model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]
    ids, logprobs, cache = [], [], None
    while len(ids) < limit and not (ids and ids[-1] in stops):
        fed = torch.tensor([ids[-1:] or prompt_ids])
        output = model(fed, cache=cache, use_cache=True, logits_to_keep=1)
        best = torch.log_softmax(output.logits[0, -1, :size], -1).max(-1)
        ids.append(best.indices.item())
        logprobs.append(best.values.item())
        cache = output.cache
    return ids, logprobs


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", help="a Hugging Face folder")
    parser.add_argument("rows", help="a JSON Lines file")
    parser.add_argument("--max-new-tokens", type=int, default=16)
    parser.add_argument("--temperature", type=float, default=1.0)
    options = parser.parse_args()

    transformers.logging.disable_progress_bar()
    model, tokenizer = load(options.model)
    size = max(tokenizer.get_vocab().values()) + 1
    with open(options.rows, encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    for row in rows:
        prompt_ids = row["prompt_ids"]
        ids, logprobs = greedy(model, size, prompt_ids, options.max_new_tokens)
        text = tokenizer.decode(ids, skip_special_tokens=True)
        result = {"greedy_ids": ids, "greedy_logprobs": logprobs, "greedy_text": text}
        if "ids" in row:
            result["logprobs"] = score(model, size, prompt_ids, row["ids"], options.temperature)
        print(json.dumps(result))


if __name__ == "__main__":
    main()
