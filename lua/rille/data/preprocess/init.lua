local Packer = require("rille.data.preprocess.packing")
local Schema = require("rille.options.schema")
local Template = require("rille.data.preprocess.template")
local Writer = require("rille.data.indexed.writer")
local columns = require("rille.data.columns")
local contains = require("rille.tables").contains
local errors = require("rille.errors")
local examples = require("rille.data.preprocess.examples")
local handlers = require("rille.data.preprocess.handlers")
local json = require("rille.json")
local option_values = require("rille.options.values")
local terminal = require("rille.terminal")

--- Turns a data set into indexed data, as MindSpeed-RL's preprocessing does.
---@class rille.data.preprocess
local M = {}

---@class rille.data.Job
---@field options table<string, any>
---@field template rille.data.Template
---@field handler rille.data.Handler
---@field columns table<string, string> For each role in use.

--- The names that `handler_name` may have.
M.handler_names = json.keys(handlers)

--- The options that only some handlers take, and the values at which they do nothing.
local IDLE = { prompt_type = "empty", append_eod = false, pack = false, placeholder_token = "ки",
  dataset_additional_keys = {} }

--- The fields that will be written. Refuses options that the handler would ignore.
local function fields_of(handler, options)
  for _, name in ipairs(json.keys(IDLE)) do
    if not (contains(handler.takes, name) or option_values.same(options[name], IDLE[name])) then
      errors.usage("%s does not apply to %s", Schema.flag(name), options.handler_name)
    end
  end
  if options.pack and not options.seq_length then
    errors.usage("--pack needs --seq-length")
  end
  local fields = { table.unpack(handler.fields) }
  fields[#fields + 1] = options.pack and "seq_lengths" or nil
  for _, key in ipairs(options.dataset_additional_keys) do
    if key:find("/") or contains(fields, key) then
      errors.usage('--dataset-additional-keys: "%s" cannot name a further field', key)
    end
    fields[#fields + 1] = key
  end
  return fields
end

--- Fails if no row has a column that is to be read. The first row usually settles it.
local function check_columns(job, dataset)
  local function check(name, flag)
    for index = 1, #dataset do
      local row = dataset:row(index)
      if row[name] ~= nil or columns.follow(row, name) ~= nil then
        return
      end
    end
    columns.missing(dataset:row(1), dataset:where(1), { name }, flag)
  end
  for _, role in ipairs(json.keys(job.columns)) do
    check(job.columns[role], ("--map-keys %s=COLUMN, or none with %s="):format(role, role))
  end
  for _, key in ipairs(job.options.dataset_additional_keys) do
    if key ~= "labels" then
      check(key, "--dataset-additional-keys")
    end
  end
end

--- A row's fields, or nil and why it is left out.
local function encode(job, row, where)
  local function get(role)
    return job.columns[role] and (columns.follow(row, job.columns[role]))
  end
  local fields, reason = job.handler.encode(job, get, row, where)
  local limit = job.options.seq_length
  for _, list in pairs(limit and fields or {}) do
    if #list >= limit then
      return nil, ("they are not shorter than --seq-length %d"):format(limit)
    end
  end
  return fields, reason
end

--- Adds every row to `sink`, and says which are left out and why.
---@return integer dropped
local function encode_all(job, dataset, sink)
  local progress <close> = terminal.progress({ label = "preprocessing", total = #dataset,
    unit = "rows" })
  local reasons, dropped = json.object(), 0
  for index = 1, #dataset do
    local fields, reason = encode(job, dataset:row(index), dataset:where(index))
    sink:add(fields)
    if not fields then
      reasons[reason] = reasons[reason] or { count = 0, first = dataset:where(index) }
      reasons[reason].count, dropped = reasons[reason].count + 1, dropped + 1
    end
    if index % job.options.log_interval == 0 then
      progress:update(index)
    end
  end
  for _, reason in ipairs(json.keys(reasons)) do
    dataset:report_dropped(reasons[reason].count, reason, reasons[reason].first)
  end
  return dropped
end

--- Writes the files of `output_prefix`.
---@param dataset rille.Dataset
---@param tokenizer rille.Tokenizer
---@param options table<string, any> Those of `rille preprocess`.
---@return { prefix: string, rows: integer, dropped: integer, fields: string[] }
function M.run(dataset, tokenizer, options)
  local handler = handlers[options.handler_name]
  local fields = fields_of(handler, options)
  local job = { options = options, handler = handler, template = Template.load(options, tokenizer),
    columns = examples.columns(handler.roles, options.map_keys) }
  check_columns(job, dataset)
  local writer <close> = Writer.new(options.output_prefix, fields)
  local packer = options.pack and Packer.new()
  local dropped = encode_all(job, dataset, packer or writer)
  if dropped == #dataset then
    errors.fail("%s: no row is left, so nothing is written", dataset.name)
  elseif packer then
    local pad = tokenizer.config.special_tokens.pad_token
    packer:write(writer, options.seq_length, pad and tokenizer:token_id(pad) or job.template.eos_id)
  end
  writer:finish()
  return { prefix = options.output_prefix, rows = writer.count, dropped = dropped, fields = fields }
end

return M
