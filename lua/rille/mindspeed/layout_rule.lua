--- For training and for sampling: each axis's key, and then any that mean nothing without it.
local LAYOUTS = {
  { section = "actor_config",
    { "tensor_model_parallel_size" },
    { "pipeline_model_parallel_size", "num_layer_list", "num_layers_per_virtual_pipeline_stage" },
    { "context_parallel_size", "context_parallel_algo" },
    { "expert_model_parallel_size" } },
  { section = "generate_config",
    { "infer_tensor_parallel_size" },
    { "infer_pipeline_parallel_size" },
    { "infer_expert_parallel_size", "expert_map_path" } },
}

local NO_ROOM = "the layout needs --ranks %d or a multiple; otherwise all ranks share data"

--- A flag beats the key. An axis that no option stands for is not divided.
---@param t rille.mindspeed.Translation
local function degree_of(t, key)
  local option = t:option_for(key)
  return option and (t.flagged[option] and t.flagged[option].value or t:get(key, "integer")) or 1
end

--- A config's layout was made for its cluster, so it holds only if `--ranks` has room for it.
--- Otherwise all ranks share data.
---@param t rille.mindspeed.Translation
return function(t)
  local ranks, reason = t.flagged.ranks and t.flagged.ranks.value or 1, nil
  for _, layout in ipairs(LAYOUTS) do
    local needed, degrees = 1, {}
    for i, axis in ipairs(layout) do
      degrees[i] = degree_of(t, layout.section .. "." .. axis[1])
      needed = needed * math.max(1, degrees[i])
    end
    reason = t.idle_layouts[layout.section] or reason
      or ranks % needed ~= 0 and NO_ROOM:format(needed)
    for i, axis in ipairs(layout) do
      for at = reason and 1 or degrees[i] == 1 and 2 or #axis + 1, #axis do
        t:withhold(layout.section .. "." .. axis[at], reason or "the degree of its axis is 1")
      end
    end
  end
end
