# GRPO on grade-school word problems (GSM8K, github.com/openai/grade-school-math). Give its file:
#   rille run configs/gsm8k.yaml --data train.jsonl
# This model suits a laptop, but seldom solves one. With more memory, try
# --model Qwen/Qwen2.5-0.5B-Instruct.
pipeline: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
system_prompt: "Solve the problem step by step. End with a line of #### and the final number."
reward: gsm8k
steps: 200
prompts_per_step: 8
group_size: 8
max_new_tokens: 256
lr: 2e-6
save_every: 50
