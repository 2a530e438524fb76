--- Reads the file of `--chat-template`: Jinja, or JSON that holds it as chat_template.
local errors = require("rille.errors")
local json = require("rille.json")
local plain_text = require("rille.plain_text")

---@param path string
---@return string source Without a byte order mark, which other readers would put into prompts.
return function(path)
  local source = plain_text.read(path)
  local object = path:lower():find("%.json$") and source:find('^%s*{%s*"')
    and json.decode(source, path)
  if object then
    if type(object.chat_template) ~= "string" then
      errors.fail("%s has no text under chat_template", path)
    end
    source = object.chat_template
  end
  if not source:find("{[{%%]") then
    errors.fail("%s is no Jinja template: it has no {{ or {%%, so all prompts would be alike", path)
  end
  return source
end
