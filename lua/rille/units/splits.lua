local errors = require("rille.errors")
local host = require("rille.host.tensor")
local plural = require("rille.plural")
local series = require("rille.series")
local tensor = require("rille.tensor")
local terminal = require("rille.terminal")

--- Samples for the model: standardised windows of a series, or padded cases. They stay on the CPU.
---@class rille.units.splits
local M = {}

---@class rille.units.Split
---@field samples rille.Tensor [count, steps, variables]. Windows are views of `series`.
---@field series rille.Tensor [rows, variables]
---@field labels? integer[] Of cases, from 0.
---@field lengths? integer[] Of cases: their steps that are no padding.

local THINNED_ABOVE = 256

--- Notes on a task the mean and deviation of each variable, leaving out what is missing.
---@param task rille.units.Task
---@param values rille.Tensor [rows, variables]
---@param is_sample boolean Divides by one less than the count.
function M.fit_scale(task, values, is_sample)
  task.enc_in = task.enc_in or values:size(2)
  if task.enc_in ~= values:size(2) then
    local names = task.columns and ": " .. table.concat(task.columns, ", ") or ""
    errors.fail("%s has enc_in %d, but its data has %s%s", task.where, task.enc_in,
      plural(values:size(2), "variable"), terminal.shorten(names, 200))
  end
  local is_known = values:isfinite()
  local count = is_known:sum(1)
  local mean = values:where(is_known, 0):sum(1) / count:maximum(1)
  local centred = (values - mean):where(is_known, 0)
  local divisor = (is_sample and count - 1 or count):maximum(1)
  local deviation = ((centred * centred):sum(1) / divisor):sqrt()
  if not deviation:isfinite():all():item() then
    errors.fail("%s: its values are too large to square in f32; rescale them", task.where)
  end
  task.mean, task.deviation = mean:to_list(), deviation:where(deviation:gt(0), 1):to_list()
end

--- Values in the scale that the model was trained on.
---@param task rille.units.Task
---@param values rille.Tensor [..., variables]
---@return rille.Tensor
function M.scaled(task, values)
  return (values - task.mean) / task.deviation
end

--- The other way.
---@param task rille.units.Task
---@param values rille.Tensor
---@return rille.Tensor
function M.unscaled(task, values)
  return values * task.deviation + task.mean
end

--- Every run of a task's window and horizon in a series.
---@param task rille.units.Task
---@param values rille.Tensor [rows, variables]
---@param what string Names the rows, in case they are too few.
---@param stride? integer
---@return rille.units.Split
function M.windows(task, values, what, stride)
  local steps, width = task.seq_len + task.pred_len, values:size(2)
  if #values < steps then
    errors.fail("%s: the task %s needs %d steps for one sample, and there are %d", what, task.key,
      steps, #values)
  end
  local scaled = M.scaled(task, values):retain()
  stride = stride or 1
  return { series = scaled, samples = host.view(scaled,
    { (#values - steps) // stride + 1, steps, width }, { stride * width, width, 1 }):retain() }
end

local function thinned(case)
  local channels, longest = {}, 0
  for channel, length in ipairs(case.lengths) do
    local values, kept = case.values:select(2, channel):to_list(), {}
    for step = 1, length, length > THINNED_ABOVE and 2 or 1 do
      kept[#kept + 1] = values[step]
    end
    channels[channel], longest = kept, math.max(longest, #kept)
  end
  for _, kept in ipairs(channels) do
    for step = #kept + 1, longest do
      kept[step] = series.MISSING
    end
  end
  return series.tensor(channels):transpose()
end

--- A file's cases without gaps. If any has channels of different lengths, all long channels keep
--- every second point, as in the original.
---@param cases rille.series.Case[]
---@return rille.Tensor[]
function M.even_cases(cases)
  local is_ragged, even = false, {}
  for _, case in ipairs(cases) do
    if #case.values == 0 then
      errors.fail("%s: the case has no values", case.where)
    end
    for _, length in ipairs(case.lengths) do
      is_ragged = is_ragged or length > 0 and length ~= #case.values
    end
  end
  for i, case in ipairs(cases) do
    local scope <close> = tensor.scope()
    even[i] = scope:keep(host.view(series.filled(is_ragged and thinned(case) or case.values)))
  end
  return even
end

--- Cases cut or padded to a task's length. An empty channel is its mean throughout.
---@param task rille.units.Task
---@param cases rille.Tensor[]
---@param path string
---@return rille.units.Split
function M.cases(task, cases, path)
  series.check_count(#cases * (task.seq_len + 0.0) * task.enc_in, path .. ", padded to seq_len")
  local samples = tensor.zeros(#cases, task.seq_len, task.enc_in, { device = "cpu" }):retain()
  local lengths, cut = {}, 0
  for i, case in ipairs(cases) do
    local _ <close> = tensor.scope()
    lengths[i], cut = math.min(#case, task.seq_len), cut + (#case > task.seq_len and 1 or 0)
    local scaled = M.scaled(task, case:narrow(1, 1, lengths[i]))
    samples[i]:narrow(1, 1, lengths[i]):copy_from(scaled:where(scaled:isfinite(), 0))
  end
  if cut > 0 then
    terminal.warn(("%s: %s cut to the %d steps of %s"):format(path,
      plural(cut, "case is", "cases are"), task.seq_len, task.key))
  end
  return { samples = samples, series = samples:flatten(1, 2):retain(), lengths = lengths }
end

--- Changes when the samples or their order do.
---@param split rille.units.Split
---@return string
function M.fingerprint(split)
  local _ <close> = tensor.scope()
  local weights = tensor.rand(#split.series, 1,
    { device = "cpu", stream = require("rille.random").stream(0) })
  local labelled = 0
  for i, label in ipairs(split.labels or {}) do
    labelled = labelled * 31 + label + i
  end
  return ("%d %a %x"):format(#split.samples, (split.series * weights):sum():item(), labelled)
end

return M
