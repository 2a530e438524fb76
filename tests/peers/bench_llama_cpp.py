"""Times sampling in llama.cpp: one prompt of 128 tokens, then 32 new tokens for 1 or 16 samples.

Prints a JSON line for each precision, in tokens a second: `prefill` (the better of the two runs),
`decode_1` and `decode_16`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PRECISIONS = ["f32", "f16", "bf16", "q8_0"]
WORKLOAD = ["-npp", "128", "-ntg", "32", "-npl", "1,16", "-pps", "-fa", "on"]


def measure(folder, precision, threads):
    program = [folder / "llama-batched-bench", "-m", folder / f"model-{precision}.gguf"]
    command = [*program, "-t", str(threads), *WORKLOAD, "--output-format", "jsonl"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    runs = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    if result.returncode != 0 or len(runs) != 2:
        sys.exit(f"llama-batched-bench failed on {precision}:\n{result.stderr[-2000:]}")
    return {
        "precision": precision,
        "prefill": max(run["speed_pp"] for run in runs),
        **{f"decode_{run['pl']}": run["speed_tg"] for run in runs},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what build_llama_cpp.sh made")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    for precision in options.precisions:
        print(json.dumps(measure(options.folder.resolve(), precision, options.threads)), flush=True)


if __name__ == "__main__":
    main()
