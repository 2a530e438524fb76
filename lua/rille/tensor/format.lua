--- Tensors as text: aligned columns, with the middle of long axes left out.
local host = require("rille.host.tensor")
local shapes = require("rille.tensor.shapes")

local EDGE, MOST_IN_FULL = 3, 100

local function number_text(value)
  if math.type(value) ~= "float" then
    return tostring(value)
  end
  return value ~= value and "nan" or ("%.5g"):format(value)
end

--- The elements that are shown, as nested lists of text, with "..." for the rest.
local function cells(tensor, shortens, widest)
  if tensor:dim() == 0 then
    local text = number_text(tensor:item())
    widest.width = math.max(widest.width, #text)
    return text
  end
  local shown, size = {}, #tensor
  local skips = shortens and size > 2 * EDGE
  for i = 1, skips and 2 * EDGE or size do
    shown[i] = cells(tensor[skips and i > EDGE and i - 2 * EDGE - 1 or i], shortens, widest)
  end
  if skips then
    table.insert(shown, EDGE + 1, "...")
  end
  return shown
end

local function lay_out(shown, axes, depth, width)
  if type(shown) == "string" then
    return (" "):rep(shown == "..." and 0 or width - #shown) .. shown
  end
  local parts = {}
  for i, each in ipairs(shown) do
    parts[i] = lay_out(each, axes, depth + 1, width)
  end
  local gap = depth == axes and " " or ("\n"):rep(axes - depth) .. (" "):rep(depth)
  return "[" .. table.concat(parts, "," .. gap) .. "]"
end

host.set_operator("__tostring", function(tensor)
  if host.is_freed(tensor) then
    return "Tensor (freed)"
  end
  local axes, widest = tensor:dim(), { width = 0 }
  local shown = tensor:numel() > 0 and cells(tensor:detach(), tensor:numel() > MOST_IN_FULL, widest)
  return ("Tensor %s %s%s%s%s%s"):format(shapes.text(tensor.shape), tensor.dtype,
    tensor.device == "cpu" and "" or " on " .. tensor.device,
    tensor.requires_grad and " with grad" or "", axes > 1 and "\n" or " ",
    lay_out(shown or {}, axes, 1, axes > 1 and widest.width or 0))
end)
