-- For tests of divided models: runs on a layout, which are compared with runs on one rank.
local json = require("rille.json")
local lu = require("luaunit")
local runs = require("tests.support.runs")
local safetensors = require("rille.safetensors")
local support = require("tests.support")
local training = require("tests.support.training")
local M = {}

-- Writes the whole gradients of each optimiser's first update into the run's folder, and logs the
-- most elements of the policy's weights that any rank holds.
local PROBE = [[patch = function(hooks)
  local meeting, moves = require("rille.ranks.meeting"), require("rille.ranks.moves")
  local seen, count = {}, 0
  hooks:wrap("train.update", function(inner, optimizer)
    local gradients, run = {}, hooks.run
    for _, parameter in ipairs(seen[optimizer] and {} or optimizer.parameters) do
      local gradient = (parameter.grad or rille.zeros_like(parameter)):detach()
      gradients[parameter.name], gradient.share = gradient, parameter.share
      moves.publish(gradient, "the gradient of " .. parameter.name)
    end
    seen[optimizer], count = true, count + (next(gradients) and 1 or 0)
    if next(gradients) and run.comm.rank == 0 then
      require("rille.safetensors").write(("%s/gradients-%d"):format(run.folder, count), gradients)
    end
    meeting.wait("the dump of gradients")
    return inner(optimizer)
  end)
  hooks:wrap("run.step_end", function(inner, metrics)
    local held = 0
    for _, weight in ipairs(hooks.run.models.policy:parameters()) do
      held = held + weight:numel()
    end
    metrics.weight_memory = math.max(table.unpack(meeting.gather("the count of weights", held)))
    return inner(metrics)
  end)
end]]

local probe
function M.probe()
  probe = probe or runs.feature("layout-probe", PROBE)
  return probe
end

-- Flags from a layout such as "4 ranks, tensor 2, rollout-tensor 4".
function M.flags(layout)
  local flags = { "--ranks", layout:match("^%d+") }
  for axis, degree in layout:gmatch("([%a-]+) (%d+)") do
    table.move({ ("--%s-parallel"):format(axis), degree }, 1, 2, #flags + 1, flags)
  end
  return flags
end

-- Runs a command, given as a function of its folder and further flags, on a layout.
function M.run(arguments_of, layout, ...)
  local out, flags = support.temp_path(), M.flags(layout)
  table.move({ "--feature", M.probe(), ... }, 1, select("#", ...) + 2, #flags + 1, flags)
  local _, stderr = support.succeed(arguments_of(out, table.unpack(flags)))
  return out, stderr
end

function M.metrics(out)
  return runs.lines(out .. "/metrics.jsonl")
end

-- Each tensor must be within rounding of the one expected. One that is zero but for rounding, as
-- the gradient of a key's bias can be, is judged beside the largest.
function M.assert_close_files(path, expected_path, what, share)
  local actual, expected, largest = safetensors.load(path), safetensors.load(expected_path), 0
  lu.assertEquals(json.keys(actual), json.keys(expected), what)
  for _, tensor in pairs(expected) do
    largest = math.max(largest, tensor.dtype == "f32" and tensor:norm():item() or 0)
  end
  lu.assertTrue(largest > 0, what)
  for name, tensor in pairs(expected) do
    local error, size = (actual[name] - tensor):to("f32"):norm():item(), tensor:to("f32"):norm()
    lu.assertTrue(error <= (share or 2e-5) * size:item() + 1e-7 * largest,
      ("%s: %s is off by %g of %g"):format(what, name, error, size:item()))
  end
end

-- The first gradients and every step's metrics must be those of another run, within rounding.
function M.assert_same_training(out, expected, what, share)
  for _, name in ipairs(require("rille.fs").list(expected)) do
    if name:find("^gradients") then
      M.assert_close_files(out .. "/" .. name, expected .. "/" .. name, what or name, share)
    end
  end
  require("tests.support.parallel").assert_close_metrics(out, expected)
end

-- The arguments of a short GRPO run on a tiny model, with a reference and an entropy bonus.
function M.grpo(family)
  return function(out, ...)
    return training.arguments(out, "--model", training.folder(family), "--prompts-per-step", 4,
      "--lr", 1e-5, "--lr-schedule", "constant", "--micro-batch-tokens", 60, "--kl-coef", 0.1,
      "--entropy-coef", 0.01, "--temperature", 0.9, ...)
  end
end

return M
