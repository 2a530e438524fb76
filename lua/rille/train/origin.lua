local errors = require("rille.errors")
local inputs = require("rille.inputs")

--- The model that a run began with. Checkpoints name it, so a resumed run finds the same one.
---@class rille.Origin
---@field private run rille.Run
---@field private model string As `--model` gave it.
---@field private source string The same, with the hub's commit.
---@field private fingerprint string Of the weights at the first launch.
local Origin = {}
Origin.__index = Origin

--- Loads `--model` as the run's policy, and tracks it.
---@param run rille.Run
---@param head? "score" For a reward model.
---@param given? table On a worker, what `state` gave in the run that it serves.
---@return rille.Origin origin
---@return rille.Model policy
function Origin.load(run, head, given)
  local name, resumed = run.options.model, run.state.resumed
  local stored = given or resumed and resumed.states.origin or {}
  local source = stored.model == name and stored.source or name
  if not given then -- a worker holds the model, but does not train it
    require("rille.planner.check")(run, source)
  end
  local policy = inputs.model(run.options, false, source,
    { head = head, adapter = run.options.adapter })
  local commit = policy.name == source and policy.folder ~= source
    and policy.folder:match("/(%x+)$")
  source = commit and name:match("^[^@]*") .. "@" .. commit or source
  local fingerprint = policy:fingerprint()
  if stored.fingerprint and stored.fingerprint ~= fingerprint then
    if policy.adapter then
      errors.fail("%s is not the model that this run began with, and checkpoints hold only the "
        .. "adapter; give --model a copy of the original", name)
    end
    run:warn(("%s is not the model that this run began with; the weights come from the checkpoint")
      :format(name))
  end
  run.models.policy = run:track("policy", policy)
  local origin = {
    run = run, model = name, source = source, fingerprint = stored.fingerprint or fingerprint,
  }
  return run:track("origin", setmetatable(origin, Origin)), policy
end

--- What a checkpoint holds of it.
---@return table
function Origin:state()
  return { model = self.model, source = self.source, fingerprint = self.fingerprint }
end

--- Does nothing: `load` has read the checkpoint, since it must before the policy exists.
function Origin:load_state() end

--- A frozen copy of the model as it first was. Loaded on first use, as `run.models.reference`.
--- With an adapter it is no copy, but shares the policy's frozen weights.
---@return rille.Model
function Origin:reference()
  local models = self.run.models
  if not models.reference then
    local reference = models.policy.adapter and models.policy:before_training()
      or inputs.model(self.run.options, true, self.source)
    if reference:fingerprint() ~= self.fingerprint then
      errors.fail("%s no longer has the weights that this run began with, so it cannot be the "
        .. "reference; give --model a copy of the original", self.source)
    end
    models.reference = reference
  end
  return models.reference
end

return Origin
