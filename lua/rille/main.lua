--- Runs a script or one line.
---@param arguments string[]
---@return integer exit_code
return function(arguments)
  local ok, problem = xpcall(function()
    if arguments[1] == "-e" then
      return assert(load(arguments[2], "=(command line)", "t"))()
    end
    _G.arg = table.move(arguments, 1, #arguments, 0, {})
    return assert(loadfile(arguments[1], "t"))(table.unpack(arguments, 2))
  end, debug.traceback)
  if not ok then
    io.stderr:write("rille: ", tostring(problem), "\n")
  end
  return ok and 0 or 1
end
