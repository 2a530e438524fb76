local Config = require("rille.models.config")
local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")
local networks = require("rille.units.network")
local tables = require("rille.tables")

--- The config.json of a UniTS model: its sizes, and what prediction needs of each task.
---@class rille.units.record
local M = {}

---@class rille.units.Record: rille.units.Config
---@field tasks rille.units.Task[]

local FORMAT, FILE, LONGEST = 1, "/config.json", 1 << 25

--- The options that decide the weights' shapes and meaning.
M.SIZES = { "d_model", "n_heads", "e_layers", "patch_len", "prompt_num" }

--- The most that each may be.
M.LARGEST = { d_model = 8192, n_heads = 8192, e_layers = 256, patch_len = 8192,
  prompt_num = networks.STORED_TOKENS - 1 }

local KINDS = { "forecast", "classification", "imputation", "anomaly", "pretrain" }
local TASK_FIELDS = { "key", "kind", "dataset", "features", "seq_len", "pred_len", "enc_in",
  "num_class", "columns", "classes", "mean", "deviation", "mask_rate", "threshold" }

--- Writes it into a model's folder.
---@param folder string
---@param config rille.units.Config
---@param tasks rille.units.Task[]
function M.write(folder, config, tasks)
  local record = json.object({ format = FORMAT, model_type = "units" })
  for _, name in ipairs({ "shared_tokens", table.unpack(M.SIZES) }) do
    record[name] = config[name]
  end
  record.tasks = {}
  for i, task in ipairs(tasks) do
    record.tasks[i] = json.object()
    for _, name in ipairs(TASK_FIELDS) do
      record.tasks[i][name] = task[name]
    end
  end
  fs.write(folder .. FILE, json.encode(record) .. "\n")
end

local function of_type(stored, key, kind)
  local value = stored:get(key)
  return type(value) == kind and value or stored:refuse(key, "it must be a " .. kind)
end

local function list_of(stored, key, kind, count)
  local list = stored:get(key)
  local fits = json.is_array(list) and #list == count
  for _, entry in ipairs(fits and list or {}) do
    fits = fits and type(entry) == kind
  end
  return fits and list or stored:refuse(key, ("it must be a list of %d %ss"):format(count, kind))
end

---@param stored rille.Config
---@return rille.units.Task
local function read_task(stored)
  local kind, width = stored:get("kind"), stored:size("enc_in", nil, LONGEST)
  if not tables.contains(KINDS, kind) then
    stored:refuse("kind", "it must be one of " .. table.concat(KINDS, ", "))
  end
  ---@type table<string, any>
  local task = {
    key = of_type(stored, "key", "string"), dataset = of_type(stored, "dataset", "string"),
    kind = kind, features = stored:get("features"), enc_in = width,
    seq_len = stored:size("seq_len", nil, LONGEST),
    pred_len = kind == "forecast" and stored:size("pred_len", nil, LONGEST) or 0,
    mean = list_of(stored, "mean", "number", width),
    deviation = list_of(stored, "deviation", "number", width),
    columns = stored:get("columns") and list_of(stored, "columns", "string", width),
    threshold = stored:get("threshold") and of_type(stored, "threshold", "number"),
    mask_rate = stored:get("mask_rate") and stored:number("mask_rate"),
  }
  if kind == "classification" then
    task.num_class = stored:size("num_class", nil, LONGEST)
    task.classes = list_of(stored, "classes", "string", task.num_class)
  end
  return task
end

--- What a model's folder says of it; nil if it has only weights.
---@param folder string
---@return rille.units.Record?
function M.read(folder)
  local path = folder .. FILE
  if not fs.exists(path) then
    return nil
  end
  local stored = Config.new(json.read(path), path)
  if stored:get("model_type") ~= "units" then
    errors.fail("%s is not a UniTS model", folder)
  elseif stored:get("format") ~= FORMAT then
    errors.fail("%s is not of format %d, which this rille reads", path, FORMAT)
  end
  ---@type table<string, any>
  local record = { shared_tokens = stored:flag("shared_tokens"), tasks = {} }
  for _, name in ipairs(M.SIZES) do
    record[name] = stored:size(name, nil, M.LARGEST[name])
  end
  local problem, tasks = networks.check_sizes(record), stored:get("tasks")
  if problem then
    errors.fail("%s has sizes that no run takes: %s", path, problem)
  elseif not (json.is_array(tasks) and tasks[1]) then
    stored:refuse("tasks", "it must be a list of tasks")
  end
  for i, values in ipairs(tasks) do
    record.tasks[i] = read_task(Config.new(values, path, ("tasks[%d]."):format(i - 1)))
    networks.check_task(record.tasks[i], record.patch_len, ("%s: tasks[%d]"):format(path, i - 1))
  end
  return record
end

return M
