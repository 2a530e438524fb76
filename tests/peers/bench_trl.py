"""Times GRPO steps in TRL, at the settings that are fastest on a CPU. Prints one JSON line.

A step takes the next two prompts of the file, as they are, and 8 samples of a fixed length for
each. The line has `step_seconds` and `sampling_share` (lists, with the first step), `peak_memory`
(bytes resident), `launch_seconds` (from the start of the process to that of the first step), and
`prompt_tokens` and `completion_tokens` (the lengths in each step, to show what was timed).
"""

import argparse
import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import datasets
import torch
import transformers
import trl

PROMPTS_PER_STEP, GROUP_SIZE = 2, 8
WORKLOADS = {
    "reason": {"new_tokens": 96, "micro_batch": 8},
    "answer": {"new_tokens": 16, "micro_batch": 4},
}


def seconds_since_launch():
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


class Stopwatch(transformers.TrainerCallback):
    def __init__(self):
        self.starts, self.ends, self.sampling = [], [], []

    def on_step_begin(self, *_, **__):
        self.starts.append(seconds_since_launch())
        self.sampling.append(0.0)

    def on_step_end(self, *_, **__):
        self.ends.append(seconds_since_launch())

    def timed(self, generate):
        def timed_generate(*arguments, **keywords):
            start = time.perf_counter()
            result = generate(*arguments, **keywords)
            self.sampling[-1] += time.perf_counter() - start
            return result

        return timed_generate

    def report(self):
        steps = [end - start for start, end in zip(self.starts, self.ends, strict=True)]
        return {
            "step_seconds": steps,
            "sampling_share": [
                part / step for part, step in zip(self.sampling, steps, strict=True)
            ],
            "launch_seconds": self.starts[0],
        }


def make_config(options, folder):
    workload = WORKLOADS[options.workload]
    micro_batch = options.micro_batch or workload["micro_batch"]
    return trl.GRPOConfig(
        output_dir=folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=PROMPTS_PER_STEP * GROUP_SIZE // micro_batch,
        max_completion_length=workload["new_tokens"],
        generation_kwargs={"min_new_tokens": workload["new_tokens"]},
        max_steps=options.steps,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def run(options, folder):
    steps = []

    def checksum_reward(prompts, completion_ids, **_):
        steps.append((prompts[::GROUP_SIZE], sorted({len(ids) for ids in completion_ids})))
        return [sum(ids) % 1000 / 1000 for ids in completion_ids]

    with open(options.prompts, encoding="utf-8") as lines:
        rows = [{"prompt": json.loads(line)["prompt"]} for line in lines if line.strip()]
    stopwatch = Stopwatch()
    trainer = trl.GRPOTrainer(
        model=options.model,
        reward_funcs=checksum_reward,
        args=make_config(options, folder),
        train_dataset=datasets.Dataset.from_list(rows),
        callbacks=[stopwatch],
    )
    trainer.model.generate = stopwatch.timed(trainer.model.generate)
    trainer.train()
    encode = trainer.processing_class.encode
    return {
        "workload": options.workload,
        **stopwatch.report(),
        "peak_memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "prompt_tokens": [[len(encode(prompt)) for prompt in prompts] for prompts, _ in steps],
        "completion_tokens": [lengths for _, lengths in steps],
        "threads": torch.get_num_threads(),
        "versions": {"trl": trl.__version__, "torch": torch.__version__},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("prompts", help="a JSON Lines file with a `prompt` column of text")
    parser.add_argument("steps", type=int)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--micro-batch", type=int, choices=[1, 2, 4, 8, 16], help="rows")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        result = run(options, folder)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
