local MAX_CLASSES = 10

local function add(found, holder)
  for name, member in pairs(type(holder) == "table" and holder or {}) do
    if type(name) == "string" and found[name] == nil then
      found[name] = member
    end
  end
end

--- A value's fields and methods by name, those of its classes too.
---@param value any
---@return table<string, any>
return function(value)
  local found = {}
  for _ = 1, MAX_CLASSES do
    add(found, value)
    local metatable = debug.getmetatable(value) or {}
    if rawget(metatable, "methods") and type(value) == "userdata" then -- a tensor
      add(found, { shape = true, dtype = true, device = true, grad = true, requires_grad = true })
      add(found, metatable.methods)
    end
    value = rawget(metatable, "__index")
    if type(value) ~= "table" then
      break
    end
  end
  return found
end
