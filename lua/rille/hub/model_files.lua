local errors = require("rille.errors")
local fs = require("rille.fs")
local json = require("rille.json")

--- Reads the text files of a model's folder, which may come from anyone: any of them may be huge,
--- or a link to a device or to a private file.
---@class rille.hub.model_files
local M = {}

local MOST_MIB, MOST_TEMPLATE_MIB, MOST_TEMPLATES = 16, 1, 64
local LARGER = { ["tokenizer.json"] = 128, ["vocab.json"] = 128, ["merges.txt"] = 128,
  ["model.safetensors.index.json"] = 128 }
local MORE_TEMPLATES = "additional_chat_templates"

--- A file's bytes.
---@param path string
---@return string
function M.read(path)
  local most = LARGER[path:match("[^/]*$")]
    or path:find("%.jinja$") and MOST_TEMPLATE_MIB or MOST_MIB
  return fs.read(fs.check_ordinary(path), most << 20)
end

--- A file's JSON value.
---@param path string
---@return any
function M.read_json(path)
  return json.decode(M.read(path), path)
end

--- The bytes of a file, if it is there, that are to go into prompts or saved models. So a link must
--- not bring in just any file: outside the folder, only a namesake or a blob of the hub's cache.
---@param folder string
---@param name string
---@return string?
function M.read_own(folder, name)
  local path = folder .. "/" .. name
  if not fs.exists(path) then
    return nil
  end
  local real = fs.absolute(path)
  local is_own = real:find(fs.absolute(folder) .. "/", 1, true) == 1
    or real:find("/blobs/%x+$") or real:match("[^/]*$") == name:match("[^/]*$")
  if not is_own then
    errors.fail("%s is a link to %s, outside the model's folder; if that file belongs to the "
      .. "model, put a copy in the link's place", path, real)
  end
  return M.read(path)
end

--- The files of a folder's named chat templates, from the folder, in order.
---@param folder string
---@return string[]
function M.named_templates(folder)
  local inner, names = folder .. "/" .. MORE_TEMPLATES, {}
  for _, name in ipairs(fs.is_folder(inner) and fs.list(inner) or {}) do
    names[#names + 1] = name:find(".%.jinja$") and MORE_TEMPLATES .. "/" .. name or nil
  end
  if #names > MOST_TEMPLATES then
    errors.fail("%s has more templates than the limit of %d", inner, MOST_TEMPLATES)
  end
  return names
end

return M
