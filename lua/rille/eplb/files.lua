local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local plain_text = require("rille.plain_text")
local plural = require("rille.plural")

--- The files of expert loads and of expert maps, in MindSpeed-RL's formats.
---@class rille.eplb.files
local M = {}

local MOST_EXPERTS, MOST_LOADS = 1 << 14, 1 << 22

--- Writes `{layer: {expert: count}}`.
---@param folder string
---@param loads table<string, integer[]> By the layer's number, as text.
---@param rank integer Names the file.
function M.write_loads(folder, loads, rank)
  local layers, numbers = json.object(), {}
  for i, layer in ipairs(json.keys(loads)) do
    numbers[i] = math.tointeger(tonumber(layer))
  end
  table.sort(numbers)
  for _, layer in ipairs(numbers) do
    local counts = json.object()
    for expert, count in ipairs(loads[tostring(layer)]) do
      counts[tostring(expert - 1)] = count
    end
    layers[tostring(layer)] = counts
  end
  fs.make_folder(folder)
  fs.write(("%s/eplb_token_collects_%d.json"):format(folder, rank), json.encode(layers) .. "\n")
end

local function read(path)
  return json.decode(plain_text.bytes(path), path)
end

---@return integer
local function index_in(path, key, what)
  local index = key:find("^%d+$") and math.tointeger(tonumber(key))
  if not index or index >= MOST_EXPERTS then
    errors.fail("%s: %s is not the number of %s, from 0 to %d", path, json.encode(key), what,
      MOST_EXPERTS - 1)
  end
  return index --[[@as integer]]
end

--- Adds a file's counts to `sums`, by layer and expert. Gives the number of experts that it names.
local function add_loads(path, sums)
  local layers, experts = read(path), 0
  for _, key in ipairs(json.is_object(layers) and json.keys(layers) or { "" }) do
    if key == "" or not json.is_object(layers[key]) then
      errors.fail("%s: loads are an object of layers, each an object of experts' counts", path)
    end
    local layer = index_in(path, key, "a layer")
    sums[layer] = sums[layer] or {}
    for _, name in ipairs(json.keys(layers[key])) do
      local place, count = index_in(path, name, "an expert") + 1, layers[key][name]
      if type(count) ~= "number" or count < 0 or count > 2 ^ 64 then
        errors.fail("%s: layer %d gives expert %d the count %s, not a number from 0", path, layer,
          place - 1, json.encode(count))
      end
      sums[layer][place], experts = (sums[layer][place] or 0.0) + count, math.max(experts, place)
    end
  end
  return experts
end

--- Reads a file of loads, or sums all that a folder has. An expert that is left out has none.
---@param source string
---@param experts? integer How many each layer has; by default, up to the last that is named.
---@return number[][] loads By layer, in their order.
function M.read_loads(source, experts)
  local paths, sums, named, loads = { not fs.is_folder(source) and source or nil }, {}, 0, {}
  for _, name in ipairs(paths[1] and {} or fs.list(source)) do
    paths[#paths + 1] = name:find("^eplb_token_collects_.*%.json$") and source .. "/" .. name or nil
  end
  for _, path in ipairs(paths) do
    named = math.max(named, add_loads(path, sums))
  end
  if named == 0 then
    errors.fail("%s has no loads; a run collects them in eplb_token_collects_0.json",
      source)
  elseif named > (experts or named) then
    errors.fail("%s names expert %d, and there are only %d", source, named - 1, experts)
  elseif #json.keys(sums) * (experts or named) > MOST_LOADS then
    errors.fail("%s: its layers times its experts are over the limit of %d", source, MOST_LOADS)
  end
  for i, layer in ipairs(json.keys(sums)) do
    loads[i] = {}
    for expert = 1, experts or named do
      loads[i][expert] = sums[layer][expert] or 0
    end
  end
  return loads
end

--- A map as JSON.
---@param layers integer[][][] For each expert layer, each device's experts.
---@return string
function M.encode_map(layers)
  local lines = {}
  for i, devices in ipairs(layers) do
    local list = {}
    for place, experts in ipairs(devices) do
      list[place] = ('{"device_id": %d, "device_expert": [%s]}'):format(place - 1,
        table.concat(experts, ", "))
    end
    lines[i] = ('  {"layer_id": %d, "device_count": %d, "device_list": [\n    %s]}'):format(i - 1,
      #devices, table.concat(list, ",\n    "))
  end
  return ('{"moe_layer_count": %d, "layer_list": [\n%s]}\n'):format(#layers,
    table.concat(lines, ",\n"))
end

--- A float such as 2.0, as NumPy may write it, counts.
local function whole(value)
  return type(value) == "number" and math.tointeger(value) or value
end

--- The entries of `holder[key]`, in the order of their field `id`, which must count from 0.
local function listed(where, holder, key, count_key, id)
  local list, ordered = json.is_object(holder) and holder[key] or {}, {}
  if not json.is_array(list) or #list == 0 or holder[count_key] ~= #list then
    errors.fail("%s needs a list %s, and its length as %s", where, key, count_key)
  end
  for _, entry in ipairs(list) do
    local place = json.is_object(entry) and whole(entry[id])
    if math.type(place) ~= "integer" or place < 0 or place >= #list or ordered[place + 1] then
      errors.fail("%s: %s must have each %s from 0 to %d once", where, key, id, #list - 1)
    end
    ordered[place + 1] = entry
  end
  return ordered
end

--- Reads a map, whose layers must have equally many devices, and its devices equally many slots.
---@param path string
---@return integer[][][] layers For each expert layer, each device's experts.
function M.read_map(path)
  local layers = {}
  for i, layer in ipairs(listed(path, read(path), "layer_list", "moe_layer_count", "layer_id")) do
    local where = ("%s: layer %d"):format(path, i - 1)
    layers[i] = {}
    for place, device in ipairs(listed(where, layer, "device_list", "device_count", "device_id")) do
      layers[i][place] = device.device_expert
      if not json.is_array(device.device_expert) or #device.device_expert ~= #layers[1][1] then
        errors.fail("%s: every device needs a list device_expert, all of one length", where)
      end
      for slot, expert in ipairs(device.device_expert) do
        device.device_expert[slot] = whole(expert)
      end
    end
    if #layers[i] ~= #layers[1] then
      errors.fail("%s has %s, and layer 0 has %d", where, plural(#layers[i], "device"), #layers[1])
    end
  end
  return layers
end

return M
