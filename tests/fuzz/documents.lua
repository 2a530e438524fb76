-- Changes to a JSON document that keep it valid JSON. `random` is like `math.random`.
local json = require("rille.json")
local mutations = require("tests.fuzz.mutations")
local M = {}

local ODD = { "null", "true", "false", "0", "-1", "1", "2", "0.5", "1e-300", "1e300", "4096",
  "16777216", "1000000000", '""', '"a"', '"../a"', '"\\u0000"', "[]", "[0]", "[null]", "[[]]",
  "{}" }

local function copy(value)
  return json.decode(json.encode(value))
end

-- A table of the document and one of its keys. Shallow places are the likelier.
local function some_place(document, random)
  local owner, key = { document }, 1
  while type(owner[key]) == "table" and next(owner[key]) and (owner[key] == document
    or random(5) > 1) do
    owner, key = owner[key], mutations.pick(json.keys(owner[key]), random)
  end
  return owner, key
end

local function new_value(old, document, random, values)
  local way = random(6)
  if way <= 3 and math.type(old) == "integer" then
    return mutations.integer(old, random)
  elseif way <= 3 and type(old) == "string" then
    return mutations.apply(old, random)
  elseif way <= 3 and type(old) == "boolean" then
    return not old
  elseif way == 4 then
    local owner, key = some_place(document, random)
    return copy(owner[key])
  end
  return json.decode(mutations.pick(way == 5 and values or ODD, random))
end

-- Makes one change: a value is replaced, removed or added. `keys` are names to add, and `values`
-- are JSON texts. What is not JSON has its bytes changed.
function M.mutate(input, random, keys, values)
  local is_json, document = pcall(json.decode, input)
  if not is_json or type(document) ~= "table" or not next(document) then
    return mutations.apply(input, random)
  end
  local owner, key = some_place(document, random)
  local way, is_list = random(6), json.is_array(owner)
  if way == 1 and is_list then
    table.remove(owner, key)
  elseif way == 1 then
    owner[key] = nil
  elseif way == 2 and is_list then
    table.insert(owner, key, new_value(owner[key], document, random, values))
  else
    key = way == 2 and mutations.pick(keys, random) or key
    owner[key] = new_value(owner[key], document, random, values)
  end
  return json.encode(document)
end

-- The parts of a text between white space.
function M.words(text)
  local words = {}
  for word in text:gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

return M
