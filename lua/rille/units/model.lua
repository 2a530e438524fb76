local autograd = require("rille.autograd")
local errors = require("rille.errors")
local fs = require("rille.fs")
local networks = require("rille.units.network")
local nn = require("rille.nn")
local records = require("rille.units.record")
local safetensors = require("rille.safetensors")
local shapes = require("rille.tensor.shapes")
local terminal = require("rille.terminal")

--- UniTS with the tasks that it has tokens for, and its folder: model.safetensors and config.json.
---@class rille.units.Model
---@field config rille.units.Config
---@field tasks rille.units.Task[]
---@field network table
---@field private weights rille.Tensor[]
local Model = {}
Model.__index = Model

local WEIGHTS = "/model.safetensors"

--- A model with fresh weights, on the current device.
---@param config rille.units.Config
---@param tasks rille.units.Task[]
---@return rille.units.Model
function Model.new(config, tasks)
  local network = networks.new(config, tasks)
  return setmetatable({ config = config, tasks = tasks, network = network,
    weights = nn.parameters(network) }, Model)
end

--- Every weight, named as in the original's checkpoints.
---@return rille.Tensor[]
function Model:parameters()
  return table.move(self.weights, 1, #self.weights, 1, {})
end

--- Rises whenever a weight changes.
---@return integer
function Model:version()
  local version = 0
  for _, weight in ipairs(self.weights) do
    version = version + weight:version()
  end
  return version
end

--- Writes the model's folder.
---@param folder string
---@param options? { dtype: rille.Dtype? }
function Model:save(folder, options)
  local sources = {}
  for i, weight in ipairs(self.weights) do
    sources[i] = { name = weight.name, tensor = weight, dtype = options and options.dtype }
  end
  safetensors.write(folder .. WEIGHTS, sources)
  records.write(folder, self.config, self.tasks)
end

--- The folder of the model that `path` stands for: itself, a run's result or a checkpoint's.
---@param path string
---@return string?
function Model.folder_at(path)
  for _, folder in ipairs({ path, path .. "/model", path .. "/policy" }) do
    if fs.exists(folder .. WEIGHTS) then
      return folder
    end
  end
end

local function report(names, text)
  if names[1] then
    terminal.note(("%s: %s%s"):format(text, table.concat(names, ", ", 1, math.min(#names, 4)),
      #names > 4 and (" and %d more"):format(#names - 4) or ""))
  end
end

local function listed(names)
  return terminal.shorten(table.concat(names, ", "), 200)
end

--- Tokens belong to variables and classes by their places, which new data may fill otherwise.
local function warn_of_other_names(tasks, stored, folder)
  for _, task in ipairs(tasks) do
    for _, old in ipairs(stored) do
      for _, field in ipairs(old.key == task.key and { "columns", "classes" } or {}) do
        if task[field] and old[field]
          and table.concat(task[field], "\n"):lower() ~= table.concat(old[field], "\n"):lower() then
          terminal.warn(("%s has the %s %s, but the tokens in %s were trained on %s")
            :format(task.key, field, listed(task[field]), folder, listed(old[field])))
        end
      end
    end
  end
end

--- Takes the weights that a file has, with or without PyTorch's prefix `module.`, and says which
--- names only one side has.
---@param path string A file, or what `folder_at` takes.
---@param needs_all? boolean Refuses a file that lacks any.
---@return table<rille.Tensor, boolean> is_loaded
function Model:load_weights(path, needs_all)
  local folder = Model.folder_at(path)
  if not folder and (fs.is_folder(path) or not path:find("%.safetensors$")) then
    local advice = "; docs/units.md has the line that converts a PyTorch checkpoint"
    errors.fail("%s is neither a folder with a model nor a .safetensors file%s", path,
      path:find("%.pth?$") and advice or "")
  end
  local file <close> = safetensors.open(folder and folder .. WEIGHTS or path)
  local _ <close> = autograd.no_grad()
  local is_loaded, is_taken, missing, extra = {}, {}, {}, {}
  for _, weight in ipairs(self.weights) do
    local name = file.entries[weight.name] and weight.name or "module." .. weight.name
    local entry = file.entries[name]
    if entry and not shapes.same(entry.shape, weight.shape) then
      errors.fail("%s: %s is %s, but the options and tasks make it %s", file.path, name,
        shapes.text(entry.shape), shapes.text(weight.shape))
    elseif entry then
      file:read_into(name, weight)
      is_loaded[weight], is_taken[name] = true, true
    elseif needs_all then
      errors.fail("%s has no %s", file.path, weight.name)
    else
      missing[#missing + 1] = weight.name
    end
  end
  for _, name in ipairs(file.names) do
    extra[#extra + 1] = not is_taken[name] and name or nil
  end
  if not next(is_loaded) then
    errors.fail("%s has none of UniTS's weights", file.path)
  end
  local record = folder and records.read(folder)
  warn_of_other_names(self.tasks, record and record.tasks or {}, folder)
  report(missing, "not in " .. file.path .. ", and so fresh")
  report(extra, "only in " .. file.path .. ", and so left out")
  return is_loaded
end

--- Takes up what `save` stored in a checkpoint.
---@param folder string
function Model:restore(folder)
  local stored = (records.read(folder) or errors.fail("%s has no config.json", folder)).tasks
  for i = 1, math.max(#stored, #self.tasks) do
    if (stored[i] or {}).key ~= (self.tasks[i] or {}).key then
      errors.fail("%s was trained on other tasks; start a new run from it with --model", folder)
    end
    self.tasks[i].threshold = stored[i].threshold
  end
  self:load_weights(folder, true)
end

--- Refuses sizes that the weights do not have, before they cost any memory.
---@param record rille.units.Record
local function check_sizes(record, folder)
  local file <close> = safetensors.open(folder .. WEIGHTS)
  for block = 0, record.e_layers - 1 do
    local entry = file.entries[("blocks.%d.seq_att_block.proj.weight"):format(block)]
    if not (entry and shapes.same(entry.shape, { record.d_model, record.d_model })) then
      errors.fail("%s lacks the %d blocks of width %d that config.json names", file.path,
        record.e_layers, record.d_model)
    end
  end
end

--- A saved model.
---@param path string What `folder_at` takes.
---@return rille.units.Model
function Model.load(path)
  local folder = Model.folder_at(path)
  local record = folder and records.read(folder)
    or errors.fail("%s is neither a finished run of rille units nor its model or checkpoint", path)
  ---@cast record -nil
  check_sizes(record, folder)
  local model = Model.new(record, record.tasks)
  model:load_weights(path, true)
  return model
end

return Model
