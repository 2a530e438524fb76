local errors = require("rille.errors")
local limits = require("rille.text.jinja.limits")
local signature = require("rille.text.jinja.signature")
local values = require("rille.text.jinja.values")

--- The functions that every template has: Jinja's, and those that transformers adds.
local globals, add = signature.collection()

add("raise_exception", "message:text", function(message)
  limits.fail("%s", message)
end)

add("range", "start:integer stop:integer? step:integer?", function(start, stop, step)
  if not stop then
    start, stop = 0, start
  end
  step = step == 0 and limits.fail("range needs a step other than 0") or step or 1
  local numbers = {}
  for number = start, stop, step do
    limits.spend(1)
    numbers[#numbers + 1] = number ~= stop and number or nil
  end
  return values.make("list", numbers)
end)

function globals.dict(arguments, named)
  local dict, source = values.dict(), signature.bind("dict", { "items" }, arguments)[1]
  for _, from in ipairs({ source or values.dict(), named }) do
    local entries = values.kind(from) == "dict" and values.pairs(from) or values.items(from)
    for _, pair in ipairs(entries) do
      if not values.is_sequence(pair) or #pair ~= 2 then
        limits.fail("dict needs a dict, or pairs")
      end
      values.put(dict, pair[1], pair[2])
    end
  end
  return dict
end

function globals.namespace(arguments, named)
  return values.make("namespace", globals.dict(arguments, named))
end

--- The time to print, and the prefix that gives `os.date` its zone.
---@return integer seconds
---@return string zone
local function now()
  local pinned = os.getenv("SOURCE_DATE_EPOCH") or ""
  if pinned == "" then
    return os.time(), ""
  elseif not pinned:find("^%d+$") or #pinned > 11 then
    errors.fail("SOURCE_DATE_EPOCH must be the seconds since 1970, not '%s'", pinned)
  end
  return assert(math.tointeger(pinned)), "!"
end

add("strftime_now", "format:string", function(format)
  limits.spend(#format * 4)
  local seconds, zone = now()
  return (
    format:gsub("%%(%-?)(.?)", function(no_padding, letter)
      if not letter:find("[aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyY%%]") then
        limits.fail("strftime_now does not support %s", values.repr(format))
      end
      local text = os.date(zone .. "%" .. letter, seconds) --[[@as string]]
      return no_padding == "" and text or text:gsub("^[0 ]+(%d)", "%1")
    end)
  )
end)

return globals
