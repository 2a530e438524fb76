local errors = require("rille.errors")
local inputs = require("rille.rl.inputs")

--- The model that a run began with. Checkpoints name it, so a resumed run finds the same one.
---@class rille.Origin
---@field private run rille.Run
---@field private name string What loads it, with the hub's commit.
---@field private first { model: string, commit: string?, fingerprint: string }
local Origin = {}
Origin.__index = Origin

--- Loads `--model` as the run's policy, and tracks it.
---@param run rille.Run
---@return rille.Origin origin
---@return rille.Model policy
function Origin.load(run)
  local name, resumed = run.options.model, run.state.resumed
  local first = resumed and resumed.states.origin
  local function pinned()
    local commit = first and first.model == name and first.commit
    return commit and name:match("^[^@]*") .. "@" .. commit or name
  end
  local policy = inputs.model(run.options, false, pinned())
  local fingerprint = policy:fingerprint()
  first = first or {
    model = name, fingerprint = fingerprint,
    commit = policy.folder ~= name and policy.folder:match("/(%x+)$") or nil,
  }
  if fingerprint ~= first.fingerprint then
    run:warn(("%s is not the model that this run began with; the weights come from the checkpoint")
      :format(name))
  end
  run.models.policy = run:track("policy", policy)
  local origin = { run = run, name = pinned(), first = run:track("origin", first) }
  return setmetatable(origin, Origin), policy
end

--- A frozen copy of the model as it first was. Loaded on first use, as `run.models.reference`.
---@return rille.Model
function Origin:reference()
  local models = self.run.models
  if not models.reference then
    local reference = inputs.model(self.run.options, true, self.name)
    if reference:fingerprint() ~= self.first.fingerprint then
      errors.fail("%s no longer has the weights that this run began with, so it cannot be the "
        .. "reference; give --model a copy of the original", self.name)
    end
    models.reference = reference
  end
  return models.reference
end

return Origin
