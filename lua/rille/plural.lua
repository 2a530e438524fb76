--- Writes a count with the words that agree with it: "1 step", "2 steps", "1 step makes".
---@param count integer|string As text, it is written as it stands.
---@param one string What follows a count of one.
---@param many? string What follows any other; by default `one` and an s.
---@return string
return function(count, one, many)
  local number = type(count) == "string" and count or ("%d"):format(count)
  return ("%s %s"):format(number, number == "1" and one or many or one .. "s")
end
