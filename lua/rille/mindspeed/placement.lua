--- For each role: its resource, the section with its layout, and the trainers that have the role.
local ROLES = {
  { "reference", "reference_resource", "ref_config", { grpo = true, ppo = true } },
  { "reward", "reward_resource", "reward_config", { grpo = true, dapo = true, ppo = true } },
  { "critic", "critic_resource", "critic_config", { ppo = true } },
}
local DEGREES = { "tensor_model_parallel_size", "pipeline_model_parallel_size",
  "context_parallel_size" }

--- The copies of a model that a resource's devices hold.
local function copies(t, devices, section)
  for _, key in ipairs(DEGREES) do
    local entry = t.config.has_section[section] and t:entry(section .. "." .. key)
    devices = devices // math.max(1, entry and t:get(section .. "." .. key, "integer") or 1)
  end
  return math.max(1, devices)
end

local function value_of(t, name)
  local value = nil
  for _, setting in ipairs(t.settings) do
    if setting.name == name then
      value = setting.value
    end
  end
  return t.flagged[name] and t.flagged[name].value or value
end

--- A role's workers, and the keys that ask for them.
---@alias rille.mindspeed.Placed { role: string, count: integer, entries: rille.mindspeed.Entry[] }

--- The roles that a config gives devices of their own. It follows the rules that set `kl_coef`.
---@param t rille.mindspeed.Translation
---@return rille.mindspeed.Placed[]
return function(t)
  local placed = {}
  local is_integrated, switch = t:get("rl_config.use_integrated_worker", "boolean")
  for _, role in ipairs(is_integrated == false and ROLES or {}) do
    local name, resource, section, trainers = table.unpack(role)
    local devices, entry = t:get(("rl_config.%s.num_npus"):format(resource), "integer")
    if devices and trainers[t.trainer] and not (name == "reference" and value_of(t, "kl_coef") == 0)
    then
      placed[#placed + 1] = { role = name, entries = { entry, switch },
        count = name == "critic" and 1 or copies(t, devices, section) }
    end
  end
  if is_integrated then
    t:accept(switch, "holds: the roles share the ranks unless a flag gives one workers")
  end
  local is_colocated, colocation = t:get("rl_config.colocate_actor_and_vit", "boolean")
  local towers, resource = t:get("rl_config.vit_resource.num_npus", "integer")
  placed[#placed + 1] = towers and not is_colocated
    and { role = "vision", count = towers, entries = { resource, colocation } } or nil
  return placed
end
