-- Each parameter gets an owner, the only rank to keep its moments and its summed gradient (ZeRO
-- stage 2, arXiv:1910.02054). A backward pass hands each layer's gradients to their owners as soon
-- as they are complete. The owner makes the update, and tells the others.

local LEAN = { keeps_tensors = false }

local function add_gradient(parameter, sum)
  if parameter.grad then
    require("rille.tensor.ops").copy(parameter.grad, parameter.grad + sum)
  else
    parameter.grad = sum:retain()
  end
end

local function trained_of(parameters)
  local trained = {}
  for _, parameter in ipairs(parameters) do
    trained[#trained + 1] = parameter.requires_grad and parameter or nil
  end
  return trained
end

--- On all ranks, sums a layer's gradients on their owners. A rank that did not ask may be in the
--- middle of that layer, so it keeps what it has.
local function hand_over(layer, is_wanted_here)
  local Buckets, shards = require("rille.parallel.buckets"), require("rille.parallel.shards")
  local comm = require("rille.ranks.counted").under(require("rille.ranks.meeting").comm,
    "gradients")
  for _, parameter in ipairs(trained_of(layer)) do
    local _ <close> = rille.scope()
    local gives = is_wanted_here and shards.is_foreign(parameter)
    local sum = gives and Buckets.gradient_of(parameter) or rille.zeros_like(parameter)
    comm:reduce(sum, assert(shards.owner(parameter)))
    if gives then
      parameter.grad = nil
      sum:free()
    elseif not shards.is_foreign(parameter) then
      add_gradient(parameter, sum)
    end
  end
end

local function patch_gradients(hooks, layers, layer_of)
  local meeting, shards = require("rille.ranks.meeting"), require("rille.parallel.shards")
  local ready -- by layer, how many gradients the pass of `train.backward` has completed

  function meeting.services.hand_over(number, is_wanted_here)
    hand_over(layers[number], is_wanted_here)
  end

  -- An owner that had not begun yet would drop what it was handed.
  hooks:wrap("train.begin", function(inner, ...)
    inner(...)
    meeting.wait("the start of an update")
  end, LEAN)

  hooks:wrap("train.backward", function(inner, ...)
    local _ <close> = require("rille.cleanup")(function() ready = nil end)
    ready = {}
    return inner(...)
  end, LEAN)

  hooks:wrap("autograd.grad_ready", function(inner, parameter)
    inner(parameter)
    local number = ready and layer_of[parameter]
    if number then
      ready[number] = (ready[number] or 0) + 1
      if ready[number] == #trained_of(layers[number]) then
        meeting.ask("hand_over", number)
      end
    end
  end, LEAN)

  hooks:wrap("train.reduce", function(inner, parameters)
    if require("rille.train.checks").is_replaced("train.reduce") then
      require("rille.errors").usage("shard-optimizer sums the gradients itself, so train.reduce "
        .. "can be wrapped, but not replaced")
    end
    meeting.wait("the last gradients") -- a script may not have called train.begin
    for _, parameter in ipairs(trained_of(parameters)) do
      if parameter.grad and shards.is_foreign(parameter) then
        meeting.ask("hand_over", layer_of[parameter])
      end
    end
    return inner(parameters)
  end, LEAN)
end

local function patch_optimizer(hooks, layers, layer_of)
  local meeting, shards = require("rille.ranks.meeting"), require("rille.parallel.shards")

  hooks:wrap("optim.begin", function(inner, optimizer)
    shards.assign(trained_of(optimizer.parameters))
    shards.assign(optimizer.parameters) -- a patch may thaw the others later
    for _, layer in ipairs(shards.by_layer(optimizer.parameters)) do
      layers[#layers + 1] = layer
      for _, parameter in ipairs(layer) do
        layer_of[parameter] = #layers
      end
    end
    for _, parameter in ipairs(trained_of(optimizer.parameters)) do
      optimizer:moments_of(parameter) -- on all ranks, before any asks for them
    end
    return inner(optimizer)
  end, LEAN)

  hooks:wrap("optim.keeps_gradient", function(inner, parameter)
    return not shards.is_foreign(parameter) and inner(parameter)
  end, LEAN)

  hooks:wrap("optim.moment", function(inner, parameter)
    local moment = inner(parameter)
    shards.disperse({ moment }, parameter)
    return moment
  end, LEAN)

  hooks:wrap("optim.squares", function(inner, parameters)
    local own, total = {}, 0
    for _, parameter in ipairs(parameters) do
      own[#own + 1] = not shards.is_foreign(parameter) and parameter or nil
    end
    for _, squares in ipairs(meeting.gather("the gradient's norm", inner(own))) do
      total = total + squares
    end
    return total
  end, LEAN)

  hooks:wrap("optim.apply", function(inner, optimizer, parameter, ...)
    if shards.is_foreign(parameter) then
      for _, moment in ipairs({ optimizer:moments_of(parameter) }) do
        shards.publish(moment)
      end
    else
      inner(optimizer, parameter, ...)
    end
    shards.publish(parameter)
  end, LEAN)
end

--- On a mesh a rank may be waiting for another stage or for an expert, where it cannot be asked for
--- its gradients. So they are summed as usual, and only the moments have owners (ZeRO stage 1).
local function patch_on_mesh(hooks)
  local balance, copies = require("rille.parallel.balance"), require("rille.parallel.copies")
  local meeting, shares = require("rille.ranks.meeting"), require("rille.ranks.shares")
  local owners, loads = setmetatable({}, { __mode = "k" }), {}

  local function is_foreign(parameter)
    return owners[parameter] and owners[parameter].rank ~= owners[parameter].comm.rank
  end

  hooks:wrap("optim.begin", function(inner, optimizer)
    inner(optimizer)
    for _, parameter in ipairs(optimizer.parameters) do
      local comm = parameter.share and copies.of(parameter).group.comm
      if comm then
        loads[comm] = loads[comm] or balance.idle(comm.size)
        owners[parameter] = { rank = balance.deal({ parameter:numel() }, loads[comm])[1],
          comm = require("rille.ranks.counted").under(comm, "weights") }
      end
    end
  end, LEAN)

  hooks:wrap("optim.moment", function(inner, parameter)
    local moment = inner(parameter)
    if is_foreign(parameter) then
      moment.share = { whole = parameter.share.whole, ranges = { {} } }
      require("rille.host.tensor").exchange(moment,
        shares.empty(moment.share, { device = moment.device }))
    end
    return moment
  end, LEAN)

  hooks:wrap("optim.apply", function(inner, optimizer, parameter, ...)
    local _ <close> = rille.scope()
    local owner = owners[parameter]
    if is_foreign(parameter) then
      optimizer:moments_of(parameter)
    else
      inner(optimizer, parameter, ...)
    end
    if owner then
      meeting.protect(owner.comm.broadcast, owner.comm, parameter:detach(), owner.rank)
    end
  end, LEAN)
end

--- The trained elements that a rank owns, and the bytes of those that it gives to their copies.
---@param work rille.Work
local function count_owned(work)
  local work_of, owned, sent = require("rille.planner.work"), 0, 0
  for _, model in ipairs(work.models) do
    for weight, elements in pairs(model.trained) do
      local copies = work_of.copies(work, model, weight)
      owned, sent = owned + elements / copies, sent + 4 * elements * (1 - 1 / copies)
    end
  end
  return owned, sent
end

return rille.feature({
  name = "shard-optimizer",
  summary = "Keeps each parameter's moments and summed gradient on one rank only",
  on_workers = false,
  live = false,
  known_as = { mindspeed = "megatron_training.use_distributed_optimizer" },
  is_needed = function(config)
    local is_asked = config.shard_optimizer or config.shard_parameters
    return is_asked and (config.ranks or 1) > 1,
      is_asked and "the run has one rank" or "--shard-optimizer is not given"
  end,
  validate = function(config)
    return config.data_parallel == false and "it needs data-parallel, which is switched off" or nil
  end,
  costs = {
    memory = function(parts, work)
      local _, largest = require("rille.planner.work").trained(work)
      local owned = math.max(count_owned(work), largest) -- a weight goes whole to one rank
      parts:limit("moments", 8 * owned)
      if work.mesh.degrees.data == work.mesh.size then
        parts:limit("gradients", 4 * (owned + largest))
      end
    end,
    traffic = function(send, work)
      local updates = work.demand.optimizer_steps
      send("weights", updates * #work.models[1].outline.weights,
        updates * select(2, count_owned(work)))
    end,
  },
  patch = function(hooks)
    if require("rille.parallel.mesh").current then
      return patch_on_mesh(hooks)
    end
    local layers, layer_of = {}, {}
    patch_gradients(hooks, layers, layer_of)
    patch_optimizer(hooks, layers, layer_of)
  end,
})
