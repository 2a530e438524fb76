local cleanup = require("rille.cleanup")
local errors = require("rille.errors")
local meeting = require("rille.ranks.meeting")
local random = require("rille.random")
local show = require("rille.repl.show")

--- Keeps attached code from touching a job by accident. While the shield is up, what the code
--- prints goes to its client, it draws from random streams of its own, and it cannot exit.
---@class rille.attach.Shield
---@field package write? fun(text: string) Set while the shield is up.
---@field private streams rille.Stream[] The job's.
---@field private spares table[] The state that each of those does not have at present.
---@field private stand_ins { holder: table, key: string, action: function, plain: function? }[]
local Shield = {}
Shield.__index = Shield

local function draw(low, high)
  if low == nil then
    return random.default:uniform()
  end
  return low == 0 and not high and random.default:bits()
    or random.default:integer(high and low or 1, high or low)
end

---@private
function Shield:add_stand_in(holder, key, action)
  local stand_in = { holder = holder, key = key }
  -- Code that is loaded meanwhile may keep the stand-in, which must then act as the original.
  stand_in.action = function(...)
    return (self.write and action or stand_in.plain)(...)
  end
  table.insert(self.stand_ins, stand_in)
end

--- A shield that is down.
---@param run rille.Run
---@return rille.attach.Shield
function Shield.new(run)
  local self = setmetatable({ streams = { run.random, random.default }, stand_ins = {},
    spares = { random.stream("attach", 1):state(), random.stream("attach", 2):state() } }, Shield)
  self:add_stand_in(_G, "print", function(...) self.write(show.joined("\t", ...) .. "\n") end)
  self:add_stand_in(io, "write", function(...) self.write(show.joined("", ...)) end)
  self:add_stand_in(io, "read", function() errors.fail("attached code has no input to read") end)
  self:add_stand_in(require("rille"), "breakpoint", function()
    errors.fail("a breakpoint in attached code would hold the job at its own terminal")
  end)
  self:add_stand_in(os, "exit", function()
    errors.fail("os.exit would kill the job; stop() ends it with a checkpoint, and exit leaves")
  end)
  self:add_stand_in(math, "random", draw)
  self:add_stand_in(math, "randomseed", function(seed) random.seed(seed or os.time()) end)
  return self
end

---@private
function Shield:switch(write)
  if (write == nil) ~= (self.write == nil) then
    for i, stream in ipairs(self.streams) do
      local state = stream:state()
      stream:load_state(self.spares[i])
      self.spares[i] = state
    end
    for _, each in ipairs(self.stand_ins) do
      local present = each.holder[each.key]
      each.plain = present ~= each.action and present or each.plain
      each.holder[each.key] = write and each.action or each.plain
    end
  end
  self.write, meeting.is_attached = write, write ~= nil
end

--- Puts the shield up, or without `write` down, until the result, a `<close>` variable, ends.
---@param write? fun(text: string)
---@return table
function Shield:set(write)
  local before = self.write
  self:switch(write)
  return cleanup(function() self:switch(before) end)
end

return Shield
