local Records = require("rille.observe.records")
local json = require("rille.json")
local terminal = require("rille.terminal")

--- A bounded choice of a run's samples, in their groups. It seeks, so a file's size hardly matters.
---@class rille.observe.report.groups
local M = {}

local MOST_STEPS, BYTES_A_STEP, LONGEST_TEXT, LONGEST_FIELD = 40, 100000, 6000, 200

--- What a sample's field costs in the page, beside its text.
local BYTES_A_FIELD = 24

local SHOWN_APART = { step = true, group = true, prompt = true, text = true }

--- Text as it is safe to show. A long one loses its middle, since an answer comes at the end.
---@param value any
---@param limit? integer Characters.
---@return string
function M.excerpt(value, limit)
  local text, half = type(value) == "string" and value or json.encode(value),
    (limit or LONGEST_TEXT) // 2
  local extra = (utf8.len(text) or 0) - 2 * half
  if extra > 0 then
    text = ("%s [… %d characters left out …] %s"):format(
      text:sub(1, utf8.offset(text, half + 1) - 1), extra, text:sub(utf8.offset(text, -half)))
  end
  return terminal.plain_lines(text)
end

--- A samples line for the page, and about how many bytes it takes there.
local function sample_of(record)
  local fields, text = json.object(), record.text ~= nil and M.excerpt(record.text) or nil
  local bytes = BYTES_A_FIELD + #(text or "")
  for _, key in ipairs(json.keys(record)) do
    local value = record[key]
    if not (SHOWN_APART[key] or json.is_array(value)) and bytes < BYTES_A_STEP then
      local name = M.excerpt(key, LONGEST_FIELD)
      fields[name] = type(value) == "number" and value or M.excerpt(value, LONGEST_FIELD)
      bytes = bytes + BYTES_A_FIELD + #name + #tostring(fields[name])
    end
  end
  fields.tokens = fields.tokens or json.is_array(record.ids) and #record.ids or nil
  return { text = text, fields = fields }, bytes
end

--- The first groups of the first step from `step` on. Only the very first group may be partial.
local function read_step(records, step)
  records:seek(step)
  local record = records:next()
  local result, bytes, key = { step = record.step, groups = {} }, 0, nil
  local groups = result.groups
  while record and record.step == result.step do
    local own_key = json.encode({ record.group or false, record.prompt or record.prompt_ids })
    if bytes > BYTES_A_STEP then
      result.has_more = true
      groups[#groups] = (#groups == 1 or own_key ~= key) and groups[#groups] or nil
      break
    elseif own_key ~= key then
      local prompt = record.prompt ~= nil and M.excerpt(record.prompt) or nil
      key, bytes = own_key, bytes + BYTES_A_FIELD + #(prompt or "")
      groups[#groups + 1] = { prompt = prompt, samples = {} }
    end
    local sample, size = sample_of(record)
    table.insert(groups[#groups].samples, sample)
    bytes, record = bytes + size, records:next()
  end
  return result
end

--- Reads the groups of steps that are spread evenly over each range, its first and last among them.
---@param path string A samples.jsonl.
---@param ranges number[][] As `rille.observe.steps` parses them.
---@return { step: integer, groups: table[], has_more: boolean? }[]
function M.read(path, ranges)
  local records <close> = Records.open(path)
  local steps, reached, count = {}, -math.huge, math.max(2, MOST_STEPS // #ranges)
  table.sort(ranges, function(a, b) return a[1] < b[1] or a[1] == b[1] and a[2] < b[2] end)
  for _, range in ipairs(ranges) do
    local first, last = range[1], records:step_before(range[2] + 1) or -math.huge
    for i = 0, last >= first and count - 1 or -1 do
      local step = first + (last - first) * i // (count - 1)
      if step > reached then
        steps[#steps + 1] = read_step(records, step)
        reached = steps[#steps].step
      end
    end
  end
  return steps
end

return M
