--- The times table.
---@type rille.data.Task
return {
  reward = "arithmetic",
  rows = require("rille.data.task").for_digit_pairs(function(a, b)
    return { prompt = ("What is %d * %d?"):format(a, b), answer = a * b }
  end),
}
