# Teaches SmolLM2-135M-Instruct to answer "What is a + b?" briefly and rightly, in a minute or two.
pipeline: grpo
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: arithmetic
steps: 15
prompts_per_step: 4
group_size: 8
max_new_tokens: 16
lr: 1e-5
