-- English prompts of exact token counts, different in every step.
local json = require("rille.json")
local random = require("rille.random")
local M = {}

local PEOPLE = { "the farmer", "a young teacher", "the old sailor", "her neighbour", "the baker" }
local DEEDS = { "counted", "sold", "found", "carried", "painted", "borrowed", "described" }
local THINGS = { "the wooden boxes", "some fresh apples", "many small boats", "the blue chairs" }
local PLACES = { "near the river", "before the storm", "at the market", "during the night" }

-- Text that `tokenizer` makes exactly `count` tokens of.
function M.text(tokenizer, count, seed)
  local stream, sentences = random.stream(seed, "prompt"), {}
  local function any(list)
    return list[stream:integer(1, #list)]
  end
  for i = 1, count do
    sentences[i] = ("Then %s %s %s %s."):format(any(PEOPLE), any(DEEDS), any(THINGS), any(PLACES))
  end
  local ids = tokenizer:encode(table.concat(sentences, " "))
  local text = tokenizer:decode(table.move(ids, 1, count, 1, {}))
  assert(#tokenizer:encode(text) == count, "the prompt does not encode as it was cut")
  return text
end

-- A JSON Lines file with a prompt of each length for each step.
function M.lines(tokenizer, lengths, steps)
  local lines = {}
  for _ = 1, steps do
    for _, length in ipairs(lengths) do
      lines[#lines + 1] = json.encode({ prompt = M.text(tokenizer, length, #lines) }) .. "\n"
    end
  end
  return table.concat(lines)
end

return M
