-- Teaches a small model to add with GRPO, in a minute or two, and shows it before and after.
local Prompts = require("rille.inputs.prompts")
local Schema = require("rille.options.schema")
local home = require("rille.home")
local inputs = require("rille.inputs")
local metrics = require("rille.rl.metrics")
local plural = require("rille.plural")
local rille = require("rille")
local sampling = require("rille.rl.sampling")
local settings = require("rille.options.settings")
local system = require("rille.host.system")
local terminal = require("rille.terminal")

local RECIPE, SHOWN = home .. "/configs/demo.yaml", 8

---@type rille.OptionGroup
local PASSED_ON = {
  title = "In place of the recipe's",
  { name = "model", metavar = "NAME", help = "A folder, or a name on the Hugging Face hub" },
  { name = "steps", type = "integer", min = 0, help = "Steps of training" },
  { name = "seed", type = "integer", help = "Decides every random choice" },
  { name = "out", metavar = "FOLDER", help = "The run's folder; by default a fresh runs/grpo-N" },
  { name = "resume", type = "boolean", help = "Continues the run in --out" },
  { name = "offline", type = "boolean", help = "Uses only models in the cache" },
  table.unpack(inputs.device_options),
}

local given = rille.command({
  name = "demo",
  summary = "Runs configs/demo.yaml, and scores the model on held-out rows before and after.",
  options = { PASSED_ON },
  hooks = {},
})

--- The mean reward on the held-out rows, as `rille eval` gives it, and their groups.
local function evaluate(run, model)
  local dataset = inputs.dataset(run.options, "test")
  local summary, all = metrics.summary(), {}
  local prompts = Prompts.new(dataset, model.tokenizer, run.options)
  sampling.each_group(model, prompts, run.options, function(groups)
    run.reward:score(groups)
    summary:add(groups)
    table.move(groups, 1, #groups, #all + 1, all)
  end)
  return { reward = summary:means().reward, samples = summary.samples, groups = all }
end

local function cell(text, width)
  local shown = terminal.shorten(terminal.plain(text), width)
  return shown .. (" "):rep(width - utf8.len(shown))
end

local function print_row(prompt, before, after)
  local width = math.max(20, math.min(60, (system.terminal_width() - 19) // 2))
  local line = ("%s  %s  %s"):format(cell(prompt, 14), cell(before, width), cell(after, width))
  print((line:gsub(" +$", "")))
end

local function first_reply(group)
  local sample = group.samples[1]
  return ("%d  %s"):format(sample.reward, sample.text)
end

local function print_result(run, before, after)
  print("\nThe first reply to some held-out questions, after its reward:\n")
  print_row("", "Before", "After")
  for i = 1, #before.groups, math.max(1, #before.groups // SHOWN) do
    print_row(run.dataset:prompt(before.groups[i].row), first_reply(before.groups[i]),
      first_reply(after.groups[i]))
  end
  print(("\nHeld-out reward, over %s to %s: %.2f before, %.2f after")
    :format(plural(after.samples, "reply", "replies"), plural(#after.groups, "question"),
      before.reward, after.reward))
end

local function print_next_steps(run)
  local is_at_home = rille.fs.absolute(".") == rille.fs.absolute(home)
  print(is_at_home and "\nTo try next, after export PATH=$PWD/build/bin:$PATH" or "\nTo try next:")
  for _, line in ipairs({
    ('rille generate --model %s/model --prompt "What is 6 + 7?"'):format(run.folder),
    ("rille report %s"):format(run.folder),
    ("rille run %s --data multiplication --cispo"):format(
      is_at_home and "configs/demo.yaml" or RECIPE),
    "rille new reward mine",
  }) do
    print("  " .. line)
  end
end

local flags = { pipeline = "grpo", recipe = settings.recipe(RECIPE) }
for _, option in ipairs(PASSED_ON) do
  local value = given[option.name]
  flags[#flags + 1] = value and ("%s=%s"):format(Schema.flag(option.name), value) or nil
end

local before
rille.hooks.apply("demo", function(hooks)
  hooks:wrap("run.start", function(inner)
    local run = hooks.run
    terminal.note("A reply earns 1 if it stops in time and its last number is the sum.")
    before = evaluate(run, run.step == 0 and run.models.policy or run.origin:reference())
    terminal.note(("held-out reward before training: %.2f"):format(before.reward))
    return inner()
  end)
end)

_G.arg = flags
dofile(home .. "/pipelines/grpo.lua")

local run = rille.hooks.run
print_result(run, before, evaluate(run, run.models.policy))
print_next_steps(run)
