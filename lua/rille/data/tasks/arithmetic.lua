--- Sums of two digits.
---@type rille.data.Task
return {
  reward = "arithmetic",
  rows = function()
    local rows = {}
    for a = 1, 9 do
      for b = 1, 9 do
        rows[#rows + 1] = { prompt = ("What is %d + %d?"):format(a, b), answer = a + b }
      end
    end
    return rows
  end,
}
