--- Makes a value for a `<close>` variable, which calls `action` when its block ends. Unlike a
--- `pcall`, it lets an error pass with its stack whole.
---@param action fun(problem: any) Gets the error that ends the block, or nil.
---@return table
return function(action)
  return setmetatable({}, {
    __close = function(_, problem)
      action(problem)
    end,
  })
end
