local Relay = require("rille.parallel.pipeline.relay")
local autograd = require("rille.autograd")
local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local explain = require("rille.explain")
local memory_advice = require("rille.memory_advice")
local tensor = require("rille.tensor")

--- Runs a trainer's passes over the stages, with no word of them in its loss. Every stage begins
--- each micro-batch's loss in a coroutine, which is suspended where it calls the model. The relay
--- then runs the layers, and the last stage alone resumes the coroutine, with the hidden states.
---@class rille.parallel.pipeline.passes
local M = {}

--- Whether each of those coroutines has called its model.
---@type table<thread, boolean>
local has_called = setmetatable({}, { __mode = "k" })

local ONE_CALL = "with --pipeline-parallel, the stages are at different micro-batches during the "
  .. "loss, so it can run only one model, once; score with another in rl.prepare"

--- Tells whether this is inside a loss, which only the last stage takes past the model's layers.
---@return boolean
function M.is_scheduled()
  return has_called[coroutine.running()] ~= nil
end

--- Tells whether a pass through a model will go onto the tape.
---@param model rille.Model
---@return boolean
function M.is_recorded(model)
  for _, weight in ipairs(autograd.is_enabled() and model:parameters() or {}) do
    if weight.requires_grad then
      return true
    end
  end
  return false
end

--- Inside a loss: has the relay run the model, and gives the hidden states.
---@param model rille.Model
---@param batch rille.Batch
---@return rille.Tensor
function M.await(model, batch)
  if has_called[coroutine.running()] then
    errors.fail(ONE_CALL)
  end
  has_called[coroutine.running()] = true
  return coroutine.yield({ model = model, batch = batch, is_recorded = M.is_recorded(model) })
end

--- What a coroutine yields or returns.
local function resume(thread, ...)
  local ok, result = coroutine.resume(thread, ...)
  if not ok then
    error(result, 0)
  end
  return result
end

local function thread_for(work, micro_batch)
  local is_enabled = autograd.is_enabled()
  local thread = coroutine.create(function()
    local _ <close> = not is_enabled and autograd.no_grad() or nil
    local scope <close> = tensor.scope()
    local ok, result = xpcall(work, explain.handler, micro_batch)
    if not ok then
      error(result)
    end
    return scope:keep(result)
  end)
  has_called[thread] = false
  return thread
end

--- Calls `work` for each micro-batch, and `backward`, if it is given, for each chunk's loss.
---@generic T
---@param micro_batches T[]
---@param work fun(micro_batch: T): any
---@param backward? fun(loss: rille.Tensor, is_last: boolean)
---@return any[] results What `work` gave: for those that ran the model, on the last stage only.
---@return boolean[] has_run Whether each did.
function M.run(micro_batches, work, backward)
  local threads, flights, results, has_run, model = {}, {}, {}, {}, nil
  local _ <close> = memory_advice.during("passes")
  local _ <close> = cleanup(function()
    for i = #threads, 1, -1 do
      coroutine.close(threads[i])
    end
  end)

  local function flight_of(place)
    for i = #threads + 1, place do
      threads[i] = thread_for(work, micro_batches[i])
      local given = resume(threads[i])
      has_run[i] = has_called[threads[i]]
      if not has_run[i] then
        results[i] = given
      elseif given.model ~= (model or given.model) then
        errors.fail(ONE_CALL)
      else
        model, flights[i] = given.model, given
        function given.finish(hidden)
          results[i] = resume(threads[i], hidden)
          return backward and results[i]
        end
      end
    end
    return flights[place]
  end

  while not model and #threads < #micro_batches do
    flight_of(#threads + 1)
  end
  if model then
    Relay.new(model, #micro_batches, backward ~= nil):run(flight_of, backward, function(place)
      coroutine.close(threads[place])
      flights[place] = nil
    end)
  end
  return results, has_run
end

return M
