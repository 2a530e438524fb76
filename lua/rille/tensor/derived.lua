--- Makes a function that gives tensors computed from a weight, and computes them again only once
--- the weight has changed.
---@param compute fun(weight: rille.Tensor): rille.Tensor, rille.Tensor?
---@return fun(weight: rille.Tensor): rille.Tensor, rille.Tensor?
return function(compute)
  local known = setmetatable({}, { __mode = "k" })
  return function(weight)
    local entry = known[weight]
    if entry == nil or entry.version ~= weight:version() then
      for _, stale in ipairs(entry or {}) do
        stale:free()
      end
      known[weight] = nil
      entry = { compute(weight) }
      for _, fresh in ipairs(entry) do
        fresh:retain()
      end
      entry.version, known[weight] = weight:version(), entry
    end
    return entry[1], entry[2]
  end
end
