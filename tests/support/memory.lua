-- For tests of the memory features: two steps of training in this process, with peaks by phase.
local cleanup = require("rille.cleanup")
local hooks = require("rille.hooks")
local lu = require("luaunit")
local store = require("rille.memory.store")
local support = require("tests.support")
local training = require("tests.support.training")
local M = {}

-- On a disk, as the folder for temporary files may not be.
M.FOLDER = support.executable:gsub("/[^/]*/[^/]*$", "")
store.folder = M.FOLDER

local declarations = {}

function M.declaration(name)
  declarations[name] = declarations[name]
    or dofile(("features/memory/%s.lua"):format(name:gsub("-", "_")))
  return declarations[name]
end

-- Puts features on, in the order of their files, until the result is closed. `settings` holds
-- options by name, and the features' own names as a list.
function M.patched(settings, run)
  local config, names = { steps = 2, seed = 0 }, { table.unpack(settings) }
  table.sort(names)
  for _, name in ipairs(names) do
    config[name:gsub("-", "_")] = true
    for _, option in ipairs(M.declaration(name).declared_options) do
      config[option.name] = option.default
    end
  end
  for key, value in pairs(settings) do
    config[key] = value
  end
  local before = hooks.snapshot()
  for _, name in ipairs(names) do
    if M.declaration(name).pre_validate then
      M.declaration(name).pre_validate(config)
    end
    hooks.apply(name, function(patcher)
      patcher.run = run
      M.declaration(name).patch(patcher, config, {})
    end)
  end
  return cleanup(function() hooks.restore(before) end)
end

local function joined(tensors, field)
  local parts = {}
  for i, each in ipairs(tensors) do
    parts[i] = (field and each[field] or each):detach():flatten():to("cpu")
  end
  return rille.cat(parts):retain()
end

local function step(model, optimizer, result, length, is_measured)
  local function phase(name, action, ...)
    if is_measured then
      collectgarbage()
    end
    rille.device.reset_peak()
    local before = rille.device.memory_allocated()
    local _ <close> = rille.scope()
    hooks.call("run.stage", name, action, ...)
    result.peaks[name] = rille.device.memory_peak() - result.base
    result.held[name] = before - result.base
  end
  hooks.call("run.step_begin", 1)
  phase("rollout", hooks.call, "rl.rollout", {})
  phase("train", function()
    for seed = 1, 2 do
      local _ <close> = rille.scope()
      model:logprobs({ { prompt_ids = training.ids(3), ids = training.ids(length, seed) } }):sum()
        :backward()
    end
  end)
  phase("update", function()
    result.norm = hooks.call("train.update", optimizer)
  end)
end

-- Trains a tiny model for two steps of two micro-batches. Gives the last `gradient`, the `weights`
-- after it, and of the second step, by phase, the `peaks` and the bytes `held` at its start.
function M.train(settings)
  local run, result = { models = {} }, { peaks = {}, held = {} }
  local before = hooks.snapshot()
  local _ <close> = cleanup(function() hooks.restore(before) end)
  hooks.apply("test", function(patcher)
    patcher:replace("rl.rollout", function()
      rille.device.reset_peak()
      return run.models.policy:generate({ training.ids(4) }, { max_new_tokens = 2 })
    end, { keeps_tensors = false })
  end)
  local _ <close> = M.patched(settings, run)
  collectgarbage()
  require("rille.memory.swap").sweep()
  result.base = rille.device.memory_allocated()
  local model = rille.load(training.folder(settings.family or "qwen3"))
  run.models.policy = model
  local optimizer = rille.optim.adamw(model, { max_grad_norm = 1 })
  for number = 1, 2 do
    step(model, optimizer, result, settings.length or 12, number == 2 and not settings.unmeasured)
  end
  local _ <close> = rille.scope()
  model:logprobs({ { prompt_ids = training.ids(3), ids = training.ids(5) } }):sum():backward()
  result.gradient, result.weights = joined(model:parameters(), "grad"), joined(model:parameters())
  return result
end

function M.assert_same(result, expected, what)
  lu.assertEquals(result.norm, expected.norm, what)
  for _, field in ipairs({ "gradient", "weights" }) do
    lu.assertEquals(result[field]:ne(expected[field]):sum():item(), 0, what)
  end
end

-- Trains with and without the last feature of `settings`, which must give the same bits and lower
-- the peak of `phase`. Gives the bytes saved, and both results.
function M.compare(settings, phase)
  local without = {}
  for key, value in pairs(settings) do
    without[key] = key ~= #settings and value or nil
  end
  local plain, lean = M.train(without), M.train(settings)
  M.assert_same(lean, plain)
  lu.assertTrue(lean.peaks[phase] < plain.peaks[phase],
    ("%s: %d bytes, from %d"):format(phase, lean.peaks[phase], plain.peaks[phase]))
  return plain.peaks[phase] - lean.peaks[phase], lean, plain
end

-- The bytes that a forward pass of `tokens` tokens leaves for its backward pass.
function M.kept(settings, tokens)
  local _ <close> = M.patched(settings)
  local model = rille.load(training.folder(settings.family or "qwen3"))
  local samples = { { prompt_ids = training.ids(1), ids = training.ids(tokens) } }
  collectgarbage()
  local before = rille.device.memory_allocated()
  local scope <close> = rille.scope()
  local loss = scope:keep(model:logprobs(samples):sum())
  local bytes = rille.device.memory_allocated() - before
  loss:backward()
  return bytes
end

return M
