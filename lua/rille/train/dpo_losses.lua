local json = require("rille.json")
local plural = require("rille.plural")

--- The losses of DPO and its relatives, under the names that TRL and MindSpeed-RL give them.
---@class rille.train.dpo_losses
local M = {}

--- Each gives a loss for each pair. `w` and `q` are the log-ratios of the policy to the reference
--- on the chosen and the rejected reply, and `b` is beta.
---@alias rille.PairLoss fun(w: rille.Tensor, q: rille.Tensor, b: number, batch: rille.DpoBatch,
--- options: table<string, any>): rille.Tensor

--- The logistic loss of `z`, if its label is wrong with probability `doubt`.
---@param z rille.Tensor
---@param doubt number
local function logistic(z, doubt)
  return -(1 - doubt) * z:log_sigmoid() - doubt * (-z):log_sigmoid()
end

local function sorted(values)
  return values:index_select(1, values:argsort())
end

local function gap_per_token(w, q, batch)
  return w / batch.chosen_length - q / batch.rejected_length
end

---@type table<string, rille.PairLoss>
M.by_name = json.object()
local losses = M.by_name

function losses.sigmoid(w, q, b, _, options)
  return logistic(b * (w - q), options.label_smoothing)
end

function losses.sigmoid_norm(w, q, b, batch)
  return logistic(b * gap_per_token(w, q, batch), 0)
end

function losses.hinge(w, q, b)
  return (1 - b * (w - q)):relu()
end

function losses.ipo(w, q, b, batch)
  return (gap_per_token(w, q, batch) - 0.5 / b) ^ 2
end

function losses.robust(w, q, b, _, options)
  local z, doubt = b * (w - q), options.label_smoothing
  return (doubt * (-z):log_sigmoid() - (1 - doubt) * z:log_sigmoid()) / (1 - 2 * doubt)
end

function losses.udpo(w, q, b, _, options)
  local z, odds = b * (w - q), options.label_smoothing / (1 - options.label_smoothing)
  local steepness = (1 + math.sqrt(odds)) / (1 - math.sqrt(odds))
  return odds == 0 and logistic(z, 0) or -steepness * (z:sigmoid() + odds * (-z):sigmoid()):log()
end

function losses.exo_pair(w, q, b, _, options)
  local z, doubt = b * (w - q), options.label_smoothing
  return z:sigmoid() * (z:log_sigmoid() - math.log(1 - doubt))
    + (-z):sigmoid() * ((-z):log_sigmoid() - math.log(doubt))
end

function losses.discopop(w, q, b, _, options)
  local z = b * (w - q)
  local gate = z / options.discopop_tau
  return logistic(z, 0) * (-gate):sigmoid() + (gate:log_sigmoid() - z):exp()
end

function losses.nca_pair(w, q, b)
  return logistic(b * w, 0) + (logistic(-b * w, 0) + logistic(-b * q, 0)) / 2
end

function losses.bco_pair(w, q, b)
  return logistic(b * w, 0) + logistic(-b * q, 0)
end

function losses.sppo_hard(w, q, b)
  return (w - 0.5 / b) ^ 2 + (q + 0.5 / b) ^ 2
end

function losses.apo_zero(w, q, b)
  return (-b * w):sigmoid() + (b * q):sigmoid()
end

function losses.apo_down(w, q, b)
  return (b * w):sigmoid() + (b * (q - w)):sigmoid()
end

function losses.kto_pair(w, q, b)
  return ((b * (q:mean():clamp(0) - w)):sigmoid() + (b * (q - w:mean():clamp(0))):sigmoid()) / 2
end

function losses.aot(_, _, b, batch, options)
  local gaps = sorted(batch.chosen_logprob - batch.rejected_logprob)
  local reference_gaps = sorted(batch.ref_chosen_logprob - batch.ref_rejected_logprob)
  return logistic(b * (gaps - reference_gaps), options.label_smoothing)
end

function losses.aot_unpaired(w, q, b, _, options)
  return logistic(b * (sorted(w) - sorted(q)), options.label_smoothing)
end

--- Its mean over pairs is the mean over all chosen tokens.
function losses.sft(_, _, _, batch)
  return -batch.chosen_logprob / batch.mean_chosen_length
end

--- Those in which a pair's loss depends on the other pairs of its step.
M.COMPARES_PAIRS = { kto_pair = true, aot = true, aot_unpaired = true }

local SMOOTHED = { "sigmoid", "robust", "udpo", "exo_pair", "aot", "aot_unpaired" }

--- Refuses options that do not go with the chosen losses.
---@param options table<string, any>
---@return string? problem
function M.check(options)
  local types, weights, has, is_smoothed = options.loss_type, options.loss_weights, {}, false
  for _, name in ipairs(types) do
    has[name] = true
  end
  for _, name in ipairs(SMOOTHED) do
    is_smoothed = is_smoothed or has[name]
  end
  for _, weight in ipairs(weights) do
    if not tonumber(weight) then
      return ("--loss-weights takes a number each time, not %s"):format(weight)
    end
  end
  if #types == 0 then
    return "--loss-type needs at least one loss"
  elseif #weights > 0 and #weights ~= #types then
    return ("--loss-weights has %s, but --loss-type has %d"):format(plural(#weights, "number"),
      #types)
  elseif options.label_smoothing >= 0.5 then
    return "--label-smoothing must be below 0.5"
  elseif options.label_smoothing > 0 and not is_smoothed then
    return "--label-smoothing goes only with the losses " .. table.concat(SMOOTHED, ", ")
  elseif has.exo_pair and options.label_smoothing == 0 then
    return "--loss-type exo_pair needs --label-smoothing above 0, such as 0.001"
  elseif options.discopop_tau ~= 0.05 and not has.discopop then
    return "--discopop-tau goes only with --loss-type discopop"
  end
end

return M
