local IGNORED = require("rille.data.tokens").IGNORED
local append = require("rille.tables").append
local columns = require("rille.data.columns")
local errors = require("rille.errors")
local json = require("rille.json")
local plural = require("rille.plural")
local readers = require("rille.data.preprocess.examples").readers
local repeated = require("rille.tables").repeated

--- What each `handler_name` reads of a row, and the fields that it makes of it.

---@class rille.data.Handler
---@field roles table<string, string> The default column of each; "" if it has none.
---@field fields string[]
---@field takes string[] The options that apply to some handlers only.
---@field encode fun(job: rille.data.Job, get: rille.data.Getter, row: table, where: string):
--- table<string, integer[]>?, string? The fields, or nil and why the row is left out.

--- Joins turns. The replies from `first_learnt` on are their own labels.
local function sequence(job, turns, first_learnt)
  local ids, labels = {}, {}
  for number, turn in ipairs(turns) do
    append(ids, turn.prompt)
    append(ids, turn.reply)
    append(labels, repeated(IGNORED, #turn.prompt))
    append(labels, number >= first_learnt and turn.reply or repeated(IGNORED, #turn.reply))
  end
  if job.options.append_eod then
    ids[#ids + 1], labels[#labels + 1] = job.template.eos_id, job.template.eos_id
  end
  return ids, labels
end

local function instruction(job, example)
  local ids, labels = sequence(job, job.template:turns(example, example.replies[1]), 1)
  return { input_ids = ids, labels = labels, attention_mask = repeated(1, #ids) }
end

local function pair(job, example)
  local fields = {}
  for index, side in ipairs({ "chosen", "rejected" }) do
    local turns = job.template:turns(example, example.replies[index])
    fields[side .. "_input_ids"], fields[side .. "_labels"] = sequence(job, turns, #turns)
  end
  return fields
end

local function prompt(job, example, row)
  local turns = job.template:turns(example, { content = "" })
  turns[#turns].reply = {}
  local ids = sequence(job, turns, 1)
  local fields = { input_ids = ids, attention_mask = repeated(1, #ids) }
  for _, key in ipairs(job.options.dataset_additional_keys) do
    local value = key == "labels" and example.replies[1].content or columns.follow(row, key)
    fields[key] = job.template:bare(type(value) == "string" and value
      or value ~= nil and json.encode(value) or "")
  end
  return fields
end

--- Labels each placeholder in the text with the next of the row's marks.
local function process_reward(job, get, _, where)
  local template, placeholder = job.template, job.options.placeholder_token
  local function only_token(text)
    local ids = template:bare(text)
    return #ids == 1 and ids[1] or errors.fail('%s: "%s" must be one token', where, text)
  end
  local ids, marks = template:bare(columns.text(get("prompt"), where, "input")), get("response")
  local labels, placeholder_id, used = repeated(IGNORED, #ids), only_token(placeholder), 0
  marks = json.is_array(marks) and marks or {}
  for at, id in ipairs(ids) do
    used = used + (id == placeholder_id and 1 or 0)
    if id == placeholder_id and marks[used] then
      labels[at] = only_token(columns.text(marks[used], where, "value"))
    end
  end
  if used ~= #marks or used == 0 then
    errors.fail('%s: the text has the token "%s" %s, and the list of values has %d', where,
      placeholder, plural(used, "time"), #marks)
  end
  return { input_ids = ids, labels = labels, attention_mask = repeated(1, #ids) }
end

local SEQUENCES = { fields = { "input_ids", "attention_mask", "labels" }, encode = instruction,
  takes = { "prompt_type", "append_eod", "pack" } }
local PROMPTS = { fields = { "input_ids", "attention_mask" }, encode = prompt,
  takes = { "prompt_type", "dataset_additional_keys" } }
local PAIRS = { encode = pair, takes = { "prompt_type", "append_eod" },
  fields = { "chosen_input_ids", "chosen_labels", "rejected_input_ids", "rejected_labels" } }

local function handler(output, read, roles)
  local function encode(job, get, row, where)
    local example, reason = read(get, where)
    return example and output.encode(job, example, row), reason
  end
  return { roles = roles, fields = output.fields, takes = output.takes, encode = encode }
end

local ALPACA = { prompt = "instruction", query = "input", response = "output", history = "",
  system = "" }

---@type table<string, rille.data.Handler>
return {
  AlpacaStyleInstructionHandler = handler(SEQUENCES, readers.alpaca, ALPACA),
  R1AlpacaStyleInstructionHandler = handler(PROMPTS, readers.alpaca, ALPACA),
  Math17kAlpacaStyleInstructionHandler = handler(PROMPTS, readers.verl, ALPACA),
  AlpacaStylePairwiseHandler = handler(PAIRS, readers.alpaca_pair, { prompt = "instruction",
    query = "input", history = "", system = "", chosen = "chosen", rejected = "rejected" }),
  SharegptStyleInstructionHandler = handler(SEQUENCES, readers.sharegpt,
    { messages = "conversations", system = "", tools = "" }),
  SharegptStylePairwiseHandler = handler(PAIRS, readers.sharegpt_pair, { messages = "conversations",
    system = "", tools = "", chosen = "chosen", rejected = "rejected" }),
  AlpacaStyleProcessRewardHandler = { roles = { prompt = "input", response = "value" },
    fields = SEQUENCES.fields, takes = { "placeholder_token" }, encode = process_reward },
}
