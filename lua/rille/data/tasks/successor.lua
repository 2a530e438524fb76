--- The number that follows one of two digits.
---@type rille.data.Task
return {
  reward = "arithmetic",
  rows = function()
    local rows = {}
    for step = 1, 89 do
      -- In plain order, the held-out rows would all end in the same two digits.
      local number = 10 + step * 37 % 89
      rows[step] = { prompt = ("What number comes after %d?"):format(number), answer = number + 1 }
    end
    return rows
  end,
}
