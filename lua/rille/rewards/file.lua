local Script = require("rille.rewards.script")

--- The grader for a Lua file, whose text can change in a live run.
---@class rille.rewards.File: rille.rewards.Grader
---@field path string
---@field script rille.rewards.Script The text in force.
---@field private loaded rille.rewards.Script The script without any edit.
---@field private edited table<table, rille.rewards.Script> Of the last edit and the one before.
---@field private edit? table The last.
local File = {}
File.__index = File

function File:score(groups)
  self.script:score(groups)
end

--- Reads the file again. If that fails, the reward stays as it was.
---@param source? string In place of what the file holds now.
function File:reload(source)
  self.loaded = Script.load(self.path, source)
  self.script = self.loaded
end

--- Scores with another text of the file, or without `edit` as it did before any. An edit's text
--- is run once, unless two others come in between. If that fails, the reward stays as it was.
---@param edit? { source: string }
function File:use(edit)
  if edit and edit ~= self.edit then
    local script = self.edited[edit] or Script.load(self.path, edit.source)
    self.edited = { [self.edit or edit] = self.edited[self.edit] }
    self.edited[edit], self.edit = script, edit
  end
  self.script = edit and self.edited[edit] or self.loaded
end

---@param path string
---@return rille.rewards.File
return function(path)
  local file = setmetatable({ path = path, edited = {} }, File)
  file:reload()
  return file
end
