-- Learns which of two arms pays, by policy gradient
local run = rille.run({
  name = "NAME",
  summary = "Learns which of two arms pays, by policy gradient.",
  defaults = { steps = 20 },
  options = { {
    title = "Training",
    { name = "lr", type = "number", default = 2, above = 0, live = true, help = "Learning rate" },
    { name = "group_size", type = "integer", default = 32, min = 1, help = "Pulls a step" },
  } },
})

-- Whatever decides the next step is tracked, so that --resume is exact. Models and optimisers are
-- tracked in the same way.
local policy = run:track("policy", { logit = 0 })

run:loop(function()
  local chance, size = 1 / (1 + math.exp(-policy.logit)), run.options.group_size
  local total, gradient = 0, 0
  for _ = 1, size do
    local reward = run.random:uniform() < chance and 1 or 0
    total, gradient = total + reward, gradient + reward * (1 - chance)
    run:log_sample({ text = reward == 1 and "left" or "right", reward = reward })
  end
  policy.logit = policy.logit + run.options.lr * gradient / size
  run:log("reward", total / size)
end)
